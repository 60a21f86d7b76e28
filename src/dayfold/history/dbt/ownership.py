"""Which rows of a table are dayfold's, where their times cannot tell. The marks lie beside the ledger.

A mark is a row's id and the end that we gave it; or, for a row of dbt's that we let start earlier, its own start.
"""

import hashlib
from dataclasses import replace

from dayfold.engines import Engine, Publication, ReplaceRows, ReplaceTable
from dayfold.engines.base import OWN_SCHEMA
from dayfold.history.table import Layout
from dayfold.model.names import TableName
from dayfold.model.types import TEXT, TIMESTAMP, Column
from dayfold.sql import Sql, cte, name, null, sql

_COLUMNS = (Column("scd_id", TEXT), Column("valid_to", TIMESTAMP), Column("dbt_from", TIMESTAMP))


def companion(engine: Engine, table: TableName, purpose: str) -> TableName:
    digest = hashlib.sha256(str(table).lower().encode()).hexdigest()[:16]
    return engine.resolve(TableName(f"{purpose}_{digest}", OWN_SCHEMA))


def marks_of(engine: Engine, table: TableName) -> TableName:
    return companion(engine, table, "marks")


def marking(engine: Engine, table: TableName, marks: Sql) -> Publication:
    return Publication(marks_of(engine, table), engine.dialect.stored(_COLUMNS), marks, ReplaceTable())


def with_marks(engine: Engine, layout: Layout, change: Publication) -> list[Publication]:
    """A change to a table that is all ours, and the same change to its marks."""
    rows = (
        change.rows
        if isinstance(change.rows, TableName)
        else engine.scratch(change.rows, "versions", "Make the versions.")
    )
    query = "select scd_id, valid_to, :none as dbt_from from :rows"
    marks = marking(engine, change.target, sql(query, none=null(TIMESTAMP), rows=layout.stored_rows(rows)))
    if isinstance(change.replaces, ReplaceRows):
        ids = sql("select :id as scd_id from :among", id=name(change.replaces.column), among=change.replaces.among)
        among = engine.scratch(ids, "replaced_ids", "List the ids of the marks to replace.")
        marks = replace(marks, replaces=ReplaceRows(marks.schema[0].name, among))
    return [replace(change, rows=rows), marks]


def by_marks(layout: Layout, table: TableName, marks: TableName) -> Sql:
    """The table's rows with `is_ours`, `our_end` and `dbt_from`. dbt can repeat one of our ids in a row of its own."""
    counted = sql(
        "select r.*, count(*) over (partition by scd_id) as sharing from :rows as r", rows=layout.stored_rows(table)
    )
    rows = sql(
        """select :cells, s.valid_from, s.valid_to, s.scd_id, s.is_deleted, m.valid_to as our_end,
                  case when s.sharing = 1 then m.dbt_from end as dbt_from,
                  case when m.scd_id is not null and m.dbt_from is null
                        and (m.valid_to = s.valid_to or (m.valid_to is null and s.sharing = 1))
                       then 1 else 0 end as is_ours
           from :counted as s left join :marks as m on m.scd_id = s.scd_id""",
        cells=layout.cells("s"),
        counted=cte("with_id_counts", counted),
        marks=marks,
    )
    return cte("owned_rows", rows)
