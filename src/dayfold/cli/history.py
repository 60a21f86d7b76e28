"""The commands on histories."""

from __future__ import annotations

from typing import Any

import click

import dayfold
from dayfold.cli import options
from dayfold.cli.dbt import db_or_snapshot
from dayfold.cli.output import print_result, print_sql, print_table, say
from dayfold.cli.progress import progress_bar
from dayfold.cli.summary import fold_figures, fold_summary, verify_summary

_meta_options = options.together(
    click.option("--valid-to-current", metavar="SQL", help="What dbt_valid_to holds in open versions, not NULL."),
    options.pairs("--meta-name", "meta_names", "META=NAME", "Another name for a dbt_ column."),
)


@click.command()
@click.argument("source", required=False)
@click.option("--key", metavar="A[,B]", help="The columns, or SQL expressions, that identify a row.")
@click.option("--into", metavar="TABLE", help="The history table (default: the source's name plus _history).")
@click.option("--check-cols", metavar="A,B|all", help="Only a change in these columns starts a version.")
@click.option("--ignore-cols", metavar="A,B", help="A change in these columns starts no version.")
@click.option("--updated-at", metavar="COL", help="Date versions by this column instead of by the dumps.")
@click.option(
    "--strategy",
    type=click.Choice(["check", "timestamp"]),
    help="What starts a version: changed values, or a later --updated-at (the default with --updated-at alone).",
)
@click.option(
    "--hard-deletes",
    type=click.Choice(["invalidate", "ignore", "new_record"]),
    help="What a key's absence does: end its version (the default), nothing, or also add a deletion row.",
)
@_meta_options
@options.pairs("--rename", "rename", "OLD=NEW", "Read a column under another name.")
@options.pairs("--type", "types", "COL=TYPE", "Declare a column's type. A value that does not fit makes its dump bad.")
@click.option("--keep-latest-by", metavar="COL", help="Of several rows for a key in a dump, keep the greatest COL.")
@click.option("--skip-bad", is_flag=True, help="Fold the good dumps and hold the bad ones as gaps.")
@click.option(
    "--on-drift",
    type=click.Choice(["log", "stop_on_breaking", "stop_on_any"]),
    help="What a schema change does: it is logged (the default), or stops the fold until its day is accepted.",
)
@click.option("--accept", metavar="DAY", multiple=True, help="Take in an empty, shrunken, retracted or drifted dump.")
@options.day_range
@options.source_options
@click.option("--rebuild", is_flag=True, help="Fold every dump again, as changed options need. Keeps a backup.")
@click.option("--moved", is_flag=True, help="SOURCE is the new place of the dumps that the table was folded from.")
@click.option("--dbt-since", metavar="DAY", help="When dbt first wrote the table, if --updated-at hides that.")
@options.together(options.webhook, options.dry_run, db_or_snapshot, options.output_format)
def fold(format_: str, **given: Any) -> None:
    """Fold a source's new and changed dumps into a type-2 history.

    SOURCE is a folder, glob, pattern or object-store URL with dates in its names, or table:SCHEMA.NAME. Options are
    remembered with the table. With --snapshot and no SOURCE, the snapshot's select is folded as it is now.
    """
    try:
        with progress_bar() as listener:
            result = dayfold.fold(**given, listener=listener)
    except dayfold.NewestHeldError as error:
        print_fold(error.result, format_)
        raise
    print_fold(result, format_)


@click.command()
@click.argument("table")
@click.argument("day")
@options.together(options.dry_run, options.db, options.output_format)
def retract(format_: str, **given: Any) -> None:
    """Take a wrong dump out of a history, keeping a backup."""
    with progress_bar() as listener:
        result = dayfold.retract(**given, listener=listener)
    print_fold(result, format_)


@click.command()
@click.argument("table")
@click.argument("day")
@options.together(options.db, options.output_format)
def asof(format_: str, **given: Any) -> None:
    """Print the source table as it was on a day."""
    rows = dayfold.asof(**given)
    print_table(rows, format_)
    if not rows.num_rows:
        say(f"{given['table']} has no rows as of {given['day']}. Is that before its first dump?")


@click.command()
@click.argument("table")
@click.argument("first", metavar="DAY")
@click.argument("second", metavar="DAY")
@options.together(options.db, options.output_format)
def diff(format_: str, **given: Any) -> None:
    """Print the rows added, removed and changed between two days."""
    print_table(dayfold.diff(**given), format_)


@click.command()
@click.argument("table")
@click.argument("key", nargs=-1, required=True)
@options.together(options.db, options.output_format)
def trace(table: str, key: tuple[str, ...], format_: str, **given: Any) -> None:
    """Print one key's versions.

    Give a value for each part of the key, and '' for a part that is NULL.
    """
    print_table(dayfold.trace(table, *key, **given), format_)


@click.command()
@click.argument("table", required=False)
@click.option("--key", metavar="A[,B]", help="The key of a dbt snapshot table that dayfold does not keep.")
@options.together(_meta_options, db_or_snapshot, options.output_format)
def verify(format_: str, **given: Any) -> None:
    """Check a history's invariants, and the dumps against it; or any dbt snapshot table."""
    with progress_bar() as listener:
        result = dayfold.verify(**given, listener=listener)
    figures = {"table": result.table, "versions": result.versions, "problems": len(result.problems)}
    print_result(result, format_, figures, verify_summary(result))
    if not result.ok:
        raise SystemExit(1)


def print_fold(result: dayfold.FoldResult, format_: str) -> None:
    if result.versions is None and format_ == "table":
        say(fold_summary(result))
        print_sql(result.sql)
    else:
        print_result(result, format_, fold_figures(result), fold_summary(result))


COMMANDS = (fold, asof, diff, trace, verify, retract)
