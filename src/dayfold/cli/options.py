"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

output_format = click.option(
    "--format", "format_", type=click.Choice(["table", "csv", "json"]), default="table", help="How to print results."
)
dry_run = click.option("--dry-run", is_flag=True, help="Print the plan and the SQL, and write nothing.")


def together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


project = together(
    click.option(
        "--project", envvar="DAYFOLD_PROJECT", metavar="DIR", help="The project (default: this folder or one above)."
    ),
    click.option(
        "--target", envvar="DAYFOLD_TARGET", metavar="NAME", help="A target in dayfold.yml (default: the first)."
    ),
)
db = together(
    project,
    click.option(
        "--db",
        metavar="FILE|URL",
        help="A DuckDB file, or a postgresql://, spark://, sc://, bigquery:// or snowflake:// URL (default: "
        "DAYFOLD_DB, the project's target, or dayfold.duckdb).",
    ),
)
webhook = together(
    click.option(
        "--webhook",
        envvar="DAYFOLD_WEBHOOK",
        metavar="URL",
        help="Post failures, bad dumps and drift here, once each. Also read from DAYFOLD_WEBHOOK.",
    ),
    click.option("--webhook-format", type=click.Choice(["slack", "json"]), help="By default, as the host suggests."),
)
day_range = together(
    click.option("--from", "from_", metavar="DAY", help="Start at this day."),
    click.option("--to", metavar="DAY", help="Stop after this day."),
)
source_options = together(
    click.option("--day-column", metavar="COL", help="The column that says which dump a table's row belongs to."),
    click.option("--encoding", metavar="NAME", help="The encoding of text files, where it is not found."),
    click.option("--separator", metavar="CHAR", help="The separator of text files, where it is not found."),
    click.option("--decimal", metavar=".|,", help="The decimal mark, where 1,234 could be either."),
    click.option("--date-order", metavar="dmy|mdy|ymd", help="The order in values such as 03/04/2024."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook that has several."),
    click.option("--totals", metavar="skip|keep", help="What to do with a last row that looks like totals."),
)


def pairs(flag: str, name: str, metavar: str, help: str) -> Decorator:
    """A repeatable LEFT=RIGHT option, which arrives as a mapping or None."""

    def parse(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
        split = [text.rpartition("=") for text in given]
        if not all(left.strip() and right.strip() for left, _, right in split):
            raise click.BadParameter(f"write {metavar}.")
        return {left.strip(): right.strip() for left, _, right in split} or None

    return click.option(flag, name, metavar=metavar, multiple=True, callback=parse, help=help)
