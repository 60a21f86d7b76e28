"""Which days a node is expected to have, and how those stand that it lacks. It is pure, like the shared planner."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from dayfold.model.days import unbroken
from dayfold.model.errors import some_of
from dayfold.model.nodes import State
from dayfold.model.timetable import DayTest, Timetable
from dayfold.runs.calendar import Calendar
from dayfold.runs.skips import skip_command


@dataclass(frozen=True)
class Expected:
    """By default, every day is."""

    due: date = date.max  # the newest day that is waited for
    is_on: DayTest | None = None  # None if every day is on the calendar
    skipped: Mapping[date, str] = field(default_factory=dict)  # with the user's reasons
    start: date = date.min
    is_guess: bool = False
    calendar: str = ""  # as `status` shows it

    @classmethod
    def of(cls, timetable: Timetable, known: Sequence[date], now: Calendar, skips: Mapping[date, str]) -> "Expected":
        """For a source that has delivered the `known` days, oldest first."""
        timetable, due = timetable.guessed_from(known), now.due_for(timetable)
        is_on = None
        if not timetable.is_every_day:
            by_rule, there = timetable.days_on(known, due), set(known)
            is_on = lambda day: day in there or by_rule(day)  # noqa: E731
        return cls(due, is_on, skips, timetable.start or date.min, timetable.is_guess, str(timetable))

    @property
    def is_every_day(self) -> bool:
        return not (self.is_on or self.skipped)

    def is_off(self, day: date) -> bool:
        """Whether nobody waits for the day."""
        return day in self.skipped or bool(self.is_on and not self.is_on(day))


def lacking_hours(moments: Iterable[datetime], timetable: Timetable, now: Calendar) -> dict[date, str]:
    """The days that have only some of their hours, each with the reason."""
    found: dict[date, set[int]] = defaultdict(set)
    for moment in moments:
        found[moment.date()].add(moment.hour)
    lacking = {day: sorted(timetable.hours_on(day, now.zone) - hours) for day, hours in found.items()}
    return {day: f"It lacks {some_of(f'{hour:02}:00' for hour in its)}." for day, its in lacking.items() if its}


def late_reasons(node: str, states: Mapping[date, State], explained: Collection[date]) -> dict[date, str]:
    """Each run of late days has one reason, with the command that skips them."""
    reasons: dict[date, str] = {}
    late = [day for day, state in states.items() if state is State.LATE and day not in explained]
    for first, last in unbroken(late):
        reason = f"No dump has arrived. If none will, run {skip_command(node, first, last)}."
        reasons |= {first + timedelta(n): reason for n in range((last - first).days + 1)}
    return reasons
