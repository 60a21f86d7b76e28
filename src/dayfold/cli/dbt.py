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
    """With a snapshot, only --db itself stands before dbt's profile, and --target is dbt's."""
    with_db = options.db(command)

    @_snapshot
    @wraps(with_db)
    def chosen(**given: Any) -> Any:
        if not given["snapshot"]:
            return with_db(**given)
        del given["project"]
        target = given.pop("target")
        if click.get_current_context().get_parameter_source("target") is click.core.ParameterSource.COMMANDLINE:
            given["dbt_target"] = given["dbt_target"] or target
        return command(**given)

    return chosen
