"""The commands that write a project out for other tools."""

import click

import dayfold
from dayfold.cli.output import say


@click.group()
def export() -> None:
    """Write files for other tools."""


@export.command("dbt-package")
@click.argument("folder", metavar="DIR")
def dbt_package(folder: str) -> None:
    """Write the dbt package that has the get_external_table macro."""
    say(f"Wrote {dayfold.export_dbt_package(folder)}. Add it to packages.yml as `- local: DIR`, then run `dbt deps`.")
