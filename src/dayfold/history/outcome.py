"""Committing a run, and summing it up."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dayfold.engines import Access, Engine, Publication
from dayfold.history.intake import BadDump, Intake
from dayfold.history.marks import with_marks
from dayfold.history.results import FoldResult
from dayfold.history.rewrite import Rewrite
from dayfold.history.seam import Seam, Stage
from dayfold.history.source import is_live, notes_on
from dayfold.history.table import KIND, backup, count_versions, settings_of
from dayfold.ledger import Change, Entry, Ledger, Record, Status
from dayfold.model.days import Span, gaps
from dayfold.model.events import Progress
from dayfold.model.names import TableName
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
    seam: Seam | None = None  # with it, `rewrite` is of the folded history beside the table

    def commit(self, engine: Engine, ledger: Ledger, record: Record) -> FoldResult:
        layout, seam, copy = self.rewrite.layout, self.seam, None
        watch = Watch.over(engine, str(self._table), self.intake.source, self.dumps, layout.spec.reading)
        review = watch.stopping(layout.spec.on_drift, self.accept).review(engine, record, self.entries)
        publications = self._publications(engine)
        if publications and (self.keeps_backup or (seam and seam.stage is not Stage.SPLICED)):
            copy = backup(engine, self._table)
            engine.publish(copy)
        since = seam.since if seam and (publications or seam.is_recorded) else None
        settings = settings_of(self.source, layout, since)
        record = review.commit(ledger, Change(KIND, settings, self.entries, publications))
        return self._result(engine, record, str(copy.target) if copy else None, review.changes)

    @property
    def _table(self) -> TableName:
        return self.seam.table if self.seam else self.rewrite.table

    def _publications(self, engine: Engine) -> list[Publication]:
        rewrite, layout, seam = self.rewrite, self.rewrite.layout, self.seam
        if not (self.changes_table or (seam and seam.stage is Stage.RESTORED)):
            return []
        engine.session.listener(Progress(self.intake.node, "writing versions", 0, 1))
        layout.check(self.intake.node)
        if seam:
            rows = layout.published(rewrite.rows(engine) if self.changes_table else layout.stored_rows(rewrite.table))
            return seam.publications(engine, layout, engine.scratch(rows), max(rewrite.timeline, default=seam.since))
        publication = rewrite.publication(engine)
        return with_marks(engine, layout, publication) if layout.spec.updated_at else [publication]

    def _result(
        self, engine: Engine, record: Record, backup_name: str | None, changes: Sequence[SchemaChange]
    ) -> FoldResult:
        layout, standing = self.rewrite.layout, record.standing
        counts: tuple[int | None, int | None] = (None, None)
        if engine.session.access is not Access.DRY_RUN:
            is_there = self.changes_table or self.rewrite.old or self.seam
            counts = (
                count_versions(engine, self.seam.found if self.seam else layout, self._table) if is_there else (0, 0)
            )
        return FoldResult(
            table=str(self._table),
            folded=_days(self.entries, Status.DONE),
            retracted=_days(self.entries, Status.RETRACTED),
            dumps_read=len(self.intake.dumps),
            rows_read=sum(census.keys for census in self.intake.census.values()),
            backup=backup_name,
            dumps=list(standing),
            gaps=gaps([day for day, entry in standing.items() if not entry.detail.get("live")]),
            held=_held(record, self.dumps),
            incomplete=self.incomplete,
            schema_changes=changes,
            rows_in_dumps=sum(entry.rows for entry in standing.values()),
            versions=counts[0],
            open_versions=counts[1],
            lossless=layout.is_lossless and not layout.spec.select,
            sql=engine.script,
            live=is_live(self.intake.source),
            dbt_since=self.seam.since if self.seam else None,
            notes=notes_on(self.intake.source),
        )


def entries_for(intake: Intake, moments: Collection[datetime]) -> list[Entry]:
    def entry(dump: Dump) -> Entry:
        if bad := intake.bad.get(dump.moment):
            detail = {"remedy": bad.remedy, "parts": dump.stamps}
            return Entry(dump.moment, Status.HELD, dump.fingerprint, size=dump.size, reason=bad.reason, detail=detail)
        rows = census.keys if (census := intake.census.get(dump.moment)) else 0
        columns, parts = intake.schemas[dump.moment], {"parts": dump.stamps}
        facts = {**parts, "live": True} if is_live(intake.source) else parts
        return Entry(dump.moment, Status.DONE, dump.fingerprint, rows, dump.size, columns=columns, detail=facts)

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
