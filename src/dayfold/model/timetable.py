"""On which days a source delivers, and by what time.

>>> is_on = Timetable("weekdays", (date(2024, 1, 1),)).days_on([])
>>> [day for day in range(1, 9) if is_on(date(2024, 1, day))]
[2, 3, 4, 5, 8]
"""

import re
from calendar import monthrange
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from itertools import count, pairwise, takewhile

from dayfold.model.days import day_of
from dayfold.model.errors import UsageError
from dayfold.model.names import did_you_mean

DayTest = Callable[[date], bool]

_CRONS = {"daily": "0 0 * * *", "weekdays": "0 0 * * 1-5", "hourly": "0 * * * *"}
_PERIODS = {"weekly": 7, "monthly": 30}  # in days
_DUE = re.compile(r"(?:\+(\d{1,4})d)? *(?:([01]?\d|2[0-3]):([0-5]\d))?")
_DUMPS_LOOKED_AT = 28


@dataclass(frozen=True)
class Due:
    days: int | None = None  # after the day itself; by default the project's `delay_days`
    at: time = time.max

    @classmethod
    def parse(cls, text: str) -> "Due":
        if not (text.strip() and (found := _DUE.fullmatch(text.strip()))):
            raise UsageError("write `due` as a time such as 09:30, as days after the day such as +2d, or as +2d 09:30.")
        days, hour, minute = found.groups()
        return cls(int(days) if days else None, time(int(hour), int(minute)) if hour else time.max)


@dataclass(frozen=True)
class Timetable:
    """A node's `calendar`, `holidays`, `due` and `start`."""

    rule: str = ""  # a calendar's name or a cron expression; empty until it is guessed
    holidays: tuple[date | str, ...] = ()  # days, and the codes of countries
    due: Due | None = None
    start: date | None = None
    is_guess: bool = False
    guessed_period: int = 0  # in days, for a rule that has no name

    def __str__(self) -> str:
        return self.rule + (" (guessed)" if self.is_guess else "")

    @property
    def is_declared(self) -> bool:
        return bool((self.rule and not self.is_guess) or self.holidays or self.due)

    @property
    def period(self) -> int:
        """The days from one dump to the next, or 0 if the rule names its days."""
        return _PERIODS.get(self.rule, self.guessed_period)

    @property
    def is_every_day(self) -> bool:
        return self.rule in ("", "daily", "hourly") and not self.holidays

    def guessed_from(self, days: Sequence[date]) -> "Timetable":
        """Go by the median of the last intervals. A single interval must be a week or more to count as not daily."""
        if self.rule:
            return self
        intervals = sorted((later - earlier).days for earlier, later in pairwise(days[-8:]))
        usual = intervals[(len(intervals) - 1) // 2] if intervals else 1
        if usual < (3 if intervals[1:] else 7):
            return replace(self, rule="weekdays" if _rests_at_weekends(days) else "daily", is_guess=True)
        if usual == 7 or 28 <= usual <= 31:
            return replace(self, rule="weekly" if usual == 7 else "monthly", is_guess=True)
        return replace(self, rule=f"every {intervals[-1]} days", is_guess=True, guessed_period=intervals[-1])

    def days_on(self, known: Sequence[date], until: date = date.min) -> DayTest:
        """Whether a dump is expected on a day. Weeks and months count from the `known` days, as far as `until`."""
        closed = [_holidays_of(each) if isinstance(each, str) else {each} for each in self.holidays]
        expected = {*self._periodic(known, until)} if known else {until}

        def is_on(day: date) -> bool:
            has_dump = day in expected if self.period else bool(_hours_of(self.rule or "daily", day))
            return has_dump and not any(day in days for days in closed)

        return is_on

    @property
    def has_hours(self) -> bool:
        """Whether a day is made of the dumps of several hours."""
        return bool(self.rule) and not self.period and len(_cron_fields(self.rule)[0]) > 1

    def hours_on(self, day: date, zone: tzinfo) -> set[int]:
        """The hour that a clock leaves out in spring has no dump."""
        moments = (datetime.combine(day, time(hour), zone) for hour in _hours_of(self.rule, day))
        return {moment.hour for moment in moments if moment.astimezone(UTC).astimezone(zone).hour == moment.hour}

    def _periodic(self, known: Sequence[date], until: date) -> Iterator[date]:
        """A dump that is up to half a period off its day stands for that day. A guess says nothing of the past."""
        if not self.period:
            return
        for day, following in () if self.is_guess else pairwise(known):
            yield from self._after(day, following - timedelta(self.period // 2 + 1))
        yield from self._after(known[-1], until)

    def _after(self, day: date, last: date) -> Iterator[date]:
        is_monthly = self.rule == "monthly"
        later = (_months_after(day, n) if is_monthly else day + timedelta(n * self.period) for n in count(1))
        return takewhile(last.__ge__, later) if day < last else iter(())


def parse_rule(text: str) -> str:
    rule = " ".join(text.lower().split())
    if rule not in _PERIODS:
        _cron_fields(rule)
    return rule


def parse_holiday(given: object) -> date | str:
    if not str(given)[:1].isalpha():
        return day_of(str(given))
    _holidays_of(str(given))
    return str(given)


@cache
def _holidays_of(code: str) -> Container[date]:
    """The code is a country's, such as JP, or that of a part of one, such as DE-BY."""
    import holidays

    country, _, part = code.upper().partition("-")
    try:
        return holidays.country_holidays(country, subdiv=part or None)
    except NotImplementedError:
        raise UsageError(f"no holidays are known for {code}. Write a code such as JP or DE-BY, or days.") from None


@cache
def _cron_fields(rule: str) -> tuple[frozenset[int], str]:
    """The hours of a rule, and an expression for the start of each of its days."""
    from cronsim import CronSim, CronSimError

    fields, names = _CRONS.get(rule, rule).split(), [*_CRONS, *_PERIODS]
    try:
        if len(fields) == 5:
            hours = CronSim(" ".join(fields), datetime(2024, 1, 1)).hours
            return frozenset(map(int, hours)), " ".join(["0", "0", *fields[2:]])
    except CronSimError:
        pass
    hint = did_you_mean(rule, names)
    raise UsageError(f"calendar is one of {', '.join(names)}, or a cron expression such as '0 0 * * 1,4'.{hint}")


def _hours_of(rule: str, day: date) -> frozenset[int]:
    hours, days = _cron_fields(rule)
    return hours if day in _days_in(days, day.year) else frozenset()


@cache
def _days_in(expression: str, year: int) -> frozenset[date]:
    from cronsim import CronSim

    moments = CronSim(expression, datetime(year, 1, 1) - timedelta(seconds=1))
    return frozenset(moment.date() for moment in takewhile(lambda moment: moment.year == year, moments))


def _months_after(day: date, months: int) -> date:
    """The last day of a month is followed by the last days of the others."""
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    length, is_last = monthrange(year, month + 1)[1], day.day == monthrange(day.year, day.month)[1]
    return date(year, month + 1, length if is_last else min(day.day, length))


def _rests_at_weekends(days: Sequence[date]) -> bool:
    """It takes two weekends to tell, and a stray dump on every other one does not make a source daily."""
    recent = days[-_DUMPS_LOOKED_AT:]
    weekends = len({day.isocalendar()[:2] for day in recent}) - 1
    return len(recent) >= 10 and weekends >= 2 and sum(day.weekday() >= 5 for day in recent) <= weekends // 2
