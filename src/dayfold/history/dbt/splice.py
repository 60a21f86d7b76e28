"""Putting folded versions in front of dbt's, key by key.

Both sides are rows in one layout, with `scd_id` and `is_deleted`. A key's versions of ours stop where its first row
of dbt's starts. If the two that meet there are the same, dbt's row takes the earlier start and ours is left out.
"""

from dataclasses import dataclass
from datetime import datetime

from dayfold.engines import Engine
from dayfold.history.spec import HardDeletes, HistorySpec, Strategy
from dayfold.history.table import Layout, same
from dayfold.history.versions import with_deletion_rows
from dayfold.model.names import TableName
from dayfold.model.types import TIMESTAMP
from dayfold.sql import Sql, all_of, cte, func, internal, literal, null, sql, union_all


@dataclass(frozen=True)
class Splice:
    layout: Layout
    spec: HistorySpec  # what our side was folded by
    theirs: TableName
    absent_at: datetime | None  # when dbt is first known to have seen the source after the last dump

    def rows(self, engine: Engine, ours: Sql) -> tuple[TableName, TableName]:
        """From our versions without deletion rows: our rows as they are to be, and the joins."""
        firsts = engine.scratch(
            first_rows(self.layout, self.theirs), "first_dbt_rows", "Find each key's first dbt row."
        )
        cut = engine.scratch(self._cut(ours, firsts), "cut_versions", "End the folded versions where dbt's begin.")
        query = """select scd_id as our_id, dbt_id as scd_id, valid_from, dbt_from from :cut as c
                   where is_same = 1 and valid_to = dbt_from"""
        joins = engine.scratch(sql(query, cut=cut), "joins", "Find where a folded version goes on in a row of dbt's.")
        query = "select :cells, valid_from, valid_to, scd_id, false as is_deleted from :cut as c"
        versions = sql(query, cells=self.layout.cells(), cut=cut)
        if self.spec.hard_deletes is HardDeletes.NEW_RECORD:
            versions = with_deletion_rows(self.layout, engine.scratch(versions, "versions", "Keep the cut versions."))
        in_front = self._in_front(cte("versions", versions), firsts, joins)
        return engine.scratch(in_front, "rows_in_front", "Make the rows that stand in front of dbt's."), joins

    def their_rows(self, joins: TableName) -> Sql:
        return sql(
            """select :cells, coalesce(j.valid_from, t.valid_from) as valid_from, t.valid_to, t.scd_id, t.is_deleted
               from :theirs as t left join :joins as j on j.scd_id = t.scd_id""",
            cells=self.layout.cells("t"),
            theirs=self.theirs,
            joins=joins,
        )

    def marks(self, ours: TableName, joins: TableName) -> Sql:
        """Where deletes are recorded, only dbt can tell when a row that we leave open ends, so the row becomes its."""
        stays = literal(True) if self.spec.hard_deletes is HardDeletes.IGNORE else sql("is_deleted")
        return union_all(
            sql(query, none=null(TIMESTAMP), ours=ours, joins=joins, stays=stays)
            for query in (
                "select scd_id, valid_to, :none as dbt_from from :ours as o where valid_to is not null or :stays",
                "select scd_id, :none as valid_to, dbt_from from :joins as j",
            )
        )

    def _cut(self, ours: Sql, firsts: TableName) -> Sql:
        layout = self.layout
        equal = [same(internal(f"c{n}", "o"), internal(f"c{n}", "f")) for n in layout.compared]
        return sql(
            """select :cells, o.valid_from, o.scd_id, f.valid_from as dbt_from, f.scd_id as dbt_id,
                      case when o.valid_to is null and :is_absent then :absent_at
                           when o.valid_to is null or o.valid_to > f.valid_from then f.valid_from
                           else o.valid_to end as valid_to,
                      case when :compares and f.sharing = 1 and f.scd_id is not null and not f.is_deleted and :same
                           then 1 else 0 end as is_same
               from :ours as o left join :firsts as f on :same_key
               where f.valid_from is null or o.valid_from < f.valid_from""",
            cells=layout.cells("o"),
            is_absent=self._is_absent(),
            absent_at=self.absent_at or null(TIMESTAMP),
            # Under the timestamp strategy dbt would take an earlier start for a change.
            compares=literal(self.spec.strategy is Strategy.CHECK),
            same=all_of(equal),
            ours=ours,
            firsts=firsts,
            same_key=layout.same_key("o", "f"),
        )

    def _is_absent(self) -> Sql:
        if self.spec.hard_deletes is HardDeletes.IGNORE or not self.absent_at:
            return literal(False)
        if self.spec.updated_at:
            return sql("f.valid_from is null and o.valid_from < :at", at=self.absent_at)
        return sql("f.valid_from is null or f.valid_from > :at", at=self.absent_at)

    def _in_front(self, versions: Sql, firsts: TableName, joins: TableName) -> Sql:
        return sql(
            """select :cells, v.valid_from, coalesce(v.valid_to, f.valid_from) as valid_to,
                      case when t.scd_id is null then v.scd_id else :other_id end as scd_id, v.is_deleted
               from :versions as v
               left join :firsts as f on :same_key
               left join :joins as j on j.our_id = v.scd_id
               left join :their_ids as t on t.scd_id = v.scd_id
               where j.our_id is null and (f.valid_from is null or v.valid_from < f.valid_from)""",
            cells=self.layout.cells("v"),
            other_id=func("md5", sql("v.scd_id || '|dayfold'")),
            versions=versions,
            firsts=firsts,
            same_key=self.layout.same_key("v", "f"),
            joins=joins,
            their_ids=cte("dbt_ids", sql("select distinct scd_id from :theirs", theirs=self.theirs)),
        )


def first_rows(layout: Layout, theirs: Sql | TableName) -> Sql:
    numbered = sql(
        """select t.*, row_number() over (partition by :key order by valid_from, scd_id) as place,
                  count(*) over (partition by scd_id) as sharing
           from :theirs as t where valid_from is not null""",
        key=layout.key_cells(),
        theirs=theirs,
    )
    return cte("first_dbt_rows", sql("select * from :numbered where place = 1", numbered=cte("numbered", numbered)))
