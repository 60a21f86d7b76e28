"""The three ways by which days' rows reach a table. Each gives the ledger a change to commit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Protocol

from dayfold.engines import Engine, Publication, Transactional
from dayfold.feeds.table import RawTable, UnfitError
from dayfold.model.days import utc_now
from dayfold.model.names import TableName, name_key
from dayfold.model.types import Column, Schema, widen_schemas
from dayfold.readers.rows import Rows
from dayfold.reduce.distinct_rows import numbered
from dayfold.sources.remote_files import DirectFile, surely_fits
from dayfold.sql import Sql, any_of, convert, internal, literal, name, null, sql, union_all

Counts = Mapping[datetime, int]


@dataclass(frozen=True)
class Staged:
    """Rows that wait in the engine's scratch tables."""

    publication: Publication
    counts: Counts


class Incoming(Protocol):
    """The rows of some days, wherever they are now."""

    @property
    def schemas(self) -> Mapping[datetime, Schema]: ...

    def bound_for(self, table: RawTable, days: Sequence[datetime]) -> Staged | Callable[[], Counts]:
        """The rows staged, or a function that replaces those days within a transaction."""


def dates(days: Sequence[datetime]) -> list[date]:
    return [day.date() for day in days]


@dataclass(frozen=True)
class FromWorkbench:
    rows: Rows

    @property
    def schemas(self) -> Mapping[datetime, Schema]:
        return self.rows.schemas

    def bound_for(self, table: RawTable, days: Sequence[datetime]) -> Staged | Callable[[], Counts]:
        rows = self.rows.query(table.schema, days, utc_now())
        if isinstance(engine := table.engine, Transactional):
            return lambda: _of_each(days, engine.replace_days(table.replacing(dates(days), rows)))
        bench = engine.local
        scratch = bench.scratch(rows)
        try:
            counts = _counted(bench, table, scratch)
            taken = engine.upload(scratch, tuple(Column(f"c{n}", column.type) for n, column in enumerate(table.schema)))
        finally:
            bench.drop(scratch)
        return Staged(table.replacing(dates(days), taken), _of_each(days, counts))


@dataclass(frozen=True)
class FromStore:
    """Files that the engine has read from the object store."""

    files: Mapping[datetime, Sequence[DirectFile]]

    @property
    def schemas(self) -> Mapping[datetime, Schema]:
        def joined(schemas: list[Schema]) -> Schema:
            return schemas[0] if len(set(schemas)) == 1 else widen_schemas(schemas)

        return {day: joined([file.schema for file in files]) for day, files in self.files.items()}

    def bound_for(self, table: RawTable, days: Sequence[datetime]) -> Staged:
        engine, now = table.engine, utc_now()
        rows = union_all(_select(file, table.schema, day, now) for day in days for file in self.files[day])
        counts = _counted(engine, table, rows) if engine.fills_scratch else {}
        return Staged(table.replacing(dates(days), rows), _of_each(days, counts))


def _counted(engine: Engine, table: RawTable, rows: Sql | TableName) -> dict[date, int]:
    counting = sql("select :day, count(*) from :rows as r group by 1", day=internal(f"c{table.day_index}"), rows=rows)
    return {day: int(count) for day, count in engine.fetch(counting)}


def _of_each(days: Sequence[datetime], counts: Mapping[date, int]) -> Counts:
    return {day: counts.get(day.date(), 0) for day in days}


def _select(file: DirectFile, schema: Schema, day: datetime, now: datetime) -> Sql:
    constants = {"_day": literal(day.date()), "_file": literal(file.name), "_loaded_at": literal(now)}

    def value(column: Column) -> Sql:
        if stored := file.stored.get(key := name_key(column.name)):
            if stored.type.kind is not column.type.kind and not surely_fits(stored.type, column.type):
                raise UnfitError(f"the values of {column.name} must be looked at before they are cast.")
            return convert(name(stored.name), stored.type, column.type)
        return constants.get(key, null(column.type))

    # The workbench passes over a line of text that has no values.
    filled = any_of(sql(":cell is not null", cell=name(column.name)) for column in file.texts)
    template = "select :values from :file as dayfold_file" + (" where :filled" if file.texts else "")
    return sql(template, values=numbered([value(column) for column in schema]), file=file.table, filled=filled)
