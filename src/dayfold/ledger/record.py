"""What the ledger knows of one node, and how each of its days stands after all of its entries."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import cache, cached_property
from typing import Any, Generic, Protocol, TypeVar

from dayfold.model.errors import DayfoldError
from dayfold.model.types import Schema

INTERNAL = "internal"  # the kind of a record that is dayfold's own bookkeeping, and no node


class Status(StrEnum):
    DONE = "done"
    HELD = "held"  # the input is bad; an earlier DONE for the day still stands
    FAILED = "failed"  # the work went wrong; an earlier DONE for the day still stands
    CHECKED = "checked"  # the input with this fingerprint was looked at, and the day stays as it is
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

    @property
    def is_incomplete(self) -> bool:
        """Whether the day is held because its input has lost some of what is stored."""
        return bool(self.detail.get("incomplete"))


class _Outcome(Protocol):
    """An entry, or the ledger's row for one. Planning reads rows, since making an entry of each would be slow."""

    @property
    def day(self) -> datetime | None: ...
    @property
    def status(self) -> str | None: ...
    @property
    def fingerprint(self) -> str | None: ...


Outcome = TypeVar("Outcome", bound=_Outcome)


class Replay(Generic[Outcome]):
    """The outcomes that still count for each day, oldest day first, from all outcomes in the order written."""

    def __init__(self, outcomes: Iterable[Outcome]) -> None:
        stored: dict[datetime, Outcome] = {}
        self.excluded: dict[datetime, Outcome] = {}
        self.failed: dict[datetime, Outcome] = {}
        self.checked: dict[datetime, str] = {}
        for outcome in outcomes:
            if not (day := outcome.day):
                continue
            if outcome.status == Status.FAILED:
                self.failed[day] = outcome
                continue
            self.failed.pop(day, None)
            if outcome.status == Status.CHECKED:
                self.checked[day] = outcome.fingerprint or ""
                continue
            self.checked.pop(day, None)
            self.excluded.pop(day, None)
            if outcome.status == Status.DONE:
                stored[day] = outcome
            if outcome.status in (Status.RETRACTED, Status.DROPPED):
                stored.pop(day, None)
            if outcome.status in (Status.HELD, Status.RETRACTED):
                self.excluded[day] = outcome
        self.stored = dict(sorted(stored.items()))
        self.excluded = dict(sorted(self.excluded.items()))


@dataclass(frozen=True)
class RecordedDays:
    """As much of a node's record as the planner needs. The keys are dumps' moments, or a step's days at 00:00."""

    stored: Mapping[datetime, str] = field(default_factory=dict)  # the fingerprints of the table's days, oldest first
    versions: Mapping[datetime, str] = field(default_factory=dict)  # of the same days: greater with each write of one
    excluded: Mapping[datetime, Entry] = field(default_factory=dict)  # the inputs that are held or retracted
    failed: Mapping[datetime, Entry] = field(default_factory=dict)  # the failures that nothing has followed
    checked: Mapping[datetime, str] = field(default_factory=dict)  # another fingerprint that leaves the day as it is


@cache
def version_at(written: datetime | None) -> str:
    """A day's version is the time of its write. It is part of the fingerprints of the steps that read the day."""
    return f"{((written or datetime.min) - datetime.min) // datetime.resolution:x}"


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
            raise DayfoldError(f"{self.node} is a {self.kind}'s table. Nothing was written. " + remedy)
        if is_foreign:
            raise DayfoldError(f"{self.node} is a table that dayfold did not make. Nothing was written. " + remedy)

    def with_entries(self, entries: Iterable[Entry]) -> "Record":
        """The record as it would be with these entries too. Nothing is written."""
        return replace(self, entries=(*self.entries, *entries))

    @cached_property
    def _replay(self) -> Replay[Entry]:
        return Replay(self.entries)

    @property
    def standing(self) -> dict[datetime, Entry]:
        """The days that the node's table holds, oldest first."""
        return self._replay.stored

    @property
    def held(self) -> dict[datetime, Entry]:
        """The days whose last input was kept out, oldest first."""
        return {day: entry for day, entry in self._replay.excluded.items() if entry.status is Status.HELD}

    @cached_property
    def latest(self) -> dict[datetime, Entry]:
        """Each day's last verdict on its input. A failure is none: the day is simply tried again."""
        return dict(sorted((self._replay.stored | self._replay.excluded).items()))

    @cached_property
    def days(self) -> RecordedDays:
        replay = self._replay
        fingerprints = {day: entry.fingerprint for day, entry in replay.stored.items()}
        versions = {day: version_at(entry.recorded_at) for day, entry in replay.stored.items()}
        return RecordedDays(fingerprints, versions, replay.excluded, replay.failed, replay.checked)
