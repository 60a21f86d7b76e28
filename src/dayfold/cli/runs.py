"""The commands that run a project and show how it stands."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

import dayfold
from dayfold.cli import options
from dayfold.cli.grid import attempt_lines, print_grid, run_summary
from dayfold.cli.output import print_json, print_rows, print_sql, say
from dayfold.cli.progress import progress_bar

_select = click.option(
    "--select",
    "-s",
    metavar="NAME|+NAME|NAME+|tag:X",
    multiple=True,
    help="Only these nodes. A + before adds all that they need, and a + after all that need them.",
)


@click.command()
@_select
@click.option("--day", metavar="[NODE=]DAY[,DAY]", multiple=True, help="Only these days, for all nodes or for one.")
@options.day_range
@click.option("--force", is_flag=True, help="Redo the days of feeds and steps even if they are done.")
@click.option("--rebuild", is_flag=True, help="Fold histories anew, as changed options need. Keeps a backup.")
@click.option("--accept", metavar="DAY", multiple=True, help="Take a day that a guard refused at its word.")
@click.option("--threads", type=click.IntRange(1), help="How many nodes to build at once (default: the project's).")
@click.option("--retries", type=click.IntRange(0), help="How often to try a failed node again.")
@click.option("--watch", is_flag=True, help="Run now, and then on the schedule in dayfold.yml, until interrupted.")
@options.together(options.dry_run, options.project, options.output_format)
def run(day: tuple[str, ...], watch: bool, format_: str, **given: Any) -> None:
    """Build the days of a project's nodes that are missing or stale.

    Exits with 1 if a node failed or was blocked, or else with 75 if one waits for an input day.
    """
    days: dict[str, list[str]] = {}
    for text in day:
        node, _, named = text.rpartition("=")
        days.setdefault(node, []).append(named)
    given |= {"day": days.pop("", ()), "days": days}
    if watch:
        for outcome in dayfold.watch(**given):
            say(str(outcome)) if isinstance(outcome, Exception) else _print_run(outcome, format_)
        return
    with progress_bar() as listener:
        result = dayfold.run(**given, listener=listener)
    _print_run(result, format_)
    raise SystemExit(result.exit_status)


@click.command()
@_select
@click.option("--day", metavar="DAY", help="Show the attempts at one day: reason, inputs, rows, time and commit.")
@options.together(options.day_range, options.project, options.output_format)
def status(day: str | None, format_: str, **given: Any) -> None:
    """Show how each day of each node stands."""
    if day:
        found = dayfold.attempts(given.pop("select"), day, **given)
        if format_ == "table":
            say("\n".join(line for each in found for line in attempt_lines(each)) or f"No attempt at {day}.", err=False)
        else:
            rows = [asdict(attempt) for attempt in found]
            print_json(rows) if format_ == "json" else print_rows([_flat(row) for row in rows])
        return
    result = dayfold.status(**given)
    if format_ == "json":
        print_json(asdict(result))
    elif format_ == "csv":
        print_rows([{"node": node.name, **asdict(each)} for node in result.nodes for each in node.stretches])
    else:
        print_grid(result)


def _print_run(result: dayfold.RunResult, format_: str) -> None:
    if format_ == "json":
        nodes = [{fact: value for fact, value in asdict(node).items() if fact != "attempts"} for node in result.nodes]
        print_json({"state": result.state, "dry_run": result.dry_run, "nodes": nodes})
    elif format_ == "csv":
        print_rows([_flat({**vars(node), "built": len(node.built)}) for node in result.nodes])
    elif result.dry_run:
        say(run_summary(result))
        print_sql([statement for node in result.nodes for statement in node.sql])
    else:
        say(run_summary(result), err=False)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    return {fact: value for fact, value in row.items() if not isinstance(value, list | tuple | dict)}
