"""The commands on projects and feeds."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import click

import dayfold
from dayfold.cli import options
from dayfold.cli.output import print_sql, print_table, say
from dayfold.cli.progress import progress_bar
from dayfold.model.days import label
from dayfold.model.errors import counted, some_of


@click.command()
@click.argument("feeds", metavar="[FEED[=DAYS]]...", nargs=-1)
@click.option("--latest", is_flag=True, help="Only each feed's newest day.")
@click.option("--day", metavar="DAY", multiple=True, help="Only this day. May be repeated.")
@options.day_range
@click.option("--force", is_flag=True, help="Load the days even if they are unchanged.")
@click.option("--accept", metavar="DAY", multiple=True, help="Take an emptied, shrunken or drifted day at its word.")
@click.option("--threads", type=int, default=4, metavar="N", help="How many feeds load at once (default: 4).")
@options.together(options.dry_run, options.project, options.output_format)
def load(feeds: tuple[str, ...], format_: str, **given: Any) -> None:
    """Load the new and changed days of a project's feeds.

    A feed may bring its own days: customers=20230813,20230913, orders=20240101..20240131 or orders=latest.
    """
    try:
        with progress_bar() as listener:
            result = dayfold.load(*feeds, **given, listener=listener)
    except dayfold.LoadError as error:
        _print_load(error.result, format_, given["dry_run"])
        raise
    _print_load(result, format_, given["dry_run"])


def _print_load(result: dayfold.LoadResult, format_: str, is_dry: bool) -> None:
    if format_ == "json":
        facts = {"feeds": [_facts(feed) for feed in result.feeds], "sql": result.sql}
        click.echo(json.dumps(facts, ensure_ascii=False, indent=2))
    elif format_ == "csv":
        import pyarrow as pa

        print_table(pa.Table.from_pylist([_figures(feed) for feed in result.feeds]), format_)
    else:
        say("\n".join(_summary(result, is_dry)), err=is_dry)
        print_sql(result.sql)


def _facts(feed: dayfold.FeedResult) -> dict[str, object]:
    return {
        **vars(feed),
        "loaded": {label(day): rows for day, rows in sorted(feed.loaded.items())},
        "failed": {label(day): reason for day, reason in sorted(feed.failed.items())},
        "unchanged": [label(day) for day in feed.unchanged],
        "incomplete": [label(day) for day in feed.incomplete],
        "schema_changes": [str(change) for change in feed.schema_changes],
    }


def _figures(feed: dayfold.FeedResult) -> dict[str, object]:
    counts = {name: len(getattr(feed, name)) for name in ("loaded", "unchanged", "failed", "missing", "errors")}
    return {"feed": feed.feed, "table": feed.table, "rows": sum(feed.loaded.values()), **counts}


def _summary(result: dayfold.LoadResult, is_dry: bool) -> Iterator[str]:
    quiet = []
    for feed in result.feeds:
        days, words = [label(day) for day in sorted(feed.loaded)], []
        if days:
            which = some_of(days) if len(days) <= 3 else f"{len(days):,} days, {days[0]} to {days[-1]}"
            rows = counted(sum(feed.loaded.values()), "row")
            words.append(f"would load {which}" if is_dry else f"loaded {which} ({rows})")
        words += [f"{counted(len(feed.failed), 'day')} failed"] if feed.failed else []
        words += ["failed"] if feed.errors else ["waiting"] if feed.missing else []
        if not words and not feed.incomplete:
            quiet.append(feed.table)
            continue
        yield f"{feed.table}: {', '.join(words) or 'nothing new'}"
        if feed.schema_changes:
            yield f"  schema: {some_of(feed.schema_changes[::-1], 5)}"
        for day in map(label, feed.incomplete):
            yield f"  {day} has lost files and stands as loaded. To load what is left, add --accept {day}."
    if quiet:
        yield f"{some_of(quiet, 5)}: nothing new"


COMMANDS = (load,)
