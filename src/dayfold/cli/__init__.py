"""The command line: parse, call, print. Nothing heavy is imported before a command runs."""

import atexit
import errno
import gc
import io
import sys
from typing import Any

import click

from dayfold.cli import demo, drift, export, feeds, history, runs, ui
from dayfold.cli.output import say
from dayfold.model.errors import DayfoldError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # at exit, a closed pipe or a full disk could no longer be handled
        except BrokenPipeError:
            raise
        except MemoryError:
            say("The memory ran out. Run this again with more of it, or with fewer days.")
            ctx.exit(1)
        except (DayfoldError, OSError) as error:
            say(f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error))
            if getattr(error, "errno", None) == errno.ENOSPC:
                say("Make room, also in the temporary folder (TMPDIR), then run this again.")
            ctx.exit(getattr(error, "exit_status", 1))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="dayfold")
def main() -> None:
    """Turn dated dumps of a table into history that can be trusted."""
    # A short run spends a tenth of its time in collecting what imports made, which is no garbage.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # data may hold what the terminal's encoding lacks


for _command in (
    *history.COMMANDS,
    *feeds.COMMANDS,
    runs.run,
    runs.status,
    export.export,
    drift.drift,
    ui.ui,
    demo.demo,
):
    main.add_command(_command)
