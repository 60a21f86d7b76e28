"""What changed from each dump's columns to the next one's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from dayfold.model.days import label
from dayfold.model.names import name_key
from dayfold.model.types import Column, Kind, Schema, Type, widen


class ChangeType(StrEnum):
    ADDED = "ADDED"
    REMOVED = "REMOVED"
    MODIFIED = "MODIFIED"


@dataclass(frozen=True)
class SchemaChange:
    day: datetime
    change_type: ChangeType
    column_name: str
    old_type: Type | None = None
    new_type: Type | None = None

    def __str__(self) -> str:
        what = f"{self.old_type} to {self.new_type}" if self.old_type and self.new_type else self.change_type.lower()
        return f"{label(self.day)} {self.column_name} {what}"


def changes_over(schemas: Mapping[datetime, Schema]) -> Iterator[SchemaChange]:
    """A column that is empty for a day, or holds narrower values, has not changed type."""
    known: dict[str, Column] = {}
    previous = None
    for day, schema in sorted(schemas.items()):
        if schema == previous:
            continue
        columns = {name_key(column.name): column for column in schema}
        for key, column in known.items():
            if key not in columns:
                yield SchemaChange(day, ChangeType.REMOVED, column.name, old_type=column.type)
        for key, column in columns.items():
            if old := known.get(key):
                columns[key] = Column(column.name, wider := widen(old.type, column.type))
                if old.type.kind not in (Kind.NULL, wider.kind):
                    yield SchemaChange(day, ChangeType.MODIFIED, column.name, old.type, wider)
            elif previous is not None:
                yield SchemaChange(day, ChangeType.ADDED, column.name, new_type=column.type)
        known, previous = columns, schema
