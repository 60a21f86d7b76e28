"""Folding a source's new and changed dumps into a history."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dayfold.engines import Engine
from dayfold.history.intake import Intake
from dayfold.history.keys import check_named_columns, missing_key_error
from dayfold.history.outcome import Outcome, entries_for
from dayfold.history.plan import Wanted, plan
from dayfold.history.results import BadDumpsError, FoldResult, NewestHeldError
from dayfold.history.settle import Settlement
from dayfold.history.spec import HistorySpec
from dayfold.history.stored import KIND, History
from dayfold.ledger import Entry, Ledger, Record, Status
from dayfold.model.days import Span, label
from dayfold.model.errors import DayfoldError, NotYetError
from dayfold.model.names import TableName
from dayfold.sources import Dump, SourceSpec, open_source


@dataclass(frozen=True)
class FoldJob:
    source: SourceSpec
    options: Mapping[str, Any] | HistorySpec  # some fields of a spec, to amend the remembered one, or a whole spec
    into: TableName | None = None
    wanted: Wanted = field(default_factory=Wanted)
    skip_bad: bool = False
    rebuild: bool = False
    moved: bool = False


def fold(engine: Engine, job: FoldJob) -> FoldResult:
    source = open_source(job.source, engine)
    table = engine.resolve(job.into or TableName(re.sub(r"\W+", "_", source.name).strip("_").lower() + "_history"))
    if source.includes(table):
        raise DayfoldError(f"{table} is part of the source. Nothing was written. Name another table with --into.")
    ledger = Ledger(engine)
    with ledger.writing(ledger.node_of(table)) as record:
        job = replace(job, source=replace(job.source, address=source.address))
        outcome = _prepare(engine, job, table, record)
        result = outcome.commit(engine, ledger, record)
    newest = max((dump.moment for dump in outcome.dumps if dump.moment in job.wanted.span), default=None)
    if result.held and result.held[-1].day == newest and newest >= max(result.dumps, default=newest):
        raise NewestHeldError(table.name, result.held[-1], result)
    return result


def _prepare(engine: Engine, job: FoldJob, table: TableName, record: Record) -> Outcome:
    history = _claim(engine, job, table, record)
    lost = [] if history else [Entry(day, Status.DROPPED, reason="the table was gone") for day in record.standing]
    record = replace(record, entries=(*record.entries, *lost))
    known = History.of(engine, table, record) if record.kind else None
    source_spec, spec = _specs(job, history)
    source = open_source(source_spec, engine, spec.reading)
    dumps = source.dumps()
    _check_arrived(job, table, dumps, record)
    if not spec.key:
        raise missing_key_error(engine, source, spec, dumps)

    is_as_before = known and (known.source, known.layout.spec) == (source_spec, spec)
    todo = plan(dumps, record, replace(job.wanted, retry_held=not is_as_before), source.digest)
    intake = Intake(engine, source, spec, table.name)
    intake.read(todo.arrivals)
    remembered = history.layout.spec if history else HistorySpec()
    check_named_columns(intake, remembered, {entry.columns for entry in record.standing.values()}, dumps)

    old = replace(history.layout, spec=spec) if history and not job.rebuild else None
    arrivals = [dump.moment for dump in todo.arrivals]
    any_size = set(filter(job.wanted.accepts, arrivals))
    settlement = Settlement(intake, table, old, record.standing, todo.unchanged, any_size=any_size)
    rewrite = settlement.rewrite()
    was_held = {day for day, entry in record.latest.items() if entry.status is Status.HELD}
    if not job.skip_bad and intake.bad.keys() & set(arrivals) - (was_held - any_size):
        raise BadDumpsError(table.name, [intake.bad[moment] for moment in arrivals if moment in intake.bad])

    rebuilds = job.rebuild and history is not None
    entries = [*lost, *entries_for(intake, intake.dumps if rebuilds else arrivals)]
    changes_table = bool(settlement.touched) or (rebuilds and bool(rewrite.chunks))
    accept = job.wanted.accept
    return Outcome(source_spec, dumps, intake, rewrite, changes_table, rebuilds, entries, todo.incomplete, accept)


def _claim(engine: Engine, job: FoldJob, table: TableName, record: Record) -> History | None:
    """The history to go on with, if there is one. Any other table is left alone."""
    is_there = engine.describe(table) is not None
    if record.kind not in ("", KIND) or (is_there and not any(e.status is Status.DONE for e in record.entries)):
        whose = (
            f"a {record.kind} of dayfold's" if record.kind not in ("", KIND) else "a table that dayfold did not make"
        )
        raise DayfoldError(f"{table} is {whose}. Nothing was written. Name another table with --into.")
    if not is_there:
        return None
    history = History.of(engine, table, record)
    if history.source.address != job.source.address and not job.moved:
        raise DayfoldError(
            f"{table} is the history of {history.source.address}, not of {job.source.address}. Nothing was written. "
            "Name another table with --into or, if these are the same dumps in a new place, add --moved."
        )
    if not job.rebuild:
        history.check_columns(engine)
    return history


def _specs(job: FoldJob, history: History | None) -> tuple[SourceSpec, HistorySpec]:
    """The given options on top of the remembered ones, unless that would change the meaning of what is stored."""
    remembered = history.layout.spec if history else HistorySpec()
    if isinstance(job.options, HistorySpec):
        source, spec = job.source, job.options
    else:
        given = {option: value for option, value in asdict(job.source).items() if value is not None}
        source, spec = replace(history.source if history else job.source, **given), remembered.amended(job.options)
    if history and not job.rebuild:
        conflicts = spec.conflicts(remembered, {entry.columns for entry in history.record.standing.values()})
        conflicts += [
            "--" + option.replace("_", "-")
            for option, value in asdict(history.source).items()
            if option != "address" and value is not None and value != getattr(source, option)
        ]
        if conflicts:
            raise DayfoldError(
                f"{history.table} was folded with another {' and '.join(conflicts)}, and this would change what its "
                "versions mean. Nothing was written. Leave that out to go on as before, or add --rebuild to fold "
                "every dump again, keeping a backup."
            )
    return source, spec


def _check_arrived(job: FoldJob, table: TableName, dumps: list[Dump], record: Record) -> None:
    """Folding nothing would look like success."""
    listed = [dump.moment for dump in dumps]
    if not listed and not record.standing and job.wanted.span == Span():
        raise DayfoldError(f"{table.name}: there are no dated dumps in {job.source.address}. Nothing was written.")
    for span in (job.wanted.span, *job.wanted.accept):
        if not any(moment in span for moment in (*listed, *record.standing)):
            first, last = label(span.first), span.last.date()
            days = f"from {first}" if span.last == Span().last else f"up to {last}"
            days = days if span.first == Span().first or span.last == Span().last else f"from {first} {days}"
            raise NotYetError(f"{table.name}: {job.source.address} has no dump {days}. Nothing was written.")
