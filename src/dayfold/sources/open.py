"""From what users give as SOURCE to a dated source."""

from dataclasses import dataclass

from dayfold.engines import Engine
from dayfold.sources.base import DatedSource, Reading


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


def open_source(spec: SourceSpec, engine: Engine, reading: Reading = Reading()) -> DatedSource:
    """The key in `reading` tells several copies within a day from one load that took a while."""
    if spec.address.lower().startswith(("table:", "query:")):
        from dayfold.sources.tables import open_tables

        return open_tables(spec.address, spec.day_column, engine, reading)

    from dayfold.sources.files import FileSource

    return FileSource(spec, engine)
