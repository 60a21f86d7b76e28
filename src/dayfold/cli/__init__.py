"""The command line: parse, call, print. Nothing heavy is imported before a command runs."""

from typing import Any

import click

from dayfold.cli import demo, drift, feeds, history
from dayfold.cli.output import say
from dayfold.model.errors import DayfoldError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (DayfoldError, OSError) as error:
            say(str(error))
            ctx.exit(getattr(error, "exit_status", 1))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="dayfold")
def main() -> None:
    """Turn dated dumps of a table into history that can be trusted."""


for _command in (*history.COMMANDS, *feeds.COMMANDS, drift.drift, demo.demo):
    main.add_command(_command)
