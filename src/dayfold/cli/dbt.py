"""The options that name a dbt snapshot."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from dayfold.cli import options

_snapshot = options.together(
    click.option("--snapshot", metavar="NAME", help="Take the table, options and database from this dbt snapshot."),
    click.option("--dbt-project", metavar="DIR", help="The dbt project that has it (default: this folder)."),
    click.option("--dbt-profiles-dir", "--profiles-dir", metavar="DIR", help="As dbt's --profiles-dir."),
    click.option("--dbt-target", metavar="NAME", help="As dbt's --target."),
    click.option("--dbt-vars", "--vars", metavar="YAML", help="As dbt's --vars."),
)


def db_or_snapshot(command: Callable[..., Any]) -> Callable[..., Any]:
    """With a snapshot, --target is dbt's, which DAYFOLD_TARGET is not."""

    @options.together(_snapshot, options.db)
    @wraps(command)
    def chosen(**given: Any) -> Any:
        is_typed = click.get_current_context().get_parameter_source("target") is click.core.ParameterSource.COMMANDLINE
        return command(**given | ({"target": None} if given["snapshot"] and not is_typed else {}))

    return chosen
