"""Judging the dumps that arrive by the checks that the user declared for a history."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial

from dayfold.checks import Judge, Verdict
from dayfold.checks.dumps import Presence, StagedDumps
from dayfold.history.chunks import Chunk, ReducedDumps
from dayfold.history.schema import Baseline
from dayfold.ledger import Entry, Status
from dayfold.model.checks import Checks
from dayfold.model.names import TableName
from dayfold.sql import Sql, as_, name, sql

_AFTER_ALL_VERSIONS = datetime(9000, 1, 1)


def judge_arrivals(checks: Checks, reduced: ReducedDumps, baseline: Baseline) -> dict[datetime, Verdict]:
    """Oldest first, since a dump is compared with those before it that were not held."""
    stored = {day: entry for day, entry in baseline.folded.items() if day not in baseline.removed}
    chunks = {moment: chunk for chunk in reduced.chunks for moment in chunk.bits}
    judges = {chunk.table: Judge(checks, _staged(reduced, chunk)) for chunk in reduced.chunks}
    comparer, verdicts = _Comparer(reduced, baseline, chunks), {}
    for moment in sorted(chunks.keys() & baseline.arrivals):
        entry = Entry(moment, Status.DONE, rows=reduced.stats[moment].keys)
        compare = cache(partial(comparer.compare, moment))
        verdict = verdicts[moment] = judges[chunks[moment].table].verdict(
            entry, stored, is_accepted=baseline.accepts(moment), compare=compare
        )
        if verdict.holds:
            del comparer.chunks[moment]
        else:
            stored[moment] = entry
    return verdicts


def _staged(reduced: ReducedDumps, chunk: Chunk) -> StagedDumps:
    layout = reduced.schema.layout
    cells, schema = layout.cells(), layout.stored_data
    named = [as_(cells[index], name(column.name)) for index, column in zip(layout.data, schema, strict=True)]
    rows = sql("select :named, dump_mask from :rows", named=named, rows=chunk.table)
    engine = reduced.dumps.reader.engine
    return StagedDumps(engine, rows, schema, list(chunk.bits), key=layout.cluster_by, bits=chunk.bits)


@dataclass
class _Comparer:
    reduced: ReducedDumps
    baseline: Baseline
    chunks: dict[datetime, Chunk]  # of the dumps that were read and are not held
    _within: dict[TableName, Presence] = field(default_factory=dict)

    def compare(self, moment: datetime, earlier: datetime) -> tuple[int, int] | None:
        """How many keys both dumps have, and how many of those have changed. One count serves a whole chunk."""
        chunk = self.chunks[moment]
        if self.chunks.get(earlier) is chunk:
            if chunk.table not in self._within:
                self._within[chunk.table] = self._presence(chunk.table)
            return self._within[chunk.table].shared_and_changed(chunk.bits[earlier] | chunk.bits[moment])
        if (before := self._rows_at(earlier)) is None:
            return None
        both = sql(
            "select :cells, 1 as dump_mask from :before as b union all select :cells, 2 as dump_mask from :now as n",
            cells=self.reduced.schema.layout.tracked_cells(),
            before=before,
            now=self._rows_at(moment),
        )
        return self._presence(both).shared_and_changed(1 | 2)

    def _rows_at(self, moment: datetime) -> Sql | None:
        if moment in self.chunks:
            return self.reduced.rows_at(moment, self.baseline)
        # A version that is dated by `updated_at` may start later than the dump that brought it.
        if self.reduced.schema.layout.spec.updated_at and moment == max(self.baseline.folded):
            moment = _AFTER_ALL_VERSIONS
        return replace(self.reduced, by_scan={}).rows_at(moment, self.baseline, roughly=True)

    def _presence(self, rows: Sql | TableName) -> Presence:
        layout = self.reduced.schema.layout
        return Presence.of(self.reduced.dumps.reader.engine, rows, layout.key_cells(), layout.tracked_cells())
