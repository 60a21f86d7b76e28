"""One table that holds every dump, with a column that says which one a row belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

from dayfold.engines import Content, Engine
from dayfold.model.days import Span, label
from dayfold.model.names import DAY, TableName, name_key
from dayfold.model.types import Column, Kind, Schema
from dayfold.sources.base import Dump, Part, Reading
from dayfold.sources.piles import cells, numbered
from dayfold.sources.tables.batch import Scan
from dayfold.sources.tables.day_column import DayColumn, Slice, plain, whole_day
from dayfold.sources.tables.recorded import empty_days
from dayfold.sources.tables.source import TableSource, flag_value, stamp
from dayfold.sql import Sql, case, literal, name, sql


@dataclass(frozen=True)
class Partition:
    slice: Slice
    parts: tuple[Part, ...]
    has_many_instants: bool = False


class Partitions(TableSource):
    """A day is one dump, which stands at its earliest instant, unless each of its instants holds a whole copy."""

    def __init__(self, engine: Engine, table: TableName, day_column: str, reading: Reading = Reading()) -> None:
        super().__init__(engine)
        self._table, self._day_column, self._reading = table, day_column, reading
        self._listed: dict[datetime, Partition] = {}
        self.name, self.address = table.name, f"table:{table}"

    def dumps(self, within: Span = Span()) -> list[Dump]:
        found = self._empty_days() | self._days(within, stamped=True)
        if mixed := [day for day in found.values() if day.has_many_instants]:
            found |= self._copies(mixed)
        self._listed |= found
        return [
            Dump(moment, found[moment].parts, f"{self._table}, {self._day.column.name} {label(moment)}")
            for moment in sorted(found)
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

    def scans(self, flags: Mapping[datetime, int]) -> list[Scan]:
        if not flags:
            return []
        return [
            Scan(str(self._table), list(flags), self.rows(list(flags)), self._data, self._seen(sorted(flags.items())))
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

    def _seen(self, flags: Sequence[tuple[datetime, int]]) -> Sql:
        """A row's bit, found by halving the dumps."""
        if len(flags) == 1:
            return flag_value(flags[0][1])
        early, late = flags[: len(flags) // 2], flags[len(flags) // 2 :]
        is_early = self._day.before([self._listed[at].slice for at, _ in early], self._listed[late[0][0]].slice)
        return case([(is_early, self._seen(early))], otherwise=self._seen(late))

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
                found[moment] = Partition(whole_day(moment), (part,), earliest != latest)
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
    instants = sql(
        """select dt, count(*) as held, sum(case when turn = 1 then 1 else 0 end) as fresh
           from (select dt, instant, row_number() over (partition by dt, :key order by instant) as turn
                 from :sightings as s) as t group by dt, instant""",
        key=cells(len(key)),
        sightings=sightings,
    )
    return sql(
        """select dt from (select dt, held, fresh, sum(fresh) over (partition by dt) as total from :instants as i) as d
           group by dt
           having 2 * sum(case when 2 * held > total then 1 else 0 end) > count(*)
              and 2 * sum(held - fresh) >= sum(held) - max(held)""",
        instants=instants,
    )


def _part(day: object, content: Content) -> Part:
    return Part(str(day), content.stamp or "", content.size)
