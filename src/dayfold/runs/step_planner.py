"""The fingerprint of each of a step's days, and whether its inputs are there. It is pure, like the shared planner.

A day's fingerprint is the step's definition and the versions of the input days that it reads. Inputs are compared a
column of days at a time, since `status` does this for every day of every node.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import cached_property

from dayfold.ledger import RecordedDays
from dayfold.model.days import DaySelection
from dayfold.model.errors import DayfoldError
from dayfold.model.nodes import State
from dayfold.planning import DayState, plan
from dayfold.runs.calendar import midnight
from dayfold.steps.reads import Operation, Read

COMING = "?"  # the version of a day that has yet to be built or rebuilt

STATES = {
    DayState.NEW: State.MISSING,
    DayState.CHANGED: State.STALE,
    DayState.UNCHANGED: State.DONE,
    DayState.FAILED: State.FAILED,
    DayState.HELD: State.HELD,
    DayState.RETRACTED: State.HELD,
}

_LONGEST = 64  # of a fingerprint's versions, beyond which they are hashed


@dataclass(frozen=True)
class AvailableDays:
    """What one table holds for its readers."""

    versions: Mapping[date, str] = field(default_factory=dict)  # oldest first
    failed: Collection[date] = frozenset()  # or blocked
    is_recorded: bool = False  # in a ledger, so that a day which is there is also complete
    gaps_until: date = date.min  # a day that it lacks up to here is not waited for by a plain ref
    absence: str = ""  # a sentence if there is no such table

    @cached_property
    def days(self) -> list[date]:
        return list(self.versions)

    @cached_property
    def running(self) -> list[str]:
        """Each day has a digest of itself and of all days before it."""
        digest, digests = hashlib.blake2b(digest_size=10), []
        for day, version in self.versions.items():
            digest.update(f"{day.toordinal()}{version}".encode())
            digests.append(digest.hexdigest())
        return digests


@dataclass(frozen=True)
class StepInput:
    """One read of a step, with the days that its table has."""

    read: Read
    available: AvailableDays
    counts: bool = True  # False if it need only be there

    @property
    def first_day(self) -> date | None:
        """The first day that a run can be made for, if that depends on this."""
        read, known = self.read, [*self.available.days[:1], *self.available.failed]
        if read.is_open_ended or read.partitions or not known or min(known) == date.min:
            return None
        return min(known) + timedelta(read.days_back - 1)

    def refusal(self, days: Sequence[date]) -> DayfoldError:
        return self.read.refusal(days, self.available.days, self.available.absence)

    def is_blocked(self, day: date) -> bool:
        read, failed = self.read, self.available.failed
        if read.is_exact:
            return any(each in failed for each in read.named_days(day))
        if read.operation is Operation.MOST_RECENT:
            return bool(failed) and max(failed) >= max(self.available.days[-1:], default=date.min)
        return bool(failed) if read.operation is Operation.ALL else day in failed

    def tokens(self, days: Sequence[date]) -> Sequence[str | None]:
        """Give each day a text that changes with the rows that it would read, or None if they are not there."""
        read, available = self.read, self.available
        if read.is_exact:
            return self._exact(days)
        if read.operation is Operation.UP_TO:
            ends = [
                bisect_right(available.days, d) if d <= available.gaps_until or d in available.versions else 0
                for d in days
            ]
            running = [None, *available.running]
            return [running[end] for end in ends]
        if read.operation is Operation.ALL:
            return [self.token_at(date.max)] * len(days)
        return [self.token_at(chosen[0]) if (chosen := read.choose(day, available.days)) else None for day in days]

    def token_at(self, newest: date) -> str | None:
        """The token as it would be if no later day had arrived."""
        if not self.counts:
            return "" if self.available.days else None
        if self.read.operation is Operation.ALL:
            end = bisect_right(self.available.days, newest)
            return self.available.running[end - 1] if end else None
        version = self.available.versions.get(newest)
        return version and f"{newest.toordinal()}.{version}"

    def _exact(self, days: Sequence[date]) -> Sequence[str | None]:
        read, version_of = self.read, self.available.versions.get
        if read.partitions:
            return [_joined(list(map(version_of, read.partitions)))] * len(days)
        if read.days_back == 1:
            return list(map(version_of, days))
        start = days[0].toordinal()
        line = list(map(version_of, map(date.fromordinal, range(start - read.days_back + 1, days[-1].toordinal() + 1))))
        return [_joined(line[(at := day.toordinal() - start) : at + read.days_back]) for day in days]


@dataclass(frozen=True)
class StepRecipe:
    """What the fingerprints of some of a step's days are made from."""

    definition: str
    inputs: Sequence[StepInput]
    follows_newest: bool = False  # a new day of a table that it reads to the end makes it stale
    reads_itself: bool = False


