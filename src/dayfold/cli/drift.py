"""The command for schema changes."""

from __future__ import annotations

from datetime import time
from typing import Any

import click

import dayfold
from dayfold.cli import options
from dayfold.cli.output import print_table, say
from dayfold.cli.progress import progress_bar
from dayfold.model.days import label
from dayfold.model.errors import counted, some_of


@click.command()
@click.argument("source")
@options.day_range
@click.option(
    "--fail-on",
    type=click.Choice(["breaking", "any"]),
    help="Exit with 1 if the days printed have such a change that is not accepted.",
)
@click.option("--accept", metavar="DAY", multiple=True, help="Accept a day's changes from now on.")
@options.pairs("--rename", "rename", "OLD=NEW", "Read a column under another name.")
@options.source_options
@options.together(options.webhook, options.dry_run, options.db, options.output_format)
def drift(format_: str, **given: Any) -> None:
    """Log how a source's schema changed, and print the log.

    SOURCE is what fold takes, table:SCHEMA.* for every table of a schema, or a node of the project. All dumps are
    compared; --from and --to limit what is printed.
    """
    try:
        with progress_bar() as listener:
            result = dayfold.drift(**given, listener=listener)
    except dayfold.LoggedDriftError as error:
        _print(error.result, format_)
        raise
    _print(result, format_)


def _print(result: dayfold.DriftResult, format_: str) -> None:
    if format_ != "table":
        print_table(result.log, format_)
    elif result.rows:
        is_daily = all(change.day.time() == time.min for change in result.changes)
        print_table(result.log.drop_columns(["node", "dump_at"] if is_daily else ["node"]), format_)
    say(_summary(result))


def _summary(result: dayfold.DriftResult) -> str:
    changes, dumps = result.changes, result.dumps
    breaking = sum(change.breaking for change in changes)
    found = f"{counted(len(changes), 'change')}, {breaking:,} breaking, {len(result.new):,} new"
    lines = [("dumps", f"{len(dumps):,}, {label(dumps[0])} to {label(dumps[-1])}")]
    lines += [("unread", f"{label(dump.day)}: {dump.reason}") for dump in result.held]
    lines += [("renamed?", f"{label(c.day)}: {c.renamed_from} to {c.column_name}") for c in changes if c.renamed_from]
    if result.renames:
        lines.append(("if so, add", " ".join(result.renames)))
    if result.downstream:
        lines.append(("downstream", some_of(result.downstream, 20)))
    headline = f"{result.source}: {found if changes else 'no changes'}"
    return "\n".join([headline, *(f"  {name:<11}{text}" for name, text in lines)])
