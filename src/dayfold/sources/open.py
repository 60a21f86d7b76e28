"""From what users give as SOURCE to a dated source."""

from dataclasses import dataclass

from dayfold.engines import Engine
from dayfold.sources.base import DatedSource


@dataclass(frozen=True)
class SourceSpec:
    """Where dumps are and how to read them. It is stored with a node as JSON, so its fields are plain values."""

    address: str
    day_column: str | None = None


def open_source(spec: SourceSpec, engine: Engine) -> DatedSource:
    from dayfold.sources.files import FileSource

    return FileSource(spec, engine)