@dataclass
class StepPlan:
    states: dict[date, State] = field(default_factory=dict)
    todo: dict[date, str] = field(default_factory=dict)  # with the fingerprint that each will have


def plan_step(recipe: StepRecipe, days: Sequence[date], recorded: RecordedDays, *, force: bool = False) -> StepPlan:
    """Give the shared planner the fingerprint of each day whose inputs are there. `days` are oldest first."""
    wanted = _fingerprints(recipe, days, [source.tokens(days) for source in recipe.inputs])
    stored = list(map(recorded.stored.get, map(midnight, days)))
    result, selection = StepPlan(dict.fromkeys(days, State.DONE)), DaySelection(force=force)
    is_plain = not (force or recorded.failed or recorded.excluded or recipe.reads_itself)
    if is_plain and wanted == stored and None not in wanted:
        return result
    failing = [source for source in recipe.inputs if source.available.failed]
    for day, fresh, old in zip(days, wanted, stored, strict=True):
        if is_plain and fresh and fresh == old:
            continue
        if recipe.reads_itself:
            fresh = _chained(fresh, day, recorded, result)
        planned = plan({midnight(day): fresh} if fresh else {}, recorded, selection)
        verdict = planned.states.get(midnight(day))
        may_stand = not force and verdict is not DayState.FAILED
        if verdict and not planned.todo:
            result.states[day] = STATES[verdict]
        elif old and may_stand and _stands(recipe, day, old, fresh, recorded, result):
            continue
        elif any(source.is_blocked(day) for source in failing) or _follows_failure(recipe, day, result):
            result.states[day] = State.BLOCKED
        elif fresh and verdict:
            result.states[day] = State.STALE if verdict is DayState.UNCHANGED else STATES[verdict]
            result.todo[day] = fresh
        else:
            result.states[day] = State.WAITING
    return result


def anchors_of(fingerprint: str) -> list[date]:
    """The newest day that each open-ended read found."""
    return [date.fromordinal(int(number)) for number in fingerprint.split("@")[1:]]


def _stands(
    recipe: StepRecipe, day: date, old: str, fresh: str | None, recorded: RecordedDays, so_far: StepPlan
) -> bool:
    """A day stays done when its inputs are deleted, and when days that it could not have read arrive."""
    if not old.startswith(recipe.definition):
        return False
    anchors = anchors_of(old)
    if fresh and anchors and not recipe.follows_newest:
        left = iter(anchors)
        tokens = [
            n.token_at(next(left, date.max)) if n.read.is_open_ended else n.tokens([day])[0] for n in recipe.inputs
        ]
        fresh = _fingerprints(replace(recipe, inputs=()), [day], [[token] for token in tokens])[0]
        fresh = _chained(fresh, day, recorded, so_far) if recipe.reads_itself else fresh
    return fresh is None or fresh.partition("@")[0] == old.partition("@")[0]


def _fingerprints(
    recipe: StepRecipe, days: Sequence[date], columns: Sequence[Sequence[str | None]]
) -> list[str | None]:
    bodies = columns[0] if len(columns) == 1 else list(map(_joined, zip(*columns, strict=True))) or [""] * len(days)
    open_ended = (source.available.days for source in recipe.inputs if source.read.is_open_ended)
    head, tail = recipe.definition + ":", "".join(f"@{there[-1].toordinal()}" for there in open_ended if there)
    return [None if body is None else head + (body if len(body) <= _LONGEST else _hash(body)) + tail for body in bodies]


def _chained(fresh: str | None, day: date, recorded: RecordedDays, so_far: StepPlan) -> str | None:
    """A step that reads its own table rests on its day before, unless this is its first."""
    before = day - timedelta(1)
    earlier = so_far.todo.get(before) or recorded.stored.get(midnight(before))
    is_oldest = midnight(day) <= next(iter(recorded.stored), datetime.max)
    is_first = is_oldest and not so_far.todo and before not in so_far.states
    if fresh is None or not (earlier or is_first) or so_far.states.get(before) in (State.WAITING, State.BLOCKED):
        return None
    body, at, anchors = fresh.partition("@")
    return f"{body.partition(':')[0]}:{_hash(body + (earlier or ''))}{at}{anchors}"


def _follows_failure(recipe: StepRecipe, day: date, so_far: StepPlan) -> bool:
    return recipe.reads_itself and so_far.states.get(day - timedelta(1)) is State.BLOCKED


def _joined(versions: Sequence[str | None]) -> str | None:
    return None if None in versions else ",".join(versions)  # type: ignore[arg-type]


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
