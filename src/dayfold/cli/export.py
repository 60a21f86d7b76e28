"""The commands that write a project out for other tools."""

import json
import re
from collections.abc import Iterable
from typing import IO, Any

import click

import dayfold
from dayfold.cli import options
from dayfold.cli.console import main, say

_PLAIN = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[a-z_][\w ./:-]*", re.IGNORECASE | re.ASCII)


class _OutFile(click.File):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> IO[Any]:
        """A lazy file would find a folder in its place only after all the work."""
        click.Path(dir_okay=False, readable=False, allow_dash=True).convert(value, param, ctx)
        return super().convert(value, param, ctx)


_place = options.combine(
    click.option(
        "--out",
        type=_OutFile("w", "utf-8", lazy=True, atomic=True),
        default="-",
        help="The file to write (default: standard output).",
    ),
    click.option("--db", metavar="FILE|URL", help="The database, if it is not the target's."),
    options.project,
)
_attempts = options.combine(
    options.select,
    options.day_range,
    click.option("--latest", is_flag=True, help="Only the last attempt at each day."),
)


@main.group()
def export() -> None:
    """Write files for other tools."""


@export.command("dbt-package")
@click.argument("folder", metavar="DIR")
def dbt_package(folder: str) -> None:
    """Write the dbt package that has the get_external_table macro."""
    say(f"Wrote {dayfold.export_dbt_package(folder)}. Add it to packages.yml as `- local: DIR`, then run `dbt deps`.")


@export.command()
@click.option("--owner", default="unknown", metavar="NAME", help="The owner of the project, and of nodes without one.")
@click.option("--external", is_flag=True, help="Add entities for the tables that the project only reads.")
@click.option("--dbt-project", metavar="DIR", help="Write the models of this dbt project alone, from its manifest.")
@_place
def backstage(out: IO[str], **given: Any) -> None:
    """Write entities for Backstage's catalogue, as YAML."""
    _write_yaml(dayfold.export_backstage(**given), out)


@export.command("dbt-sources")
@_place
def dbt_sources(out: IO[str], **given: Any) -> None:
    """Write the project's tables as dbt sources."""
    _write_yaml([dayfold.export_dbt_sources(**given)], out)


@export.command()
@options.combine(_attempts, _place)
def manifest(out: IO[str], **given: Any) -> None:
    """Write the nodes, and the tables and days that each run read, as JSON."""
    click.echo(json.dumps(dayfold.export_manifest(**given), indent=1), out)


@export.command()
@options.combine(_attempts, _place)
def openlineage(out: IO[str], **given: Any) -> None:
    """Write past runs as OpenLineage events, one JSON object a line."""
    events = dayfold.export_openlineage(**given)
    out.writelines(json.dumps(event) + "\n" for event in events)


def _write_yaml(documents: Iterable[object], out: IO[str]) -> None:
    """dbt reads YAML 1.1, in which a bare `no` or `1:30` is not text."""
    from ruamel.yaml import YAML
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    def quoted(value: object) -> object:
        if isinstance(value, dict):
            return {name: quoted(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(quoted, value))
        return DoubleQuotedScalarString(value) if isinstance(value, str) and not _PLAIN.fullmatch(value) else value

    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.width = 1_000_000
    yaml.dump_all(map(quoted, documents), out)
