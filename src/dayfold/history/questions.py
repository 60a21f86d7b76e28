"""What a history is asked: how the table was, what changed between two days, and what became of one key."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from dayfold.engines import Engine
from dayfold.history.layout import Layout
from dayfold.history.stored import History
from dayfold.model.errors import UsageError
from dayfold.model.types import TEXT, Kind
from dayfold.sql import Sql, all_of, as_, convert, literal, own, phrase, sql, union_all

if TYPE_CHECKING:
    import pyarrow as pa


def asof(engine: Engine, history: History, moment: datetime) -> pa.Table:
    layout = history.layout
    query = sql(
        "select :cells from :rows as s where :stands order by :key",
        cells=_shown(layout),
        rows=layout.live_rows(history.table),
        stands=_stands_at(moment),
        key=layout.key_cells(),
    )
    return engine.arrow(query).rename_columns(_names(layout))


def diff(engine: Engine, history: History, first: datetime, second: datetime) -> pa.Table:
    """A row for each key that differs: its values on the second day or, if it is gone by then, on the first."""
    layout = history.layout
    sides = union_all(
        sql(
            "select :cells, :side as side from :rows as s where :stands and not :stays",
            cells=layout.cells(),
            side=side,
            rows=layout.live_rows(history.table),
            stands=_stands_at(moment),
            stays=_stands_at(other),
        )
        for side, moment, other in ((1, first, second), (2, second, first))
    )
    others = [index for index in layout.data if index not in layout.key]
    before = "lag(:cell) over (partition by :key order by side)"
    paired = sql(
        "select :cells, :olds, side, count(*) over (partition by :key) as sides from :sides as s",
        cells=layout.cells(),
        olds=[as_(sql(before, cell=own(f"c{n}"), key=layout.key_cells()), own(f"old{n}")) for n in others],
        key=layout.key_cells(),
        sides=sides,
    )
    query = sql(
        """select case when sides = 2 then 'changed' when side = 1 then 'removed' else 'added' end as verdict, :cells,
                  case when sides = 2 then :names end as column_names, case when sides = 2 then :olds end as old_values
           from :paired as p where sides = 1 or (side = 2 and not :same) order by :key""",
        cells=_shown(layout),
        names=_where_changed({n: literal(layout.schema[n].name) for n in others}),
        olds=_where_changed({n: _old_value(layout, n) for n in others}),
        paired=paired,
        same=all_of(map(_is_same, others)),
        key=layout.key_cells(),
    )
    names = ["_change", *_names(layout), "_changed_columns", "_old_values"]
    return engine.arrow(query).rename_columns(names)


def trace(engine: Engine, history: History, key: Sequence[object]) -> pa.Table:
    layout, rows = history.layout, _versions_of(history, key)
    since = layout.stored_schema[len(layout.data) + 2].name
    metas = [column.name.lower() for column in layout.stored_schema[len(layout.data) :]]
    found = engine.arrow(layout.published(rows)).sort_by(since)
    return found.rename_columns([*_names(layout), *metas])


def timeline(engine: Engine, history: History, key: Sequence[object]) -> pa.Table:
    """A trace for showing: the same three columns lead for every history, and the values are text."""
    layout = history.layout
    query = sql(
        "select valid_from, valid_to, is_deleted, :texts from :rows as r order by valid_from",
        texts=[as_(convert(own(f"c{n}"), layout.schema[n].type, TEXT), own(f"text{n}")) for n in layout.data],
        rows=_versions_of(history, key),
    )
    return engine.arrow(query).rename_columns(["_since", "_until", "_is_deleted", *_names(layout)])


def _versions_of(history: History, key: Sequence[object]) -> Sql:
    layout = history.layout
    if len(key) != len(layout.key):
        raise UsageError(f"The key of {history.table} is {', '.join(layout.spec.key)}: give one value for each part.")
    return sql(
        "select * from :rows as s where :is_key",
        rows=layout.stored_rows(history.table),
        is_key=all_of(_is_value(layout, index, part) for index, part in zip(layout.key, key, strict=True)),
    )


def _shown(layout: Layout) -> list[Sql]:
    return [own(f"c{index}") for index in layout.data]


def _names(layout: Layout) -> list[str]:
    return [layout.schema[index].name for index in layout.data]


def _stands_at(moment: datetime) -> Sql:
    return sql("valid_from <= :moment and (valid_to is null or valid_to > :moment)", moment=moment)


def _is_same(index: int) -> Sql:
    return phrase("same", own(f"c{index}"), own(f"old{index}"))


def _old_value(layout: Layout, index: int) -> Sql:
    column = layout.schema[index]
    old = convert(own(f"old{index}"), column.type, TEXT)
    return sql(":name || coalesce(:old, 'NULL')", name=f"{column.name}=", old=old)


def _where_changed(texts: dict[int, Sql]) -> Sql:
    """The texts of the columns that changed, with commas between."""
    items = [sql("case when :same then '' else ', ' || :text end", same=_is_same(n), text=t) for n, t in texts.items()]
    return sql("substring(concat('', '', :items), 3)", items=items)


def _is_value(layout: Layout, index: int, part: object) -> Sql:
    """An empty part stands for NULL, which the command line cannot otherwise say."""
    cell, type_, text = own(f"c{index}"), layout.schema[index].type, "" if part is None else str(part)
    if type_.kind is Kind.INTEGER and re.fullmatch(r"-?[0-9]{1,18}", text):
        return sql(":cell = :number", cell=cell, number=int(text))
    spelled = convert(cell, type_, TEXT)
    return sql(":cell = :text" if text else "coalesce(:cell, '') = ''", cell=spelled, text=text)
