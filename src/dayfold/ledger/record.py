"""What the ledger knows of one node."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Any

from dayfold.model.errors import DayfoldError
from dayfold.model.types import Schema

INTERNAL = "internal"  # the kind of a record that is dayfold's own bookkeeping, and no node


class Status(StrEnum):
    DONE = "done"
    HELD = "held"  # the input is bad; an earlier DONE for the day still stands
    FAILED = "failed"  # the work went wrong; an earlier DONE for the day still stands
    CHECKED = "checked"  # looked at again after its input was rewritten, and left as it was
    RETRACTED = "retracted"  # taken out on request, until the input changes
    DROPPED = "dropped"  # no longer in the table, which was made anew


@dataclass(frozen=True)
class Entry:
    """One outcome for one day."""

    day: datetime
    status: Status
    fingerprint: str = ""
    rows: int = 0
    size: int = 0
    reason: str = ""
    columns: Schema = ()
    detail: Mapping[str, Any] = field(default_factory=dict)  # plain JSON values
    recorded_at: datetime | None = None
    seconds: float | None = None  # if not given, a share of the time since the node's last commit or lock
    commit: str = ""  # of the project's git repository


@dataclass(frozen=True)
class Record:
    node: str
    kind: str = ""  # empty for a node that the ledger has never heard of
    settings: Mapping[str, Any] = field(default_factory=dict)  # plain JSON values, the feature's own
    entries: tuple[Entry, ...] = ()  # in the order written
    last_seq: int = 0

    def check_owner(self, kind: str, remedy: str, is_foreign: bool = False) -> None:
        """Refuse a name that another kind of node has, or a table that `is_foreign` to this one."""
        if self.kind not in ("", kind):
            raise DayfoldError(f"{self.node} is a {self.kind}'s table. Nothing was written. {remedy}")
        if is_foreign:
            raise DayfoldError(f"{self.node} is a table that dayfold did not make. Nothing was written. {remedy}")

    def with_entries(self, entries: Iterable[Entry]) -> "Record":
        """As it would be with these too. Nothing is written."""
        return replace(self, entries=(*self.entries, *entries))

    @cached_property
    def latest(self) -> dict[datetime, Entry]:
        """Each day's last verdict on its input. A failure is none: the day is simply tried again."""
        verdicts = {e.day: e for e in self.entries if e.status not in (Status.FAILED, Status.CHECKED)}
        return dict(sorted(verdicts.items()))

    @cached_property
    def standing(self) -> dict[datetime, Entry]:
        """The days that the node's table holds, oldest first."""
        deciding = (Status.DONE, Status.RETRACTED, Status.DROPPED)
        last = {entry.day: entry for entry in self.entries if entry.status in deciding}
        return {day: entry for day, entry in sorted(last.items()) if entry.status is Status.DONE}
