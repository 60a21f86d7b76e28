"""Finding out whether, and since when, dbt has written to a table."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from dayfold.engines import Engine
from dayfold.history.dbt.detect import lacking_metas, layout_of
from dayfold.history.marks import by_marks, marks_of
from dayfold.history.seam import Seam, Stage
from dayfold.history.spec import HistorySpec
from dayfold.history.table import History, Layout
from dayfold.model.days import label, utc_now
from dayfold.model.errors import DayfoldError, UsageError, some_of
from dayfold.model.names import TableName, name_key
from dayfold.model.types import TIMESTAMP, Schema, position
from dayfold.sql import Sql, null, sql

_TICK = timedelta(microseconds=1)
_FAR_OFF = datetime(2099, 1, 1)


def surveyed(engine: Engine, history: History, *, is_strict: bool) -> "Survey | None":
    """None for a table that dbt has not written to. `is_strict` refuses one that was changed in any other way."""
    columns = engine.describe(history.table) or ()
    survey = Survey(engine, history.table, columns, history)
    needed = history.layout.stored_schema
    if history.dbt_since and (lacking := lacking_metas(columns, history.layout.spec)):
        raise DayfoldError(f"{history.table} no longer has {some_of(lacking)}. Nothing was written. Undo that.")
    is_whole = history.dbt_since or all(position(columns, column.name) is not None for column in needed)
    if is_strict and is_whole and survey.edits:
        raise DayfoldError(
            f"{history.table} was changed outside dayfold: it has times that are neither a dump's nor later than all "
            f"of them ({some_of(map(label, survey.edits), 3)}). Nothing was written. "
            "Undo that, or run again with --rebuild, which keeps a backup."
        )
    if is_whole and survey.stage:
        return survey
    if is_strict:
        history.check_columns(engine)
    return None


@dataclass(frozen=True)
class Survey:
    """A table that is there and has dbt's meta columns, with what the ledger says of it."""

    engine: Engine
    table: TableName
    columns: Schema
    history: History | None

    @cached_property
    def stage(self) -> Stage | None:
        """None for a table that is all ours."""
        history = self.history
        if history and history.dbt_since:
            is_restored = self._marked and not self._count(self._ownership(history), is_ours=1)
            return Stage.RESTORED if is_restored else Stage.SPLICED
        if not history:
            return Stage.ADOPTING
        if not history.record.standing:
            return Stage.ADOPTING if self._times else None
        if history.layout.spec.updated_at:
            return self._stage_by_marks(history)
        if not any(moment > self._last for moment in self._strays):
            return Stage.TAKEN_OVER if self._has_new_columns else None
        return Stage.TAKEN_OVER if self._times.intersection(history.record.standing) else Stage.ADOPTING

    @property
    def edits(self) -> list[datetime]:
        """Times in a table of ours that are neither a dump's nor, coming after them all, dbt's."""
        history = self.history
        if not history or history.dbt_since or history.layout.spec.updated_at or self.stage is Stage.ADOPTING:
            return []
        return sorted(moment for moment in self._times - history.record.standing.keys() if not self._is_later(moment))

    def seam(self, spec: HistorySpec, now: datetime | None = None, since: datetime | None = None) -> Seam:
        """`since` is the time of dbt's first write, where the user knows better than the table."""
        assert self.stage
        found = layout_of(self.engine, self.table, self.columns, spec)
        history = None if self.stage is Stage.ADOPTING else self.history
        rows = self._ownership(history, found)
        if since and not spec.updated_at:
            raise UsageError(f"{self.table} itself shows when dbt first wrote to it. Leave out --dbt-since.")
        if not since:
            since = (history and history.dbt_since) or self._since(found, rows, history, now or utc_now())
        if history:
            since = max(since, self._last + _TICK)
        return Seam(self.table, self.columns, found, rows, since, self.stage)

    def _since(self, found: Layout, rows: Sql, history: History | None, now: datetime) -> datetime:
        if history and not history.layout.spec.updated_at:
            return min(self._strays, default=None) or min(self._last_recorded(history), now)
        query = """select min(valid_from), min(case when valid_to > valid_from then valid_to end),
                          max(coalesce(valid_to, valid_from)) from :rows as r where is_ours = 0"""
        [(first, first_end, latest)] = self.engine.fetch(sql(query, rows=rows))
        # By `updated_at`, a row starts before dbt sees it; but dbt was at work by the time that it ended one.
        if history:
            return min(first_end or latest or self._last_recorded(history), now)
        since: datetime | None = first_end if found.spec.updated_at else first
        return since or now

    def _ownership(self, history: History | None, found: Layout | None = None) -> Sql:
        """The rows with `is_ours`, `our_end` and `dbt_from`."""
        layout = found or self._as_recorded
        if history and (history.dbt_since or history.layout.spec.updated_at):
            return by_marks(layout, self.table, marks_of(self.engine, self.table))
        return sql(
            """select s.*, case when valid_to <= :last then valid_to end as our_end, :none as dbt_from,
                      case when valid_from <= :last then 1 else 0 end as is_ours from :rows as s""",
            last=self._last if history else null(TIMESTAMP),
            none=null(TIMESTAMP),
            rows=layout.stored_rows(self.table),
        )

    def _stage_by_marks(self, history: History) -> Stage | None:
        """dbt only adds rows and ends them, so either count tells of it."""
        counts = "select count(*), count(valid_to) from :rows as r"
        marks = marks_of(self.engine, self.table)
        [marked], [stored] = (self.engine.fetch(sql(counts, rows=r)) for r in (marks, self._stored))
        if stored[0] <= marked[0] and stored[1] <= marked[1] and not self._count_unmarked(marked != stored):
            return Stage.TAKEN_OVER if self._has_new_columns else None
        # With some of our rows gone, the table is no longer the one that the ledger describes.
        return Stage.TAKEN_OVER if self._count(self._ownership(history), is_ours=1) * 2 > marked[0] else Stage.ADOPTING

    def _count_unmarked(self, may_be_some: bool) -> int:
        return self._count(self._ownership(self.history), is_ours=0) if may_be_some else 0

    def _count(self, rows: Sql, is_ours: int) -> int:
        query = sql("select count(*) from :rows as r where is_ours = :is_ours", rows=rows, is_ours=is_ours)
        return int(self.engine.fetch(query)[0][0])

    @property
    def _marked(self) -> bool:
        query = "select 1 from :marks as m where dbt_from is null limit 1"
        return bool(self.engine.fetch(sql(query, marks=marks_of(self.engine, self.table))))

    @cached_property
    def _as_recorded(self) -> Layout:
        """Enough of a layout to read the meta columns, whatever became of the others."""
        assert self.history
        layout = self.history.layout
        stored = dict(zip(layout.data, layout.stored_data, strict=True))
        return replace(
            layout, schema=tuple(stored.get(n, layout.schema[n]) for n in layout.key), times=layout.time_type
        )

    @property
    def _stored(self) -> Sql:
        return self._as_recorded.stored_rows(self.table)

    @property
    def _has_new_columns(self) -> bool:
        """dbt adds a snapshot's new columns even where no row changes."""
        assert self.history
        known = {name_key(column.name) for column in self.history.layout.stored_schema}
        return bool(self.history.layout.spec.snapshot) and any(name_key(c.name) not in known for c in self.columns)

    @cached_property
    def _times(self) -> set[datetime]:
        pairs = self.engine.fetch(sql("select distinct valid_from, valid_to from :rows as s", rows=self._stored))
        return {moment for pair in pairs for moment in pair if moment}

    @property
    def _strays(self) -> list[datetime]:
        return [moment for moment in self._times if self._is_later(moment)]

    def _is_later(self, moment: datetime) -> bool:
        return self._last < moment < _FAR_OFF

    @cached_property
    def _last(self) -> datetime:
        return max(self.history.record.standing if self.history else (), default=datetime.min)

    def _last_recorded(self, history: History) -> datetime:
        return history.record.entries[-1].recorded_at or self._last
