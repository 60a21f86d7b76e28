"""Moments and days. A moment is a naive datetime; a dump named by date alone stands at 00:00."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import groupby, pairwise

from dayfold.model.errors import Option, UsageError
from dayfold.model.options import OPTIONS

DayLike = str | int | date
Days = DayLike | Sequence[DayLike]
DATE_ORDERS = OPTIONS["date_order"].choices

_YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d{1,2})[-/.月](\d{1,2})日?")
# fromisoformat takes any character between a date and a time, and so it would read 20240101-20240103 as one moment.
_ISO_MOMENT = re.compile(
    r"(\d{4}-\d\d-\d\d|\d{8})"
    r"([Tt _](\d\d(:\d\d)?|\d{4}|(\d\d:\d\d:\d\d|\d{6})(\.\d+)?) ?(Z|[+-]\d\d(:?\d\d)?)?)?"
)
_RANGE = re.compile(r"(.*?)\.\.(.*)|(\d{8})-(\d{8})")
_LETTERS = {"YYYY": "%Y", "YY": "%y", "MON": "%b", "MM": "%m", "DD": "%d", "HH24": "%H", "MI": "%M", "SS": "%S"}


@dataclass(frozen=True)
class Span:
    """The moments from `first` to `last`, both included."""

    first: datetime = datetime.min
    last: datetime = datetime.max

    def __contains__(self, moment: datetime) -> bool:
        return self.first <= moment <= self.last


ANY_DAY = Span(datetime(1000, 1, 1), datetime.combine(date(8999, 12, 31), time.max))  # NULL and infinity are outside


def each_day(given: Days) -> list[DayLike]:
    return [given] if isinstance(given, DayLike) else list(given)


def span_of(day: DayLike) -> Span:
    """A date stands for all of its moments, a date with a time for that one alone."""
    text = _YEAR_FIRST.sub(lambda found: "{}-{:0>2}-{:0>2}".format(*found.groups()), str(day).strip())
    try:
        moment = datetime.fromisoformat(text if _ISO_MOMENT.fullmatch(text) else "")
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        raise UsageError(f"{day!r} is not a day. Write 2024-03-04, 20240304 or 2024-03-04T09:30.") from None
    is_date = len(text) <= len("2024-03-04")
    return Span(moment, datetime.combine(moment, time.max) if is_date else moment)


def span_between(first: DayLike | None, last: DayLike | None) -> Span:
    span = Span(span_of(first).first if first else datetime.min, span_of(last).last if last else datetime.max)
    if span.first > span.last:
        raise UsageError(Option("from_", str(first)), " is after ", Option("to", str(last)), ".")
    return span


def parse_days(given: Days) -> tuple[Span, ...]:
    """Text may hold several days with commas, and ranges as FIRST..LAST or 20240101-20240103."""
    return tuple(_day_or_range(word.strip()) for day in each_day(given) for word in str(day).split(","))


def _day_or_range(text: str) -> Span:
    found = _RANGE.fullmatch(text)
    if not found or text == "..":
        return span_of(text)
    first, last = (end for end in found.groups() if end is not None)
    span = Span(span_between(first, None).first, span_between(None, last).last)
    if span.first > span.last:
        raise UsageError(f"The range {text} ends before it starts. Write the earlier day first.")
    return span


@dataclass(frozen=True)
class DaySelection:
    """The days that a command is asked for. Without spans, that is all of them."""

    spans: tuple[Span, ...] = ()
    latest: bool = False  # the newest day, which only the planner knows
    force: bool = False  # do the days again even if they are unchanged
    accept: tuple[Span, ...] = ()  # the days that may fail a guard or change the schema

    @classmethod
    def parse(
        cls,
        day: Days | None = (),
        from_: DayLike | None = None,
        to: DayLike | None = None,
        latest: bool = False,
        force: bool = False,
        accept: Days | None = (),
    ) -> "DaySelection":
        between = (span_between(from_, to),) if from_ or to else ()
        named, accepted = (() if days is None else parse_days(days) for days in (day, accept))
        return cls((*named, *between), latest, force, accepted)

    def __contains__(self, moment: datetime) -> bool:
        return not self.spans or any(moment in span for span in self.spans)

    def accepts(self, moment: datetime) -> bool:
        return any(moment in span for span in self.accept)

    @property
    def is_all(self) -> bool:
        return not self.spans and not self.latest

    @property
    def reach(self) -> Span:
        """The least span that covers the selected days and the accepted ones."""
        spans = (*(self.spans or [Span()]), *self.accept)
        return Span(min(span.first for span in spans), max(span.last for span in spans))


def days_span(first: date, last: date) -> Span:
    return Span(datetime.combine(first, time.min), datetime.combine(last, time.max))


def day_of(given: DayLike) -> date:
    day = span_of(given).first
    if day not in ANY_DAY:
        raise UsageError(f"{given} is outside the years {ANY_DAY.first.year} to {ANY_DAY.last.year}.")
    return day.date()


def parse_date_format(given: str) -> str:
    """A layout in strptime's letters. Snowflake's and Oracle's YYYY-MM-DD is taken too."""
    if "%" not in given:
        given = re.sub("|".join(_LETTERS), lambda word: _LETTERS[word[0].upper()], given, flags=re.IGNORECASE)
    codes = re.findall("%-?(.?)", given)
    if not set(codes) <= set("YymdbBHIMSfpzaA") or len(set(codes)) < len(codes) or not {"Y", "y"} & set(codes):
        raise UsageError("write a date format with a year, from %Y %y %m %b %B %d %H %I %M %S %f %p %z %a %A.")
    return given


def unbroken(days: Sequence[date]) -> list[tuple[date, date]]:
    """The first and last of each run of consecutive days, in sorted ones."""
    runs = (list(run) for _, run in groupby(enumerate(days), lambda pair: pair[1].toordinal() - pair[0]))
    return [(run[0][1], run[-1][1]) for run in runs]


def label(moment: datetime) -> str:
    return moment.date().isoformat() if moment.time() == time.min else moment.isoformat(sep=" ")


def parse_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise UsageError(f"There is no time zone {name}. Write one such as Asia/Tokyo.") from None


def utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


@dataclass(frozen=True)
class Gap:
    """Dumps that the series' own rhythm leads one to expect between two that it has."""

    after: datetime
    before: datetime
    missing: int

    def __str__(self) -> str:
        return f"{self.missing:,} between {label(self.after)} and {label(self.before)}"


def gaps(moments: Sequence[datetime]) -> list[Gap]:
    """The holes in a sorted series. Its rhythm is a month, a week, a day or its commonest step within a day."""
    pairs = list(pairwise(moments))
    if not pairs:
        return []
    if all(later - earlier >= timedelta(days=28) for earlier, later in pairs):
        steps = [(later.year - earlier.year) * 12 + later.month - earlier.month for earlier, later in pairs]
    else:
        commonest = Counter(later - earlier for earlier, later in pairs).most_common(1)[0][0]
        if commonest < timedelta(hours=18):
            steps = [round((later - earlier) / commonest) for earlier, later in pairs]
        else:
            steps = [(later.date() - earlier.date()).days for earlier, later in pairs]
            if all(step % 7 == 0 for step in steps):
                steps = [step // 7 for step in steps]
    return [Gap(*pair, step - 1) for pair, step in zip(pairs, steps, strict=True) if step > 1]
