"""The command that shows dayfold at work."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

import dayfold
from dayfold.cli.grid import print_grid, run_summary
from dayfold.cli.history import print_fold
from dayfold.cli.output import print_table


@click.command()
@click.argument("folder", metavar="[DIR]", default="dayfold-demo")
def demo(folder: str) -> None:
    """Write a small example into DIR and run it."""
    result = dayfold.demo(folder, on_fold=lambda fold: _show_history(folder, fold))
    click.echo(
        f"\n# The folder is a project too, of feeds, histories and steps.\n$ dayfold run\n{run_summary(result.run)}"
    )
    click.echo(f"\n# A day of orders comes late.\n$ dayfold run\n{run_summary(result.late_run)}")
    click.echo("\n$ dayfold status")
    print_grid(dayfold.status(project=folder))
    click.echo(f"\n$ dayfold ui --out {result.page.name}\n{result.page.resolve().as_uri()}")


def _show_history(folder: str, fold: dayfold.FoldResult) -> None:
    db = Path(folder, "dayfold.duckdb")
    click.echo(f"$ cd {shlex.quote(folder)}\n$ dayfold fold data/members --key member_id")
    print_fold(fold, "table")
    click.echo("\n$ dayfold diff members_history 2024-01-19 2024-01-20")
    changes = dayfold.diff("members_history", "2024-01-19", "2024-01-20", db=db)
    print_table(changes, "table")
    for member in changes["member_id"].to_pylist()[:1]:
        click.echo(f"\n$ dayfold trace members_history {member}")
        print_table(dayfold.trace("members_history", member, db=db), "table")
