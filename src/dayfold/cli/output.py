"""Results to standard output, and messages to standard error."""

from __future__ import annotations

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import pyarrow as pa

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def say(message: str, *, err: bool = True) -> None:
    click.echo("\n".join(map(inert, message.split("\n"))), err=err)


def print_sql(statements: Sequence[str]) -> None:
    for statement in statements:
        click.echo(f"{statement};\n")


def print_result(result: Any, format_: str, figures: Mapping[str, object], summary: str) -> None:
    """A command's outcome: all of it as JSON, its figures as one CSV row, or its summary."""
    if format_ == "json":
        print_json(asdict(result))
    elif format_ == "csv":
        print_rows([figures])
    else:
        say(summary, err=False)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, default=str, ensure_ascii=False, indent=2))


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    """As CSV."""
    import pyarrow as pa

    if rows:
        print_table(pa.Table.from_pylist(rows), "csv")


def print_table(table: pa.Table, format_: str) -> None:
    """DuckDB spells the values, so that they read the same in every format and from every engine."""
    import duckdb

    from dayfold.engines.duckdb.engine import translated

    with translated(), duckdb.connect() as db, tempfile.TemporaryDirectory(prefix="dayfold-") as folder:
        db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        db.register("result", table)
        if format_ == "table":
            _print_aligned(table.column_names, db.sql("SELECT COLUMNS(*)::VARCHAR FROM result").fetchall())
            return
        path = Path(folder, "result")
        options = "FORMAT json, ARRAY true" if format_ == "json" else "FORMAT csv"
        db.execute(f"COPY result TO ? ({options})", [str(path)])
        with path.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)


def _print_aligned(header: Sequence[str], rows: Sequence[Sequence[str | None]]) -> None:
    from rich.cells import cell_len

    lines = [["NULL" if cell is None else inert(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        sys.stdout.write("  ".join(padded).rstrip() + "\n")


def inert(text: str) -> str:
    """Data must not steer the terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
