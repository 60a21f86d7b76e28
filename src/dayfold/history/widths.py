"""A history's columns follow from its dumps' columns alone, as far as the dumps still there allow."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from decimal import Decimal

from dayfold.engines import Engine
from dayfold.history.spec import HistorySpec
from dayfold.history.table import Layout
from dayfold.model.names import TableName, name_key
from dayfold.model.types import NULL, Column, Kind, Schema, Type, position, widen_schemas
from dayfold.sql import Sql, internal, sql

_CATCH_ALLS = (Kind.TEXT, Kind.JSON)


def columns_for(spec: HistorySpec, dumps: Mapping[datetime, Schema]) -> Schema:
    """The columns that rows are identified and dated by stay, even when the only dump that had them is gone."""
    distinct = dict.fromkeys(schema for _, schema in sorted(dumps.items()))
    essential = tuple(Column(name, NULL) for name in (*spec.key, spec.updated_at, spec.keep_latest_by) if name)
    return widen_schemas([*map(spec.reading.applied, distinct), essential])


def changed_to(old: Layout, new: Layout, kinds: Collection[Kind]) -> dict[str, Type]:
    """The columns with values that went from another kind to one of `kinds`, and their new types."""
    was = {name_key(column.name): column.type.kind for column in old.schema}
    return {
        key: column.type
        for column in new.schema
        if column.type.kind in kinds
        and was.get(key := name_key(column.name)) not in (None, Kind.NULL, column.type.kind)
    }


def leaving_text(old: Layout, new: Layout) -> dict[str, Type]:
    """The text columns that the remaining dumps no longer need as text, with their present types."""
    leaving = changed_to(new, old, _CATCH_ALLS)
    return {key: type_ for key, type_ in leaving.items() if new.schema[new.index(key)].type.kind is not Kind.TEXT}


def having_values(spec: HistorySpec, dumps: Mapping[datetime, Schema], columns: Collection[str]) -> set[datetime]:
    if not columns:
        return set()
    concerned = {
        schema
        for schema in set(dumps.values())
        if any(name_key(c.name) in columns and c.type.kind is not Kind.NULL for c in spec.reading.applied(schema))
    }
    return {moment for moment, schema in dumps.items() if schema in concerned}


def too_long_for_floats(
    engine: Engine, layout: Layout, dumps: Iterable[Schema], relations: Collection[Sql | TableName]
) -> list[str]:
    """The float columns into which exact numbers may not have gone whole."""
    floats = [name_key(column.name) for column in layout.schema if column.type.kind is Kind.FLOAT]
    limits: dict[str, Decimal] = {}
    for schema in map(layout.spec.reading.applied, set(dumps)) if floats else ():
        for key in floats:
            type_ = NULL if (index := position(schema, key)) is None else schema[index].type
            if not type_.fits_float:
                limits[key] = min(limits.get(key, type_.float_limit), type_.float_limit)

    def has_long(key: str, rows: Sql | TableName) -> bool:
        query = "select 1 from :rows as r where abs(:cell) >= :limit limit 1"
        return bool(engine.fetch(sql(query, rows=rows, cell=internal(f"c{layout.index(key)}"), limit=limits[key])))

    return [key for key in limits if any(has_long(key, rows) for rows in relations)]
