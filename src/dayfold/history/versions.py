"""From pieces to versions dated by the dumps, and from versions to rows with dbt's ids."""

from dayfold.history.table import Layout
from dayfold.model.names import TableName
from dayfold.model.types import NUMBERS, TIMESTAMP
from dayfold.sql import Sql, all_of, any_of, convert, func, id_text, internal, sql, union_all


def joined(layout: Layout, pieces: Sql) -> Sql:
    """Join each piece to the one before it where they are the same. A version keeps its first piece's values."""
    order = {"key": layout.key_cells(), "cells": layout.cells()}
    marked = sql(
        """select :cells, valid_from,
                  lag(valid_to) over (partition by :key order by valid_from) as previous_end,
                  last_value(valid_to) over (partition by :key order by valid_from
                                             rows between unbounded preceding and unbounded following) as final_end,
                  :unchanged as unchanged
           from :pieces as p""",
        unchanged=same_as_before(layout, [internal("valid_from")]),
        pieces=pieces,
        **order,
    )
    if layout.records_deletes:
        goes_on = sql("previous_end = valid_from and unchanged")
        until = sql("coalesce(lead(previous_end) over (partition by :key order by valid_from), final_end)", **order)
    else:
        goes_on = sql("unchanged")
        until = sql("lead(valid_from) over (partition by :key order by valid_from)", **order)
    return sql(
        "select :cells, valid_from, :until as valid_to from :marked as m where previous_end is null or not :goes_on",
        until=until,
        marked=marked,
        goes_on=goes_on,
        **order,
    )


def same_as_before(layout: Layout, order: list[Sql]) -> Sql:
    """Whether a piece's tracked values are those of its key's previous piece."""

    def unchanged(cell: Sql) -> Sql:
        before = sql("lag(:cell) over (partition by :key order by :by)", cell=cell, key=layout.key_cells(), by=order)
        return func("same", cell, before)

    return all_of(unchanged(internal(f"c{index}")) for index in layout.compared)


def identified(layout: Layout, versions: Sql) -> Sql:
    """Versions with `scd_id` and `is_deleted`."""
    return sql(
        "select :cells, valid_from, valid_to, :id as scd_id, false as is_deleted from :versions as v",
        cells=layout.cells(),
        id=_id(layout),
        versions=versions,
    )


def with_deletion_rows(layout: Layout, versions: TableName) -> Sql:
    """Identified versions, and a row for each stretch during which a key was gone."""
    deletions = sql(
        """select :cells, valid_to as valid_from, returns_at as valid_to, :id as scd_id, true as is_deleted
           from (select v.*, lead(valid_from) over (partition by :key order by valid_from) as returns_at
                 from :versions as v) as d
           where d.valid_to is not null and (returns_at is null or returns_at > d.valid_to)""",
        cells=layout.cells(),
        key=layout.key_cells(),
        id=func("md5", sql("d.scd_id || '|' || :time", time=_time_text(layout, internal("valid_to", "d")))),
        versions=versions,
    )
    return union_all([sql("select * from :versions", versions=versions), deletions])


def _id(layout: Layout) -> Sql:
    """dbt's formula. Where two keys could give the same text, the lengths of their parts follow it."""
    parts = [id_text(cell, layout.schema[at].type) for cell, at in zip(layout.key_cells(), layout.key, strict=True)]
    text = _barred(
        [*(sql("coalesce(:part, '')", part=part) for part in parts), _time_text(layout, internal("valid_from"))]
    )
    free = [
        part for part, index in zip(parts, layout.key, strict=True) if layout.schema[index].type.kind not in NUMBERS
    ]
    if len(parts) > 1 and free:
        lengths = [sql("coalesce(:n, '')", n=func("dbt_text", sql("length(:part)", part=part))) for part in parts]
        text = sql(
            ":text || case when :ambiguous then '|' || :lengths else '' end",
            text=text,
            ambiguous=any_of(sql(":part = '' or :part like '%|%'", part=part) for part in free),
            lengths=_barred(lengths),
        )
    return func("md5", text)


def _time_text(layout: Layout, time: Sql) -> Sql:
    return id_text(convert(time, TIMESTAMP, layout.time_type), layout.time_type)


def _barred(parts: list[Sql]) -> Sql:
    text, *rest = parts
    for part in rest:
        text = sql(":text || '|' || :part", text=text, part=part)
    return text
