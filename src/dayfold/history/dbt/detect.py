"""How a table lies that dbt has written to, learnt from the table itself."""

from dataclasses import replace

from dayfold.engines import Engine
from dayfold.history.spec import META_COLUMNS, HardDeletes, HistorySpec
from dayfold.history.table import History, Layout
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName, did_you_mean, name_key
from dayfold.model.types import EXACT, INSTANTS, TIMESTAMP, Column, Kind, Schema, Type, position, widen
from dayfold.sources.derived import computed_columns
from dayfold.sql import convert, name, sql

_END_OF_TIME = 2099  # no version has really ended in such a year: it is a dbt_valid_to_current


def meta_columns(columns: Schema, spec: HistorySpec) -> dict[str, Column]:
    places = {meta: position(columns, spec.meta_names.get(meta, meta)) for meta in META_COLUMNS}
    return {meta: columns[place] for meta, place in places.items() if place is not None}


def lacking_metas(columns: Schema, spec: HistorySpec) -> list[str]:
    found = meta_columns(columns, spec)
    return [spec.meta_names.get(meta, meta) for meta in META_COLUMNS[:-1] if meta not in found]


def layout_of(engine: Engine, table: TableName, columns: Schema, spec: HistorySpec) -> Layout:
    """The table has the meta columns. Its deletion rows and its mark for open rows are as found."""
    metas = meta_columns(columns, spec)
    data = tuple(column for column in columns if column not in metas.values())
    data += computed_columns(engine, [part for part in spec.computed if part in spec.key], table)
    for part in spec.key:
        if position(data, part) is None:
            hint = did_you_mean(part, (column.name for column in data))
            raise DayfoldError(f"{table} has no column {part} to be its key. Nothing was written.{hint}")
    times = metas["dbt_valid_from"].type
    if times.kind not in INSTANTS:
        raise DayfoldError(f"{table} dates its versions with {times}, not with timestamps. Nothing was written.")
    deletes = HardDeletes.INVALIDATE if spec.hard_deletes is HardDeletes.NEW_RECORD else spec.hard_deletes
    found = replace(
        spec,
        hard_deletes=HardDeletes.NEW_RECORD if "dbt_is_deleted" in metas else deletes,
        valid_to_current=spec.valid_to_current or _mark_of_open_rows(engine, table, metas["dbt_valid_to"]),
    )
    return Layout(found, data, engine.dialect, times)


def as_found(engine: Engine, history: History) -> History:
    """A history with the columns that its table has now, since dbt may have added some."""
    columns, layout = engine.describe(history.table) or (), history.layout
    is_as_recorded = {name_key(c.name) for c in columns} == {name_key(c.name) for c in layout.stored_schema}
    if (is_as_recorded and not history.dbt_since) or lacking_metas(columns, layout.spec):
        return history
    return replace(history, layout=layout_of(engine, history.table, columns, layout.spec))


def holding(found: Layout, ours: Layout, table: TableName) -> Layout:
    """The table's layout, changed only where it could not hold our rows."""

    def wide_enough(column: Column) -> Column:
        index = position(ours.schema, column.name)
        if index is None or _holds(found, column.type, ours.schema[index].type):
            return column
        wider = widen(column.type, ours.schema[index].type)
        if wider.kind is not column.type.kind and wider.kind in (Kind.TEXT, Kind.JSON):
            raise DayfoldError(
                f"{column.name} is {column.type} in {table} but {ours.schema[index].type} in the dumps, and dbt "
                f"could not go on with both. Nothing was written. Add --type '{column.name}={column.type}', "
                "or take the types from dbt with --snapshot NAME."
            )
        return Column(column.name, wider)

    known = {name_key(column.name) for column in found.schema}
    added = [column for column in ours.stored_data if name_key(column.name) not in known]
    is_finer = INSTANTS.index(ours.time_type.kind) > 0 and found.time_type.kind is Kind.DATE
    times = ours.time_type if is_finer else found.time_type
    return replace(found, schema=(*map(wide_enough, found.schema), *added), times=times)


def _holds(layout: Layout, theirs: Type, ours: Type) -> bool:
    stored_as = layout.dialect.type_name(theirs)
    if (
        ours.kind is Kind.NULL
        or stored_as == layout.dialect.type_name(ours)
        or ours == layout.dialect.groupable(theirs)
    ):
        return True
    if theirs.kind in EXACT and ours.kind in EXACT:
        # An integer type takes only some of its longest numbers.
        return ours.digits <= theirs.digits - (theirs.kind is Kind.INTEGER) and ours.scale <= theirs.scale
    return theirs.kind is Kind.TEXT and "(" not in stored_as


def _mark_of_open_rows(engine: Engine, table: TableName, valid_to: Column) -> str | None:
    latest = convert(sql("max(:end)", end=name(valid_to.name)), valid_to.type, TIMESTAMP)
    [(found,)] = engine.fetch(sql("select :latest from :table", latest=latest, table=table))
    return engine.dialect.literal(found) if found and found.year >= _END_OF_TIME else None
