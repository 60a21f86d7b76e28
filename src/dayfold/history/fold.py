"""Folding a source's new and changed dumps into a history."""

import re
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from dayfold.engines import Engine
from dayfold.history.adoption import check_fits
from dayfold.history.claim import Claim, claim
from dayfold.history.dbt.options import table_of
from dayfold.history.intake import Intake
from dayfold.history.job import FoldJob
from dayfold.history.keys import check_dump_options, check_named_columns, missing_key_error
from dayfold.history.outcome import Outcome, entries_for
from dayfold.history.plan import plan
from dayfold.history.results import BadDumpsError, FoldResult, NewestHeldError
from dayfold.history.seam import Seam, Stage
from dayfold.history.settle import Settlement
from dayfold.history.source import source_of
from dayfold.history.spec import HistorySpec
from dayfold.history.table import History
from dayfold.ledger import Entry, Ledger, Record, Status
from dayfold.model.days import Span, label
from dayfold.model.errors import DayfoldError, NotYetError
from dayfold.model.names import TableName
from dayfold.sources import Dump, open_source

__all__ = ["FoldJob", "fold"]


def fold(engine: Engine, job: FoldJob) -> FoldResult:
    source = open_source(job.source, engine)
    named = job.into or TableName(re.sub(r"\W+", "_", source.name).strip("_").lower() + "_history")
    table = table_of(engine, job.snapshot) if job.snapshot and not job.into else engine.resolve(named)
    if not job.is_own_select and source.includes(table):
        raise DayfoldError(f"{table} is part of the source. Nothing was written. Name another table with --into.")
    ledger = Ledger(engine)
    with ledger.writing(ledger.node_of(table)) as record:
        job = replace(job, source=replace(job.source, address=source.address))
        result, dumps = _fold_claimed(engine, job, table, ledger, record)
    newest = max((dump.moment for dump in dumps if dump.moment in job.wanted.span), default=None)
    is_behind = result.held and result.held[-1].day == newest and newest >= max(result.dumps, default=newest)
    if is_behind and not result.dbt_since:
        raise NewestHeldError(table.name, result.held[-1], result)
    return result


def _fold_claimed(
    engine: Engine, job: FoldJob, table: TableName, ledger: Ledger, record: Record
) -> tuple[FoldResult, list[Dump]]:
    """Fold the dumps that are not dbt's to speak for. They are returned too."""
    claimed = claim(engine, job, table, record)
    spec = claimed.spec
    if job.is_own_select:
        source = source_of(engine, job.source, replace(spec, select=None), job.dbt_clock)
    else:
        source = source_of(engine, claimed.source, spec, job.dbt_clock)
    listed = source.dumps(job.wanted.reach)
    _check_arrived(job, table, listed, record.standing if claimed.history else ())
    if not spec.key:
        raise missing_key_error(engine, source, spec, listed)

    seam = claimed.survey.seam(spec, job.dbt_clock, job.dbt_since) if claimed.survey else None
    left = [dump.moment for dump in listed if seam and dump.moment >= seam.since]
    ahead = [d.moment for d in listed if job.dbt_clock and d.moment > job.dbt_clock and d.moment not in left]
    waiting = {*left, *ahead}.difference(record.standing if claimed.history else ())
    dumps = [dump for dump in listed if dump.moment not in waiting]
    intake = Intake(engine, source, spec, table.name, record.standing)
    outcome = _prepare(job, table, record, claimed, intake, dumps, seam)
    return replace(outcome.commit(engine, ledger, record), left_to_dbt=left, ahead_of_dbt=ahead), dumps


def _prepare(
    job: FoldJob, table: TableName, record: Record, claimed: Claim, intake: Intake, dumps: list[Dump], seam: Seam | None
) -> Outcome:
    engine, history, spec = intake.engine, claimed.history, claimed.spec
    lost = [] if history else [Entry(day, Status.DROPPED, reason="the table was gone") for day in record.standing]
    record = record.with_entries(lost)
    known = History.of(engine, table, record) if record.kind else None
    is_as_before = known and (known.source, known.layout.spec) == (claimed.source, spec)
    todo = plan(dumps, record, replace(job.wanted, retry_held=not is_as_before), intake.source.digest)
    remembered = history.layout.spec if history else HistorySpec()
    check_dump_options(intake, remembered)
    intake.read(todo.arrivals)
    check_named_columns(intake, remembered, {entry.columns for entry in record.standing.values()})

    old = replace(history.layout, spec=spec) if history and not job.rebuild else None
    arrivals = [dump.moment for dump in todo.arrivals]
    any_size = set(filter(job.wanted.accepts, arrivals))
    folded = seam.folded(engine, old) if seam and old and (arrivals or seam.is_recorded) else table
    # Listing a table can mean reading it, so days outside a range are listed only if a repair needs them.
    listed = (lambda: dumps) if job.wanted.reach == Span() else intake.source.dumps
    settlement = Settlement(intake, folded, old, record.standing, listed, any_size=any_size)
    rewrite = settlement.rewrite()
    was_held = {day for day, entry in record.latest.items() if entry.status is Status.HELD}
    if not job.skip_bad and intake.bad.keys() & set(arrivals) - (was_held - any_size):
        raise BadDumpsError(table.name, [intake.bad[moment] for moment in arrivals if moment in intake.bad])
    if seam and seam.stage is Stage.ADOPTING and not job.snapshot:
        check_fits(engine, seam, rewrite.layout)

    rebuilds = job.rebuild and history is not None
    entries = [*lost, *entries_for(intake, intake.dumps if rebuilds else arrivals)]
    changes = bool(settlement.touched) or (rebuilds and bool(rewrite.chunks))
    facts = (changes, rebuilds, entries, todo.incomplete, job.wanted.accept, seam)
    return Outcome(claimed.source, dumps, intake, rewrite, *facts)


def _check_arrived(job: FoldJob, table: TableName, dumps: list[Dump], folded: Collection[datetime]) -> None:
    """Folding nothing would look like success."""
    listed = [dump.moment for dump in dumps]
    if not listed and not folded and job.wanted.span == Span():
        raise DayfoldError(f"{table.name}: there are no dated dumps in {job.source.address}. Nothing was written.")
    for span in (job.wanted.span, *job.wanted.accept):
        if not any(moment in span for moment in (*listed, *folded)):
            first, last = label(span.first), span.last.date()
            days = f"from {first}" if span.last == Span().last else f"up to {last}"
            days = days if span.first == Span().first or span.last == Span().last else f"from {first} {days}"
            raise NotYetError(f"{table.name}: {job.source.address} has no dump {days}. Nothing was written.")
