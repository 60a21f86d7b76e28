"""One table that holds every dump, with a column that says which dump a row belongs to."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import cached_property
from typing import TypeVar

from dayfold.engines import Content, Engine
from dayfold.engines.base import Row
from dayfold.engines.retry import TransientError
from dayfold.ledger import Ledger, Record, Summary
from dayfold.model.days import ANY_DAY, Span, days_span, label, span_of
from dayfold.model.errors import DayfoldError, EngineError, Option, UsageError
from dayfold.model.names import DAY, TableName, did_you_mean, name_key
from dayfold.model.types import DATE, INSTANTS, NUMBERS, TIMESTAMP, Column, Kind, Schema, position
from dayfold.reduce.distinct_rows import cells, numbered
from dayfold.sources.base import Dump, Part, ReadOptions, digest_of
from dayfold.sources.stamps import Totals
from dayfold.sources.tables import TableScan, TableSource, bit_value
from dayfold.sources.zones import instant_at, is_utc, wall_time
from dayfold.sql import Sql, all_of, any_of, case, convert, cte, func, literal, name, sql

TICK = timedelta(microseconds=1)
_QUARTER_HOUR = timedelta(minutes=15)

Stored = str | int | date  # a value of a column that holds days, not instants
Slice = Span | tuple[Stored, ...]  # the rows of one dump: a stretch of instants as stored, or the spellings of its day


@dataclass(frozen=True)
class DayColumn:
    """An instant falls on its day in `zone`. A timestamp without a zone, like a date, is taken as written."""

    table: TableName
    column: Column
    zone: tzinfo = UTC

    @classmethod
    def find(cls, table: TableName, schema: Schema, wanted: str, zone: tzinfo = UTC) -> "DayColumn":
        index = position(schema, wanted)
        if index is None:
            hint = did_you_mean(wanted, (column.name for column in schema))
            raise DayfoldError(Option("day_column"), f": {table} has no column {wanted}. Nothing was written.{hint}")
        found = cls(table, schema[index], zone)
        if not (found.holds_instants or found.column.type.kind in (Kind.DATE, Kind.TEXT, *NUMBERS)):
            raise DayfoldError(
                Option("day_column"),
                f": {wanted} in {table} holds {found.column.type}. Nothing was written. "
                "Name a DATE or TIMESTAMP column, or one with YYYYMMDD as text or number.",
            )
        return found

    @property
    def holds_instants(self) -> bool:
        type_ = self.column.type
        return type_.kind in INSTANTS[1:] or (type_.kind is Kind.OTHER and "timestamp" in str(type_).lower())

    @property
    def is_shifted(self) -> bool:
        return self.column.type.kind is Kind.TIMESTAMPTZ and not is_utc(self.zone)

    @property
    def value(self) -> Sql:
        """As it is fetched: an instant as a plain timestamp in UTC."""
        stored = name(self.column.name)
        return convert(stored, self.column.type, TIMESTAMP) if self.holds_instants else stored

    @property
    def day(self) -> Sql:
        """What the rows of one day have in common, unless the column is shifted."""
        return convert(self.value, TIMESTAMP, DATE) if self.holds_instants else self.value

    @property
    def group(self) -> Sql:
        """What only rows of one day share. All zones' days begin on a quarter hour, so the engine needs no zone."""
        if not self.is_shifted:
            return self.day
        micros, size = func("to_micros", self.value), _QUARTER_HOUR // TICK
        return sql(":micros - (:micros % :size + :size) % :size", micros=micros, size=size)

    def stored_span(self, first: date, last: date) -> Span:
        """Whole days, as the column's values."""
        days = days_span(first, last)
        if not self.is_shifted:
            return days
        return Span(
            instant_at(days.first, self.zone) if days.first in ANY_DAY else days.first,
            instant_at(days.last + TICK, self.zone) - TICK if days.last in ANY_DAY else days.last,
        )

    def moment_of(self, value: object) -> datetime:
        with suppress(UsageError):
            moment = span_of(_hour_apart(str(plain(value)))).first
            if datetime.min.year < moment.year < datetime.max.year:  # those stand for infinity
                return wall_time(moment, self.zone) if self.is_shifted else moment
        # Leaving such rows out would end their keys' versions.
        raise DayfoldError(
            f"{self.table} has rows whose {self.column.name} is {'NULL' if value is None else repr(str(value))}, which "
            "is no day such as 2024-03-04 or 20240304. Nothing was written. Date them, or use a view without them."
        )

    def among(self, slices: Sequence[Slice]) -> Sql:
        """Constants in the column's own type."""
        stored = name(self.column.name)
        days = [value for each in slices if isinstance(each, tuple) for value in each]
        if days:
            return sql(":stored in (:days)", stored=stored, days=days)
        return any_of(self._between(span) for span in _merged([each for each in slices if isinstance(each, Span)]))

    def before(self, early: Sequence[Slice], next_slice: Slice) -> Sql:
        """Whether a row that is in the early slices, the next one or a later one is in the early ones."""
        if isinstance(next_slice, Span):
            return self._between(Span(last=next_slice.first - TICK))
        if self.column.type.kind is Kind.DATE:
            return sql(":stored < :day", stored=name(self.column.name), day=next_slice[0])
        return self.among(early)

    def choice(self, values: Sequence[tuple[Slice, Sql]]) -> Sql:
        """The value for the slice that a row is in, found by halving the slices, which are oldest first."""
        if len(values) == 1:
            return values[0][1]
        early, late = values[: len(values) // 2], values[len(values) // 2 :]
        is_early = self.before([each for each, _ in early], late[0][0])
        return case([(is_early, self.choice(early))], otherwise=self.choice(late))

    def near(self, span: Span) -> Sql:
        """At least the days that a span touches. Spellings of days as text have no order to rely on."""
        if self.column.type.kind is Kind.TEXT or self.column.type.kind in NUMBERS:
            return literal(True)
        return self._between(self.stored_span(span.first, span.last))

    def _between(self, span: Span) -> Sql:
        def constant(moment: datetime) -> Sql:
            if not self.holds_instants:
                return literal(moment.date())
            return convert(literal(moment), TIMESTAMP, self.column.type)

        stored, bounds = name(self.column.name), []
        if span.first > datetime.min:
            bounds.append(sql(":stored >= :first", stored=stored, first=constant(span.first)))
        if span.last < datetime.max:
            bounds.append(sql(":stored < :end", stored=stored, end=constant(span.last + TICK)))
        return all_of(bounds)


def whole_day(moment: date) -> Span:
    return days_span(moment, moment)


def plain(value: object) -> Stored:
    """A fetched day as a constant."""
    if isinstance(value, Decimal | float) and value % 1 == 0:
        return int(value)
    return value if isinstance(value, int | date) else str(value)


def _hour_apart(text: str) -> str:
    """YYYYMMDDHH, with or without minutes and seconds, as ISO 8601 has it."""
    return f"{text[:8]}T{text[8:]}" if text.isdigit() and len(text) > 8 else text


def _merged(spans: Sequence[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans, key=lambda each: each.first):
        if merged and merged[-1].last + TICK == span.first:
            span = Span(merged.pop().first, span.last)
        merged.append(span)
    return merged


Known = TypeVar("Known", Record, Summary)


def recorded(engine: Engine, table: TableName, read: Callable[[Ledger, str], Known]) -> Known | None:
    """From the ledger in the table's own database, if we may read that."""
    if table.catalog and (own := read(Ledger(engine), str(table).lower())).kind:
        return own
    try:
        return read(Ledger(engine, table.catalog), str(replace(table, catalog=None)).lower())
    except TransientError:
        raise
    except EngineError:
        return None


def keeps_days(known: Record | Summary) -> bool:
    return known.kind == "feed" or known.settings.get("materialized") == "daily"


@dataclass(frozen=True)
class Partition:
    slice: Slice
    parts: tuple[Part, ...]
    last: datetime | None = None  # the latest instant of a whole day


class Partitions(TableSource):
    """A day is one dump, which stands at its earliest instant, unless each of its instants holds a whole copy."""

    def __init__(
        self,
        engine: Engine,
        table: TableName,
        day_column: str,
        reading: ReadOptions = ReadOptions(),
        zone: tzinfo | None = None,
    ) -> None:
        super().__init__(engine)
        self._zone = zone or engine.session.zone
        self.table, self._day_column, self._reading = table, day_column, reading
        self._listed: dict[datetime, Partition] = {}
        self.name, self.address = table.name, f"table:{table}"

    def dumps(self, within: Span = Span()) -> list[Dump]:
        found = self._empty_days() | self._days(within, stamped=True)
        if mixed := [moment.date() for moment, day in sorted(found.items()) if day.last and day.last != moment]:
            found |= self._copies(mixed)
        self._listed |= found
        return [
            Dump(moment, day.parts, f"{self.table}, {self._day.column.name} {label(moment)}", day.last)
            for moment, day in sorted(found.items())
            if moment in within
        ]

    def days(self, within: Span = Span()) -> list[date]:
        """The days that have rows, reading no column but the day's."""
        return sorted({moment.date() for moment in self.moments(within)})

    def moments(self, within: Span = Span()) -> list[datetime]:
        found = self._days(within, stamped=False)
        self._listed |= found
        return [moment for moment in found if moment in within]

    def rows(self, moments: Sequence[datetime]) -> Sql:
        """A query for the rows of listed dumps, with every column."""
        wanted = self._day.among([self._listed[moment].slice for moment in moments])
        return sql("select * from :table where :wanted", table=self.table, wanted=wanted)

    def deletion(self, moments: Sequence[datetime]) -> Sql:
        wanted = self._day.among([self._listed[moment].slice for moment in moments])
        return sql("delete from :table where :wanted", table=self.table, wanted=wanted)

    def scans(self, dump_bits: Mapping[datetime, int]) -> list[TableScan]:
        if not dump_bits:
            return []
        bit = self._day.choice([(self._listed[at].slice, bit_value(dump_bits[at])) for at in sorted(dump_bits)])
        return [TableScan(str(self.table), list(dump_bits), self.rows(list(dump_bits)), self._data, bit)]

    def includes(self, table: TableName) -> bool:
        return str(table).lower() == str(self.table).lower()

    @cached_property
    def _schema(self) -> Schema | None:
        return self._engine.describe(self.table)

    @cached_property
    def _day(self) -> DayColumn:
        return DayColumn.find(self.table, self._schema or (), self._day_column, self._zone)

    @cached_property
    def _data(self) -> Schema:
        return tuple(column for column in self._schema or () if column != self._day.column)

    @cached_property
    def _record(self) -> Record | None:
        """The ledger's record, if the dumps are the days of a feed or a daily step."""
        is_own_day = self._schema is not None and name_key(self._day_column) == DAY
        record = recorded(self._engine, self.table, Ledger.record) if is_own_day else None
        return record if record and keeps_days(record) else None

    def _empty_days(self) -> dict[datetime, Partition]:
        """Only the ledger tells that a feed or step has such a day. Its stamp stays when the table gains a column."""
        standing = self._record.standing if self._record else {}
        days = [moment.date() for moment, entry in standing.items() if not entry.rows]
        return {self._day.moment_of(day): Partition((day,), (_part(day, Content("empty")),)) for day in days}

    def _days(self, within: Span, *, stamped: bool) -> dict[datetime, Partition]:
        if self._schema is None:
            return {}
        day, table = self._day, self.table
        known = self._engine.partitions(table, day.column)
        if known is not None and day.column.type.kind is Kind.DATE:
            return {day.moment_of(value): Partition((value,), (_part(value, known[value]),)) for value in known}
        # The ledger notes each write to a feed's or a step's day, which spares a digest of every row.
        writes = self._record.days.versions if stamped and self._record and not day.holds_instants else None
        grouping = day.group, day.value if day.holds_instants else None, day.near(within)
        if stamped and known is None:
            listing = self._totals.changes(table, self._data, *grouping, strong=writes is None)
        else:
            listing = self._totals.counts(table, *grouping)
        groups = sorted(self._engine.fetch(listing), key=str)
        if day.holds_instants:
            return self._days_of_instants(groups, known or {})
        found: dict[datetime, Partition] = {}
        for value, _, _, *figures in groups:
            moment, part = day.moment_of(value), Totals.fetched(*figures).part(str(value), self._data)
            if known and moment.date() in known:
                part = _part(value, known[moment.date()])
            elif writes is not None:
                part = replace(part, digest=digest_of(writes.get(moment)))
            other = found.get(moment, Partition((), ()))
            assert isinstance(other.slice, tuple)
            found[moment] = Partition((*other.slice, plain(value)), (*other.parts, part))
        return found

    def _days_of_instants(self, groups: Sequence[Row], known: Mapping[date, Content]) -> dict[datetime, Partition]:
        """`known` is by UTC day, so a day of another zone may lie in two of them."""
        by_day = defaultdict(list)
        for _, earliest, latest, *figures in groups:
            by_day[self._day.moment_of(earliest).date()].append((earliest, latest, Totals.fetched(*figures)))
        found = {}
        for day, its in by_day.items():
            firsts, lasts, totals = zip(*its, strict=True)
            part = sum(totals, Totals()).part(str(day), self._data)
            stored_in = sorted({first.date() for first in firsts})
            if all(each in known for each in stored_in):
                stamps = "".join(known[each].stamp or "" for each in stored_in)
                part = _part(day, Content(stamps, sum(known[each].size for each in stored_in)))
            first, last = self._day.moment_of(min(firsts)), self._day.moment_of(max(lasts))
            found[first] = Partition(self._day.stored_span(day, day), (part,), last)
        return found

    def _copies(self, days: Sequence[date]) -> dict[datetime, Partition]:
        """The instants of those days on which each instant is a dump of its own."""
        column = self._day
        key = [each for each in self._data if name_key(self._reading.renamed(each.name)) in self._reading.keys]
        copied = self._engine.fetch(_days_of_copies(column, days, key)) if key else []
        if not copied:
            return {}
        wanted = column.among([column.stored_span(day, day) for (day,) in copied])
        listing = self._engine.fetch(self._totals.changes(self.table, self._data, column.value, where=wanted))
        found = {}
        for instant, _, _, *figures in sorted(listing):
            moment = column.moment_of(instant)
            part = Totals.fetched(*figures).part(str(moment.date()), self._data)
            found[moment] = Partition(Span(instant, instant), (part,))
        return found


def _days_of_copies(day: DayColumn, among: Sequence[date], key: Sequence[Column]) -> Sql:
    """The days on which most instants have over half of the day's keys, and keys mostly recur.

    The pieces of one load share no keys, so at most one of them has over half. In doubt a day stays whole: a piece
    taken for a copy would end every other key's version, whereas copies taken for pieces are refused if they differ.
    """
    spans = [(day.stored_span(each, each), literal(each)) for each in among]
    sightings = sql(
        "select distinct :day as dt, :value as instant, :key from :table where :wanted",
        day=day.choice(spans) if day.is_shifted else day.day,
        value=day.value,
        key=numbered([name(column.name) for column in key]),
        table=day.table,
        wanted=day.among([span for span, _ in spans]),
    )
    turns = sql(
        "select dt, instant, row_number() over (partition by dt, :key order by instant) as turn from :sightings",
        key=cells(len(key)),
        sightings=cte("sightings", sightings),
    )
    instants = sql(
        "select dt, count(*) as held, sum(case when turn = 1 then 1 else 0 end) as fresh from :t group by dt, instant",
        t=cte("turns", turns),
    )
    days = sql(
        "select dt, held, fresh, sum(fresh) over (partition by dt) as total from :i", i=cte("instants", instants)
    )
    return sql(
        """select dt from :days group by dt
           having 2 * sum(case when 2 * held > total then 1 else 0 end) > count(*)
              and 2 * sum(held - fresh) >= sum(held) - max(held)""",
        days=cte("day_totals", days),
    )


def _part(day: object, content: Content) -> Part:
    return Part(str(day), content.stamp or "", content.size)
