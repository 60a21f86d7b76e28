"""A table that dayfold shares with dbt. From dbt's first write on, its rows and ids stand.

The dumps before that are folded as ever, into a table beside the ledger, and that is spliced in front of dbt's rows.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from dayfold.engines import Engine, Publication, ReplaceRows, ReplaceTable
from dayfold.history.dbt.detect import holding
from dayfold.history.marks import companion, marking
from dayfold.history.splice import Splice, first_rows
from dayfold.history.table import Layout
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName, name_key
from dayfold.model.types import Schema
from dayfold.sql import Sql, all_of, as_, func, internal, name, sql, union_all


class Stage(Enum):
    ADOPTING = auto()  # every row is dbt's
    TAKEN_OVER = auto()  # dbt has written to a table that was all ours
    SPLICED = auto()
    RESTORED = auto()  # it was spliced, and our rows are gone, as when the backup is put back


@dataclass(frozen=True)
class Seam:
    table: TableName
    columns: Schema  # as the engine describes them
    found: Layout
    rows: Sql  # in `found`, with `is_ours`, `our_end` and `dbt_from`
    since: datetime
    stage: Stage

    @property
    def is_recorded(self) -> bool:
        return self.stage in (Stage.SPLICED, Stage.RESTORED)

    def folded(self, engine: Engine, layout: Layout) -> TableName:
        """The history of the dumps alone, in the layout that the ledger has for it."""
        if self.stage is not Stage.TAKEN_OVER:
            return companion(engine, self.table, "folded")
        query = "select :cells, valid_from, our_end as valid_to, scd_id, is_deleted from :rows as r where is_ours = 1"
        return engine.scratch(layout.published(sql(query, cells=layout.cells_from(self.found), rows=self.rows)))

    def publications(self, engine: Engine, ours: Layout, folded: TableName, last: datetime) -> list[Publication]:
        """`folded` is the new history of the dumps, of which `last` is the newest."""
        if ours.has_deletion_rows and not self.found.has_deletion_rows:
            raise DayfoldError(f"{self.table} has no column dbt_is_deleted for new_record. Nothing was written.")
        whole = holding(self.found, ours, self.table)
        theirs = engine.scratch(_relaid(whole, self.found, self.theirs()))
        absent_at = _first_time_after(engine, theirs, last) if ours.spec.updated_at else self.since
        splice = Splice(whole, ours.spec, theirs, absent_at)
        in_front, joins = splice.rows(engine, _relaid(whole, ours, ours.live_rows(folded)))
        return [
            self._change(engine, whole, in_front, splice.their_rows(joins), joins),
            marking(engine, self.table, splice.marks(in_front, joins)),
            Publication(companion(engine, self.table, "folded"), ours.stored_schema, folded, ReplaceTable()),
        ]

    def theirs(self) -> Sql:
        """dbt's rows as it wrote them. Having left a row of ours open, it has vouched for it from then on."""
        columns: dict[str, Sql | list[Sql]] = {"cells": self.found.cells("r"), "rows": self.rows}
        written = sql(
            """select :cells, coalesce(r.dbt_from, r.valid_from) as valid_from, r.valid_to, r.scd_id, r.is_deleted
               from :rows as r where r.is_ours = 0""",
            **columns,
        )
        if self.stage is not Stage.TAKEN_OVER:
            return written
        left_open = "r.is_ours = 1 and r.our_end is null and not r.is_deleted"
        query = f"""select :cells, :since as valid_from, r.valid_to, r.scd_id, r.is_deleted from :rows as r
                    where {left_open} and (r.valid_to is null or r.valid_to > :since)"""
        if self.found.spec.updated_at:
            query = f"""select :cells, r.valid_from, r.valid_to, r.scd_id, r.is_deleted from :rows as r
                        left join :written as w on :same_key and w.valid_from = r.valid_to and not w.is_deleted
                        where {left_open} and w.valid_from is null"""
        same_key = self.found.same_key("r", "w")
        return union_all([written, sql(query, since=self.since, written=written, same_key=same_key, **columns)])

    def missing(self, ours: Layout, folded: TableName) -> Sql:
        """The keys of folded versions that belong in front of dbt's rows, and that the table does not have."""
        whole = holding(self.found, ours, self.table)
        tracked = [func("same", internal(f"c{n}", "o"), internal(f"c{n}", "s")) for n in whole.compared]
        return sql(
            """select :key from :ours as o
               left join :firsts as f on :has_key
               left join :stored as s on :is_key and s.valid_from = o.valid_from
               where (f.valid_from is null or o.valid_from < f.valid_from) and (s.valid_from is null or not :same)""",
            key=whole.key_cells("o"),
            ours=_relaid(whole, ours, ours.live_rows(folded)),
            firsts=first_rows(whole, _relaid(whole, self.found, self.theirs())),
            has_key=whole.same_key("o", "f"),
            stored=_relaid(whole, self.found, self.found.live_rows(self.table)),
            is_key=whole.same_key("o", "s"),
            same=all_of(tracked),
        )

    def _change(self, engine: Engine, whole: Layout, ours: TableName, theirs: Sql, joins: TableName) -> Publication:
        """Unless its columns must change, the table stays, and so does each row of dbt's that is not joined."""
        in_front = sql("select * from :ours as o", ours=ours)
        laid = {name_key(column.name): column for column in whole.stored_schema}
        schema = (*(laid.pop(name_key(column.name)) for column in self.columns), *laid.values())

        def content(rows: Sql) -> TableName:
            published = whole.published(union_all([in_front, rows]))
            return engine.scratch(
                sql("select :names from :p as dayfold_rows", names=[name(c.name) for c in schema], p=published)
            )

        if not whole.is_stored_like(self.found):
            return Publication(self.table, schema, content(theirs), ReplaceTable(), cluster_by=whole.cluster_by)
        id_name = whole.meta_name("dbt_scd_id")
        ids = [
            sql("select scd_id from :rows as r where is_ours = 1 or dbt_from is not null", rows=self.rows),
            *(sql("select scd_id from :rows as r", rows=rows) for rows in (ours, joins)),
        ]
        query = "select distinct :id from :ids as i"
        among = engine.scratch(sql(query, id=as_(internal("scd_id"), name(id_name)), ids=union_all(ids)))
        query = "select t.* from :theirs as t join :among as a on t.scd_id = :id"
        touched = sql(query, theirs=theirs, among=among, id=name(id_name, "a"))
        return Publication(self.table, self.columns, content(touched), ReplaceRows(id_name, among))


def _relaid(new: Layout, old: Layout, rows: Sql) -> Sql:
    query = "select :cells, valid_from, valid_to, scd_id, is_deleted from :rows as r"
    return sql(query, cells=new.cells_from(old, "r"), rows=rows)


def _first_time_after(engine: Engine, rows: TableName, moment: datetime) -> datetime | None:
    query = """select min(case when valid_from > :moment then valid_from when valid_to > :moment then valid_to end)
               from :rows as r"""
    found: datetime | None = engine.fetch(sql(query, moment=moment, rows=rows))[0][0] if engine.fills_scratch else None
    return found
