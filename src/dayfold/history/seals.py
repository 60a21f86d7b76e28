"""The checksums of retired days, by which a history is proven without its dumps.

A day's checksum is the sum of its rows' digests. Each version is hashed once: it is added where it starts and taken
away where it ends. A seal records its columns, since the history's may have grown wider when it is checked.
"""

from collections.abc import Collection, Mapping
from datetime import datetime

from dayfold.engines import Engine
from dayfold.history.table import History, same
from dayfold.ledger import Entry
from dayfold.model.names import name_key
from dayfold.model.types import BOOLEAN, TEXT, Column, Kind, Schema, Type
from dayfold.reduce.distinct_rows import numbered
from dayfold.sql import Sql, all_of, checksum, convert, cte, func, internal, null, sql, verbatim

Sums = dict[datetime, tuple[int, int]]  # for each day, its number of rows and its checksum


def sealed_columns(history: History) -> Schema:
    return tuple(history.layout.schema[index] for index in history.layout.data)


def sums_of(engine: Engine, history: History, columns: Schema, days: Collection[datetime]) -> Sums:
    values, fits = _as_sealed(history, columns)
    types = (*(column.type for column in columns), BOOLEAN)
    hashed = engine.dialect.stored(tuple(Column(f"c{n}", type_) for n, type_ in enumerate(types)))
    rows = sql(
        """select :values, valid_from, valid_to from :rows
           where valid_from <= :last and (valid_to is null or valid_to > :first)""",
        values=numbered([*values, fits]),
        rows=history.layout.live_rows(history.table),
        first=min(days),
        last=max(days),
    )
    query = """select 1 as side, valid_from as moment, count(*) as size, :sum as total from :rows group by valid_from
               union all
               select -1 as side, valid_to as moment, count(*) as size, :sum as total from :rows
               where valid_to <= :last group by valid_to"""
    edges = engine.fetch(sql(query, sum=checksum(hashed), rows=cte("sealed_rows", rows), last=max(days)))
    steps = [(moment, False, side * int(size), side * int(total)) for side, moment, size, total in edges]
    size, total, sums = 0, 0, {}
    for moment, is_asked, more_rows, more in sorted([*steps, *((day, True, 0, 0) for day in days)]):
        size, total = size + more_rows, total + more
        if is_asked:
            sums[moment] = size, total
    return sums


def sums_as_sealed(engine: Engine, history: History) -> Sums:
    """The present sums of the sealed days, each in the columns of its seal."""
    by_columns: dict[Schema, list[datetime]] = {}
    for day, seal in history.record.sealed.items():
        by_columns.setdefault(seal.columns, []).append(day)
    return {
        day: its for columns, days in by_columns.items() for day, its in sums_of(engine, history, columns, days).items()
    }


def recorded(seal: Entry) -> tuple[int, int]:
    return seal.rows, int(seal.detail["checksum"])


def broken_seals(engine: Engine, history: History) -> list[datetime]:
    seals: Mapping[datetime, Entry] = history.record.sealed
    return sorted(day for day, sums in sums_as_sealed(engine, history).items() if sums != recorded(seals[day]))


def _as_sealed(history: History, columns: Schema) -> tuple[list[Sql], Sql]:
    """Each sealed column's value in its sealed type, and whether the row holds no more than those values."""
    layout, type_name = history.layout, history.layout.dialect.type_name
    now = {name_key(layout.schema[n].name): (internal(f"c{n}"), layout.schema[n].type) for n in layout.data}
    values, fits = [], []
    for column in columns:
        cell, type_ = now.pop(name_key(column.name), (null(column.type), column.type))
        if column.type.kind is Kind.NULL:
            values.append(null(column.type))
            fits.append(sql(":cell is null", cell=cell))
        elif type_name(type_) == type_name(column.type):
            values.append(cell)
        else:
            values.append(value := _narrowed(cell, type_, column.type, type_name(column.type)))
            is_whole = same(convert(value, column.type, type_), cell)
            # Text may spell a value in several ways, so it need only be such a value.
            fits.append(
                sql("(:cell is null) = (:value is null)", cell=cell, value=value)
                if type_.kind is Kind.TEXT
                else is_whole
            )
    return values, all_of([*fits, *(sql(":cell is null", cell=cell) for cell, _ in now.values())])


def _narrowed(cell: Sql, wide: Type, narrow: Type, type_name: str) -> Sql:
    """NULL where the value does not fit, as in the versions of later days."""
    text = convert(cell, wide, TEXT)
    if narrow.kind is Kind.DATE and wide.kind in (Kind.TIMESTAMP, Kind.TIMESTAMPTZ):
        return convert(cell, wide, narrow)
    return text if narrow.kind is Kind.TEXT else func("try_cast", text, verbatim(type_name))
