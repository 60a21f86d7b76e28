"""From what users give as SOURCE to a dated source."""

import re
from dataclasses import dataclass
from typing import Literal

from dayfold.engines import Engine
from dayfold.model.days import DATE_ORDERS
from dayfold.model.errors import UsageError
from dayfold.model.names import TableName
from dayfold.sources.base import DatedSource, ReadOptions
from dayfold.sources.partitions import Partitions
from dayfold.sources.shards import Shards
from dayfold.sources.tables import Live, TableSource


@dataclass(frozen=True)
class SourceSpec:
    """Where dumps are and how to read them. It is stored with a node as JSON, so its fields are plain values."""

    address: str
    day_column: str | None = None
    # For files, where they have more than one reading:
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None  # . or ,
    date_order: str | None = None  # dmy, mdy or ymd
    sheet: str | None = None
    totals: str | None = None  # skip or keep
    header: bool | None = None  # False for text without one
    nulls: tuple[str, ...] | None = None  # spellings of NULL, besides an empty cell
    date_formats: tuple[str, ...] | None = None  # in strptime's letters

    def __post_init__(self) -> None:
        for listed in ("nulls", "date_formats"):  # JSON gives them back as lists
            object.__setattr__(self, listed, tuple(getattr(self, listed) or ()) or None)

    @property
    def kind(self) -> Literal["table", "query", "files"]:
        address = self.address.lower()
        return "table" if address.startswith("table:") else "query" if address.startswith("query:") else "files"


def open_source(spec: SourceSpec, engine: Engine, reading: ReadOptions = ReadOptions()) -> DatedSource:
    """The key in `reading` tells several copies within a day from one load that took a while."""
    if spec.kind != "files":
        return open_tables(spec.address, spec.day_column, engine, reading)

    from dayfold.sources.files import FileSource

    return FileSource(spec, engine)


def check_options(spec: SourceSpec) -> None:
    """Of a source that is files."""
    if spec.day_column:
        raise UsageError("--day-column is for a table: source. Files take their days from their names.")
    if spec.decimal not in (None, ".", ","):
        raise UsageError(f"--decimal takes . or , and not {spec.decimal!r}.")
    if spec.date_order not in (None, *DATE_ORDERS):
        raise UsageError(f"--date-order takes one of {', '.join(DATE_ORDERS)}, and not {spec.date_order!r}.")
    if spec.totals not in (None, "skip", "keep"):
        raise UsageError(f"--totals takes skip or keep, and not {spec.totals!r}.")
    if spec.separator is not None and not re.fullmatch(r'[^"\r\n\0]|\\t', spec.separator):
        raise UsageError(f"--separator takes one character or \\t, and not {spec.separator!r}.")
    try:
        b" ".decode(spec.encoding or "utf-8", errors="ignore")
    except (LookupError, ValueError):
        raise UsageError(f"{spec.encoding!r} is not an encoding. Try cp932, big5, gb18030 or cp1252.") from None


__all__ = ["Live", "Partitions", "Shards", "TableSource", "open_tables"]


def open_tables(address: str, day_column: str | None, engine: Engine, reading: ReadOptions) -> TableSource:
    """`address` is table:NAME, table:PREFIX* or query:SELECT."""
    kind, _, what = (part.strip() for part in address.partition(":"))
    if kind.lower() == "query":
        if day_column:
            raise UsageError("A query is one dump, dated now. To use --day-column, make it a view and give table:VIEW.")
        return Live(engine, what.rstrip("; \t\r\n"))
    table = TableName.parse(what)
    if "*" in what.rstrip('*"`'):
        raise UsageError(f"{address}: a * stands for the shards' dates, so it comes last, as in table:lake.members_*")
    if table.name.endswith("*"):
        return Shards(engine, table, day_column)
    resolved = engine.resolve(table)
    return Partitions(engine, resolved, day_column, reading) if day_column else Live(engine, resolved)
