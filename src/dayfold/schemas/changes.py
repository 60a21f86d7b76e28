"""One change of a schema, and what it means to those who read the table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from dayfold.model.days import label


class ChangeType(StrEnum):
    ADDED = "ADDED"
    REMOVED = "REMOVED"
    MODIFIED = "MODIFIED"


Sighting = tuple[str, str]  # a change's `signature` and its day's label


@dataclass(frozen=True)
class SchemaChange:
    day: datetime
    change_type: ChangeType
    table_name: str
    column_name: str | None  # None where a whole table came or went
    old_type: str | None = None
    new_type: str | None = None
    old_nullable: bool | None = None
    new_nullable: bool | None = None
    breaking: bool = False
    renamed_from: str | None = None  # the column removed that day that this added one seems to be

    def __str__(self) -> str:
        return f"{label(self.day)} {self.column_name or self.table_name} {self.what}"

    @property
    def what(self) -> str:
        if self.change_type is not ChangeType.MODIFIED:
            return self.change_type.lower()
        words = [f"{self.old_type} to {self.new_type}"] if self.old_type != self.new_type else []
        if self.old_nullable != self.new_nullable:
            words.append("now nullable" if self.new_nullable else "now required")
        return " and ".join(words)

    @property
    def signature(self) -> str:
        """What stays the same when a late dump moves the change to another day."""
        outcome = f" {self.new_type} {self.new_nullable}" if self.change_type is ChangeType.MODIFIED else ""
        return f"{self.change_type} {self.table_name} {self.column_name}{outcome}".lower()

    @property
    def sighting(self) -> Sighting:
        return self.signature, label(self.day)


def unseen(changes: Sequence[SchemaChange], seen: Iterable[Sighting]) -> list[SchemaChange]:
    """The changes that are none of those seen, on the same day or moved from another."""
    known = set(seen)
    moved = Counter(signature for signature, _ in known - {change.sighting for change in changes})
    found = []
    for change in (change for change in changes if change.sighting not in known):
        moved[change.signature] -= 1
        if moved[change.signature] < 0:
            found.append(change)
    return found
