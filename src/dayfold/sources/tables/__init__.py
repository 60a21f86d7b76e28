"""Dated sources that lie in the engine: shards, a table with a day column, and a live table or query."""

from dayfold.engines import Engine
from dayfold.model.errors import UsageError
from dayfold.model.names import TableName
from dayfold.sources.base import Reading
from dayfold.sources.tables.live import Live
from dayfold.sources.tables.partitions import Partitions
from dayfold.sources.tables.shards import Shards
from dayfold.sources.tables.source import TableSource

__all__ = ["Live", "Partitions", "Shards", "TableSource", "open_tables"]


def open_tables(address: str, day_column: str | None, engine: Engine, reading: Reading) -> TableSource:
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
