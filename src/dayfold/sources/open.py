"""From what users give as SOURCE to a dated source."""

from datetime import tzinfo

from dayfold.engines import Engine
from dayfold.model.errors import Message, Option, UsageError
from dayfold.model.names import TableName
from dayfold.readers.base import SourceSpec, check_options
from dayfold.sources.base import DatedSource, ReadOptions
from dayfold.sources.partitions import Partitions
from dayfold.sources.shards import Shards
from dayfold.sources.tables import Live, TableSource

FRAMES = "frames:"  # the address of tables that a Python program hands over

__all__ = ["FRAMES", "SourceSpec", "check_options", "open_source"]


def open_source(
    spec: SourceSpec, engine: Engine, reading: ReadOptions = ReadOptions(), zone: tzinfo | None = None
) -> DatedSource:
    """The key in `reading` tells several copies within a day from one load that took a while."""
    if spec.address == FRAMES:
        from dayfold.sources.frames import FrameSource

        return FrameSource(spec, engine)
    if spec.kind == "files":
        from dayfold.sources.files import FileSource

        return FileSource(spec, engine)
    source = _open_tables(spec, engine, reading, zone)
    source.decimal_mark = spec.decimal or "."
    return source


def _open_tables(spec: SourceSpec, engine: Engine, reading: ReadOptions, zone: tzinfo | None) -> TableSource:
    """The address is table:NAME, table:PREFIX* or query:SELECT."""
    what, day_column = spec.address.partition(":")[2].strip(), spec.day_column
    if spec.kind == "query":
        if day_column:
            advice = Message("To use ", Option("day_column"), ", make it a view and give table:VIEW.")
            raise UsageError("A query is one dump, dated now. ", advice)
        return Live(engine, what.rstrip("; \t\r\n"), zone)
    table = TableName.parse(what)
    if "*" in what.rstrip('*"`'):
        example = "as in table:lake.members_*"
        raise UsageError(f"{spec.address}: a * stands for the shards' dates, so it comes last, {example}")
    if table.name.endswith("*"):
        return Shards(engine, table, day_column)
    resolved = engine.resolve(table)
    return Partitions(engine, resolved, day_column, reading, zone) if day_column else Live(engine, resolved, zone)
