"""What an engine's metadata says of its tables, without reading their rows."""

from dataclasses import dataclass

from dayfold.model.names import TableName


@dataclass(frozen=True)
class Content:
    """The rows of a table or of one partition."""

    stamp: str | None = None  # changes whenever they may have; None where only reading them would tell
    size: int = 0  # in bytes, where known


@dataclass(frozen=True)
class TableInfo:
    """A table or view."""

    table: TableName  # resolved
    content: Content = Content()
