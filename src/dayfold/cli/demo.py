"""The command that shows dayfold at work."""

import shlex
from pathlib import Path

import click

import dayfold
from dayfold.cli.history import print_fold
from dayfold.cli.output import print_table


@click.command()
@click.argument("folder", metavar="[DIR]", default="dayfold-demo")
def demo(folder: str) -> None:
    """Write a small example into DIR and run it."""
    result = dayfold.demo(folder)
    db = Path(folder, "dayfold.duckdb")
    click.echo(f"$ cd {shlex.quote(folder)}\n$ dayfold fold data/members --key member_id")
    print_fold(result, "table")
    click.echo("\n$ dayfold diff members_history 2024-01-19 2024-01-20")
    changes = dayfold.diff("members_history", "2024-01-19", "2024-01-20", db=db)
    print_table(changes, "table")
    member = changes["member_id"][0].as_py()
    click.echo(f"\n$ dayfold trace members_history {member}")
    print_table(dayfold.trace("members_history", member, db=db), "table")
