"""The `commit` stage: publishing the versions together with the ledger's entries, and summing the run up."""

from collections.abc import Sequence
from datetime import datetime

from dayfold.engines import Access
from dayfold.history.chunks import ReducedDumps
from dayfold.history.merge import Merge
from dayfold.history.read import layers
from dayfold.history.results import BadDump, FoldResult, NewestHeldError
from dayfold.history.schema import Baseline
from dayfold.history.table import KIND, backup, count_versions, settings_of
from dayfold.history.target import FoldContext
from dayfold.ledger import Change, Entry, Record, Status
from dayfold.model.days import gaps
from dayfold.model.errors import Message, some_of
from dayfold.model.events import Progress
from dayfold.schemas import DriftWatch
from dayfold.sources import DatedSource, Dump
from dayfold.sources.derived import Selected
from dayfold.sources.tables import Live


def entries_for(checked: ReducedDumps, baseline: Baseline) -> list[Entry]:
    """An entry for each dump that arrived. In a rebuild, the dumps that were read again have one too."""
    dumps = checked.dumps

    def entry(dump: Dump) -> Entry:
        if bad := dumps.bad.get(dump.moment):
            detail = {"remedy": Message(bad.remedy).to_json(), "parts": dump.stamps}
            return Entry(dump.moment, Status.HELD, dump.fingerprint, size=dump.size, reason=bad.reason, detail=detail)
        rows = stats.keys if (stats := checked.stats.get(dump.moment)) else 0
        columns, parts = dumps.schemas[dump.moment], {"parts": dump.stamps}
        facts = {**parts, "live": True} if _is_live(dumps.reader.source) else parts
        return Entry(dump.moment, Status.DONE, dump.fingerprint, rows, dump.size, columns=columns, detail=facts)

    return [entry(dumps.listed[moment]) for moment in sorted(baseline.arrivals if baseline.layout else dumps.listed)]


def commit(
    context: FoldContext,
    checked: ReducedDumps,
    merge: Merge,
    entries: Sequence[Entry],
    incomplete: Sequence[datetime] = (),
) -> FoldResult:
    reader, target, layout = context.reader, context.target, merge.layout
    engine, spec = reader.engine, layout.spec
    watch = DriftWatch.over(engine, str(target.table), reader.source, context.dumps, spec.reading)
    review = watch.with_policy(spec.on_drift, context.job.days.accept).review(engine, context.record, entries)
    if merge.has_changes:
        engine.session.listener(Progress(reader.node, "writing versions", 0, 1))
        layout.check(reader.node)
    publications, copy = target.publications(engine, merge), None
    replaces_rows = context.history and (context.job.rebuild or not set(merge.before) <= set(merge.timeline))
    if publications and (replaces_rows or target.is_first_shared_write):
        engine.publish(copy := backup(engine, target.table))
    was_shared = context.history and context.history.dbt_since
    since = target.shared_since if publications or was_shared else None
    settings = settings_of(context.source, layout, since)
    change = Change(KIND, settings, [*context.dropped, *entries], publications, log=review.log_update())
    record = context.ledger.commit(context.record, change)

    counts: tuple[int | None, int | None] = (None, None)
    if engine.session.access is not Access.DRY_RUN:
        is_there = merge.has_changes or merge.old or target.shared_since
        counts = count_versions(engine, target.stored_layout(layout), target.table) if is_there else (0, 0)
    return FoldResult(
        table=str(target.table),
        folded=[entry.day for entry in entries if entry.status is Status.DONE],
        retracted=[entry.day for entry in entries if entry.status is Status.RETRACTED],
        dumps_read=len(checked.dumps.listed),
        rows_read=sum(stats.keys for stats in checked.stats.values()),
        backup=str(copy.target) if copy else None,
        dumps=list(record.standing),
        gaps=gaps([day for day, entry in record.standing.items() if not entry.detail.get("live")]),
        held=_held(record, context.dumps),
        incomplete=incomplete,
        schema_changes=review.changes,
        rows_in_dumps=sum(entry.rows for entry in record.standing.values()),
        versions=counts[0],
        open_versions=counts[1],
        lossless=layout.is_lossless and not spec.select,
        sql=engine.script,
        live=_is_live(reader.source),
        dbt_since=target.shared_since,
        left_to_dbt=context.left_to_dbt,
        ahead_of_dbt=context.ahead_of_dbt,
        notes=_notes_on(reader.source),
    )


def refuse_if_behind(context: FoldContext, result: FoldResult) -> None:
    """A held dump fails a run only while it is the newest."""
    newest = max((dump.moment for dump in context.dumps if dump.moment in context.job.days), default=None)
    is_behind = result.held and result.held[-1].day == newest and newest >= max(result.dumps, default=newest)
    if is_behind and not context.target.shared_since:
        raise NewestHeldError(context.reader.node, result.held[-1], result)


def _held(record: Record, dumps: Sequence[Dump]) -> list[BadDump]:
    """A held dump that was deleted, or put back as it was folded, is held no longer."""
    held = record.held
    return [
        BadDump(dump.moment, dump.place, entry.reason, Message.from_json(entry.detail["remedy"]))
        for dump in dumps
        if (entry := held.get(dump.moment)) and entry.fingerprint == dump.fingerprint and not entry.is_incomplete
    ]


def _is_live(source: DatedSource) -> bool:
    return isinstance(layers(source)[-1], Live)


def _notes_on(source: DatedSource) -> list[str]:
    notes = []
    for selected in (layer for layer in layers(source) if isinstance(layer, Selected)):
        extra, lacking = selected.unmatched
        notes += [] if selected.shape else ["typed by the dumps, as the snapshot's source is not in the database"]
        notes += [f"left out, as the snapshot's source has no such column: {some_of(extra)}"] if extra else []
        notes += [f"read as NULL, as the dumps have no such column: {some_of(lacking)}"] if lacking else []
    return notes
