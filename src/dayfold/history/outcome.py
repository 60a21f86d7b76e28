"""Committing a run, and summing it up."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dayfold.engines import Access, Engine
from dayfold.history.intake import BadDump, Intake
from dayfold.history.plan import parts_of
from dayfold.history.results import FoldResult
from dayfold.history.rewrite import Rewrite
from dayfold.history.stored import KIND, backup, count_versions, settings_of
from dayfold.ledger import Change, Entry, Ledger, Record, Status
from dayfold.model.days import Span, gaps
from dayfold.model.events import Progress
from dayfold.schemas import SchemaChange, Watch
from dayfold.sources import Dump, SourceSpec


@dataclass(frozen=True)
class Outcome:
    """A run that has passed every check."""

    source: SourceSpec
    dumps: Sequence[Dump]  # all that the source has
    intake: Intake
    rewrite: Rewrite
    changes_table: bool
    keeps_backup: bool = False
    entries: Sequence[Entry] = ()
    incomplete: Sequence[datetime] = field(default_factory=list)
    accept: Sequence[Span] = ()

    def commit(self, engine: Engine, ledger: Ledger, record: Record) -> FoldResult:
        rewrite, copy = self.rewrite, None
        spec = rewrite.layout.spec
        watch = Watch.over(engine, str(rewrite.table), self.intake.source, self.dumps, spec.reading)
        review = watch.stopping(spec.on_drift, self.accept).review(engine, record, self.entries)
        publications = []
        if self.changes_table:
            engine.session.listener(Progress(self.intake.node, "writing versions", 0, 1))
            rewrite.layout.check(self.intake.node)
            publications.append(rewrite.publication(engine))
            if self.keeps_backup:
                copy = backup(engine, rewrite.table)
                engine.publish(copy)
        settings = settings_of(self.source, rewrite.layout)
        record = review.commit(ledger, Change(KIND, settings, self.entries, publications))
        return self._result(engine, record, str(copy.target) if copy else None, review.changes)

    def _result(
        self, engine: Engine, record: Record, backup_name: str | None, changes: Sequence[SchemaChange]
    ) -> FoldResult:
        layout, standing = self.rewrite.layout, record.standing
        counts: tuple[int | None, int | None] = (None, None)
        if engine.session.access is not Access.DRY_RUN:
            is_there = self.changes_table or self.rewrite.old
            counts = count_versions(engine, layout, self.rewrite.table) if is_there else (0, 0)
        return FoldResult(
            table=str(self.rewrite.table),
            folded=_days(self.entries, Status.DONE),
            retracted=_days(self.entries, Status.RETRACTED),
            dumps_read=len(self.intake.dumps),
            rows_read=sum(census.keys for census in self.intake.census.values()),
            backup=backup_name,
            dumps=list(standing),
            gaps=gaps(list(standing)),
            held=_held(record, self.dumps),
            incomplete=self.incomplete,
            schema_changes=changes,
            rows_in_dumps=sum(entry.rows for entry in standing.values()),
            versions=counts[0],
            open_versions=counts[1],
            lossless=layout.is_lossless,
            sql=engine.script,
        )


def entries_for(intake: Intake, moments: Collection[datetime]) -> list[Entry]:
    def entry(dump: Dump) -> Entry:
        if bad := intake.bad.get(dump.moment):
            detail = {"remedy": bad.remedy}
            return Entry(dump.moment, Status.HELD, dump.fingerprint, size=dump.size, reason=bad.reason, detail=detail)
        rows = census.keys if (census := intake.census.get(dump.moment)) else 0
        columns, parts = intake.schemas[dump.moment], {"parts": parts_of(dump)}
        return Entry(dump.moment, Status.DONE, dump.fingerprint, rows, dump.size, columns=columns, detail=parts)

    return [entry(intake.dumps[moment]) for moment in sorted(moments)]


def _days(entries: Sequence[Entry], status: Status) -> list[datetime]:
    return [entry.day for entry in entries if entry.status is status]


def _held(record: Record, dumps: Sequence[Dump]) -> list[BadDump]:
    """A held dump that was deleted, or put back as it was folded, is held no longer."""
    return [
        BadDump(dump.moment, dump.place, entry.reason, entry.detail["remedy"])
        for dump in dumps
        if (entry := record.latest.get(dump.moment))
        and entry.status is Status.HELD
        and entry.fingerprint == dump.fingerprint
    ]
