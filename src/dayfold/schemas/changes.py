"""One change of a schema, and what a node does about it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from dayfold.model.days import label
from dayfold.model.errors import DayfoldError, Message, Option, counted


class ChangeType(StrEnum):
    ADDED = "ADDED"
    REMOVED = "REMOVED"
    MODIFIED = "MODIFIED"


ChangeKey = tuple[str, str]  # a change's `signature` and its day's label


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
    def key(self) -> ChangeKey:
        return self.signature, label(self.day)


def unseen(changes: Sequence[SchemaChange], seen: Iterable[ChangeKey]) -> list[SchemaChange]:
    """The changes that are none of those seen, on the same day or moved from another."""
    known = set(seen)
    moved = Counter(signature for signature, _ in known - {change.key for change in changes})
    found = []
    for change in (change for change in changes if change.key not in known):
        moved[change.signature] -= 1
        if moved[change.signature] < 0:
            found.append(change)
    return found


_MOST_LISTED = 20


class OnDrift(StrEnum):
    LOG = "log"
    STOP_ON_BREAKING = "stop_on_breaking"
    STOP_ON_ANY = "stop_on_any"

    def stops_at(self, change: SchemaChange) -> bool:
        return self is OnDrift.STOP_ON_ANY or (self is OnDrift.STOP_ON_BREAKING and change.breaking)


class DriftError(DayfoldError):
    """The schema changed in a way that the policy stops at, and nobody has accepted it yet."""

    def __init__(self, node: str, changes: Sequence[SchemaChange], renamed: Mapping[str, str], written: str) -> None:
        self.changes = changes
        lines = [f"  {change}{' (breaking)' if change.breaking else ''}" for change in changes[:_MOST_LISTED]]
        if len(changes) > _MOST_LISTED:
            lines.append(f"  and {len(changes) - _MOST_LISTED:,} more")
        accept = Option("accept", list(dict.fromkeys(label(change.day).replace(" ", "T") for change in changes)))
        rename = Message("If columns were only renamed, add ", Option("rename", renamed), ". Otherwise go")
        heading = f"{node}: {counted(len(changes), 'schema change')} to be accepted:"
        super().__init__(
            "\n".join([heading, *lines, f"{written} "]), rename if renamed else "Go", " on with ", accept, "."
        )
