"""One table that holds every dump, with a column that says which dump a row belongs to."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import TypeVar

from dayfold.engines import Content, Engine
from dayfold.engines.retry import TransientError
from dayfold.ledger import Ledger, Record, Summary
from dayfold.model.days import Span, days_span, label, span_of
from dayfold.model.errors import DayfoldError, EngineError, Option, UsageError
from dayfold.model.names import DAY, TableName, did_you_mean, name_key
from dayfold.model.types import DATE, INSTANTS, NUMBERS, TIMESTAMP, Column, Kind, Schema, position
from dayfold.reduce.distinct_rows import cells, numbered
from dayfold.sources.base import Dump, Part, ReadOptions
from dayfold.sources.tables import TableScan, TableSource, bit_value, stamp
from dayfold.sql import Sql, all_of, any_of, case, convert, cte, literal, name, sql

TICK = timedelta(microseconds=1)

Stored = str | int | date  # a value of a column that holds days, not instants
Slice = Span | tuple[Stored, ...]  # the rows of one dump: a stretch of instants, or the spellings of its day


@dataclass(frozen=True)
class DayColumn:
    table: TableName
    column: Column

    @classmethod
    def find(cls, table: TableName, schema: Schema, wanted: str) -> "DayColumn":
        index = position(schema, wanted)
        if index is None:
            hint = did_you_mean(wanted, (column.name for column in schema))
            raise DayfoldError(Option("day_column"), f": {table} has no column {wanted}. Nothing was written.{hint}")
        found = cls(table, schema[index])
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
    def value(self) -> Sql:
        """As it is fetched: an instant as a plain timestamp in UTC."""
        stored = name(self.column.name)
        return convert(stored, self.column.type, TIMESTAMP) if self.holds_instants else stored

    @property
    def day(self) -> Sql:
        """What the rows of one day have in common."""
        return convert(self.value, TIMESTAMP, DATE) if self.holds_instants else self.value

    def moment_of(self, value: object) -> datetime:
        with suppress(UsageError):
            moment = span_of(_hour_apart(str(plain(value)))).first
            if datetime.min.year < moment.year < datetime.max.year:  # those stand for infinity
                return moment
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

    def near(self, span: Span) -> Sql:
        """At least the days that a span touches. Spellings of days as text have no order to rely on."""
        if self.column.type.kind is Kind.TEXT or self.column.type.kind in NUMBERS:
            return literal(True)
        return self._between(days_span(span.first, span.last))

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


def empty_days(engine: Engine, table: TableName) -> list[date]:
    """Those that were built without rows. A day whose rows were cleared away afterwards is not among them."""
    record = recorded(engine, table, Ledger.record)
    standing = record.standing if record and keeps_days(record) else {}
    return [moment.date() for moment, entry in standing.items() if not entry.rows]


@dataclass(frozen=True)
class Partition:
    slice: Slice
    parts: tuple[Part, ...]
    last: datetime | None = None  # the latest instant of a whole day


class Partitions(TableSource):
    """A day is one dump, which stands at its earliest instant, unless each of its instants holds a whole copy."""

    def __init__(self, engine: Engine, table: TableName, day_column: str, reading: ReadOptions = ReadOptions()) -> None:
        super().__init__(engine)
        self._table, self._day_column, self._reading = table, day_column, reading
        self._listed: dict[datetime, Partition] = {}
        self.name, self.address = table.name, f"table:{table}"

    def dumps(self, within: Span = Span()) -> list[Dump]:
        found = self._empty_days() | self._days(within, stamped=True)
        if mixed := [day for moment, day in found.items() if day.last and day.last != moment]:
            found |= self._copies(mixed)
        self._listed |= found
        return [
            Dump(moment, day.parts, f"{self._table}, {self._day.column.name} {label(moment)}", day.last)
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
        return sql("select * from :table where :wanted", table=self._table, wanted=wanted)

    def scans(self, dump_bits: Mapping[datetime, int]) -> list[TableScan]:
        if not dump_bits:
            return []
        return [
            TableScan(
                str(self._table),
                list(dump_bits),
                self.rows(list(dump_bits)),
                self._data,
                self._dump_bit(sorted(dump_bits.items())),
            )
        ]

    def includes(self, table: TableName) -> bool:
        return str(table).lower() == str(self._table).lower()

    @cached_property
    def _schema(self) -> Schema | None:
        return self._engine.describe(self._table)

    @cached_property
    def _day(self) -> DayColumn:
        return DayColumn.find(self._table, self._schema or (), self._day_column)

    @cached_property
    def _data(self) -> Schema:
        return tuple(column for column in self._schema or () if column != self._day.column)

    def _dump_bit(self, dump_bits: Sequence[tuple[datetime, int]]) -> Sql:
        """A row's bit, found by halving the dumps."""
        if len(dump_bits) == 1:
            return bit_value(dump_bits[0][1])
        early, late = dump_bits[: len(dump_bits) // 2], dump_bits[len(dump_bits) // 2 :]
        is_early = self._day.before([self._listed[at].slice for at, _ in early], self._listed[late[0][0]].slice)
        return case([(is_early, self._dump_bit(early))], otherwise=self._dump_bit(late))

    def _empty_days(self) -> dict[datetime, Partition]:
        """Only the ledger tells that a feed or step has such a day. Its stamp stays when the table gains a column."""
        is_own_day = self._schema is not None and name_key(self._day_column) == DAY
        days = empty_days(self._engine, self._table) if is_own_day else []
        return {self._day.moment_of(day): Partition((day,), (_part(day, Content("empty")),)) for day in days}

    def _days(self, within: Span, *, stamped: bool) -> dict[datetime, Partition]:
        if self._schema is None:
            return {}
        day = self._day
        known = self._engine.partitions(self._table, day.column)
        if known is not None and day.column.type.kind is Kind.DATE:
            return {day.moment_of(value): Partition((value,), (_part(value, known[value]),)) for value in known}
        total = self._total(self._table, self._data) if stamped and known is None else literal(0)
        listing = sql(
            "select :day, :earliest, :latest, count(*), :total from :table where :near group by 1",
            day=day.day,
            earliest=sql("min(:value)", value=day.value) if day.holds_instants else 0,
            latest=sql("max(:value)", value=day.value) if day.holds_instants else 0,
            total=total,
            table=self._table,
            near=day.near(within),
        )
        found: dict[datetime, Partition] = {}
        for value, earliest, latest, rows, checked in sorted(self._engine.fetch(listing), key=str):
            moment = day.moment_of(earliest if day.holds_instants else value)
            part = _part(value, (known or {}).get(moment.date()) or Content(stamp(self._data, rows, checked)))
            if day.holds_instants:
                found[moment] = Partition(whole_day(moment), (part,), day.moment_of(latest))
            else:
                other = found.get(moment, Partition((), ()))
                assert isinstance(other.slice, tuple)
                found[moment] = Partition((*other.slice, plain(value)), (*other.parts, part))
        return found

    def _copies(self, days: Sequence[Partition]) -> dict[datetime, Partition]:
        """The instants of those days on which each instant is a dump of its own."""
        key = [column for column in self._data if name_key(self._reading.renamed(column.name)) in self._reading.keys]
        if not key:
            return {}
        copied = self._engine.fetch(_days_of_copies(self._day, [day.slice for day in days], key))
        if not copied:
            return {}
        listing = sql(
            "select :value, count(*), :total from :table where :wanted group by 1",
            value=self._day.value,
            total=self._total(self._table, self._data),
            table=self._table,
            wanted=self._day.among([whole_day(day) for (day,) in copied]),
        )
        return {
            at: Partition(Span(at, at), (_part(at.date(), Content(stamp(self._data, rows, total))),))
            for at, rows, total in self._engine.fetch(listing)
        }


def _days_of_copies(day: DayColumn, among: Sequence[Slice], key: Sequence[Column]) -> Sql:
    """The days on which most instants have over half of the day's keys, and keys mostly recur.

    The pieces of one load share no keys, so at most one of them has over half. In doubt a day stays whole: a piece
    taken for a copy would end every other key's version, whereas copies taken for pieces are refused if they differ.
    """
    sightings = sql(
        "select distinct :day as dt, :value as instant, :key from :table where :wanted",
        day=day.day,
        value=day.value,
        key=numbered([name(column.name) for column in key]),
        table=day.table,
        wanted=day.among(among),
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
