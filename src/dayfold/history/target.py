"""Opening a fold: which table it writes, whose that table is, and which options hold."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Protocol

from dayfold.engines import Engine, Publication
from dayfold.history.dbt.detect import as_found, detect_dbt_writes, inspect_snapshot
from dayfold.history.dbt.options import options_of, table_of
from dayfold.history.dbt.ownership import with_marks
from dayfold.history.dbt.shared_table import SharedTable
from dayfold.history.merge import Merge
from dayfold.history.read import (
    DumpReader,
    ReadDumps,
    check_columns_before_select,
    check_named_columns,
    expressions_among,
    missing_key_error,
    source_of,
)
from dayfold.history.schema import Baseline
from dayfold.history.spec import FoldJob, HistorySpec
from dayfold.history.table import KIND, History, Layout
from dayfold.ledger import Entry, Ledger, Record, Status
from dayfold.model.days import Span, label
from dayfold.model.errors import DayfoldError, Message, NotYetError, Option
from dayfold.model.names import TableName
from dayfold.sources import Dump, SourceSpec, open_source

_ANOTHER_TABLE = Message("Name another table with ", Option("into"), ".")


class TargetTable(Protocol):
    """The table that a fold writes. It is all dayfold's own, or it is shared with `dbt snapshot`."""

    @property
    def table(self) -> TableName: ...

    @property
    def shared_since(self) -> datetime | None:
        """The time from which the table's rows are another writer's, so that dumps are not folded."""

    @property
    def is_first_shared_write(self) -> bool:
        """Whether a write would be the first to put folded versions in front of the other writer's rows."""

    def folded_table(self, engine: Engine, layout: Layout, is_needed: bool) -> TableName:
        """A table with the history of the dumps alone."""

    def publications(self, engine: Engine, merge: Merge) -> list[Publication]: ...

    def stored_layout(self, folded: Layout) -> Layout:
        """The layout in which the table can be read, given that of the folded history."""


@dataclass(frozen=True)
class OwnTable:
    table: TableName
    shared_since: None = None
    is_first_shared_write: bool = False

    def folded_table(self, engine: Engine, layout: Layout, is_needed: bool) -> TableName:
        return self.table

    def publications(self, engine: Engine, merge: Merge) -> list[Publication]:
        if not merge.has_changes:
            return []
        publication = merge.publication(engine)
        return with_marks(engine, merge.layout, publication) if merge.layout.spec.updated_at else [publication]

    def stored_layout(self, folded: Layout) -> Layout:
        return folded


@dataclass(frozen=True)
class FoldContext:
    """What the stages of one fold share. It exists while the run is the table's only writer."""

    job: FoldJob
    ledger: Ledger
    record: Record  # as it is with `dropped`
    target: TargetTable
    history: History | None  # None if there is none to go on with
    source: SourceSpec  # to be remembered
    reader: DumpReader
    dumps: Sequence[Dump]  # those listed that may be folded
    left_to_dbt: Sequence[datetime] = ()
    ahead_of_dbt: Sequence[datetime] = ()
    dropped: Sequence[Entry] = ()  # for the days that the ledger has, and whose table is gone

    @property
    def has_new_options(self) -> bool:
        if not self.record.kind:
            return True
        known = History.of(self.reader.engine, self.target.table, self.record)
        return (known.source, known.layout.spec) != (self.source, self.reader.spec)

    def baseline(self, dumps: ReadDumps) -> Baseline:
        """What the dumps that were read build on. It is refused if an option names a column that none has."""
        job, reader, history, folded = self.job, self.reader, self.history, self.record.standing
        remembered = history.layout.spec if history else HistorySpec()
        check_named_columns(dumps, remembered, {entry.columns for entry in folded.values()})
        old = replace(history.layout, spec=reader.spec) if history and not job.rebuild else None
        table = self.target.folded_table(reader.engine, old, bool(dumps.listed)) if old else self.target.table
        # Days outside a range are listed only if a repair needs them.
        list_dumps = (lambda: self.dumps) if job.days.reach == Span() else reader.source.dumps
        accepted = set(filter(job.days.accepts, dumps.listed))
        return Baseline(table, old, folded, list_dumps, set(dumps.listed), accepted=accepted)


def open_history(engine: Engine, table: TableName, record: Record | None = None) -> History:
    """A history to be queried, with the columns that its table has now."""
    return as_found(engine, History.open(engine, table, record))


@contextmanager
def open_fold(engine: Engine, job: FoldJob) -> Iterator[FoldContext]:
    source = open_source(job.source, engine)
    named = job.into or TableName(re.sub(r"\W+", "_", source.name).strip("_").lower() + "_history")
    table = table_of(engine, job.snapshot) if job.snapshot and not job.into else engine.resolve(named)
    if not job.is_own_select and source.includes(table):
        raise DayfoldError(f"{table} is part of the source. Nothing was written. ", _ANOTHER_TABLE)
    ledger = Ledger(engine)
    with ledger.writing(ledger.node_of(table)) as record:
        yield _context(engine, replace(job, source=replace(job.source, address=source.address)), table, ledger, record)


def _context(engine: Engine, job: FoldJob, table: TableName, ledger: Ledger, record: Record) -> FoldContext:
    """Any table but a history of this source, or a dbt snapshot, is left alone."""
    record.check_owner(KIND, _ANOTHER_TABLE)
    history, writes = None, None
    if (columns := engine.describe(table)) is not None:
        if any(entry.status is Status.DONE for entry in record.entries):
            history = History.of(engine, table, record)
        writes = (
            detect_dbt_writes(engine, history, not job.rebuild) if history else inspect_snapshot(engine, table, columns)
        )
        history = writes.history if writes else history
    where, spec = _options(engine, job, history, is_shared=bool(writes))
    if writes and not writes.has_meta_columns(spec):
        record.check_owner(KIND, "It lacks the columns of a dbt snapshot. " + _ANOTHER_TABLE, is_foreign=True)

    reads = (job.source, replace(spec, select=None)) if job.is_own_select else (where, spec)
    folded = record.standing if history else {}
    reader = DumpReader(engine, source_of(engine, *reads, job.dbt_clock), spec, table.name, folded)
    listed = reader.source.dumps(job.days.reach)
    _check_arrived(job, table, [*(dump.moment for dump in listed), *folded])
    if not spec.key:
        raise missing_key_error(reader, listed)
    check_columns_before_select(reader, history.layout.spec if history else HistorySpec())

    target: TargetTable = SharedTable.of(writes, spec, job) if writes else OwnTable(table)
    left = [dump.moment for dump in listed if target.shared_since and dump.moment >= target.shared_since]
    ahead = [
        dump.moment for dump in listed if job.dbt_clock and dump.moment > job.dbt_clock and dump.moment not in left
    ]
    waiting = {*left, *ahead}.difference(folded)
    dumps = [dump for dump in listed if dump.moment not in waiting]
    dropped = [] if history else [Entry(day, Status.DROPPED, reason="the table was gone") for day in record.standing]
    return FoldContext(
        job, ledger, record.with_entries(dropped), target, history, where, reader, dumps, left, ahead, dropped
    )


def _options(engine: Engine, job: FoldJob, history: History | None, is_shared: bool) -> tuple[SourceSpec, HistorySpec]:
    """The given options on top of the remembered ones, unless that would change the meaning of what is stored."""
    if history:
        _check_same_source(job, history)
    remembered = history.layout.spec if history else HistorySpec()
    builds_on = None if job.rebuild else history
    if isinstance(job.options, HistorySpec):
        source, spec = job.source, job.options
    else:
        given = {option: value for option, value in job.source.stored().items() if value is not None}
        source, options = replace(history.source if history else job.source, **given), job.options
        # Once dbt carries the table on, its snapshot may change. The past is folded as it was begun.
        if job.snapshot and not (builds_on and is_shared and remembered.snapshot):
            options = {**options_of(engine, job.snapshot, for_dumps=not job.is_own_select), **options}
        spec = remembered.amended(options)
    if history and job.is_own_select and remembered.select:
        source = history.source
    if not spec.snapshot:
        spec = replace(spec, computed=_expressions(engine, source, spec, remembered))
    if builds_on:
        _check_same_meaning(builds_on, source, spec)
    return source, spec


def _expressions(engine: Engine, where: SourceSpec, spec: HistorySpec, remembered: HistorySpec) -> tuple[str, ...]:
    """A part of the key, or `updated_at`, is SQL if it names none of the newest dump's columns but reads only them."""
    named, before = ([text for text in (*each.key, each.updated_at) if text] for each in (spec, remembered))
    if named == before:
        return remembered.computed
    if all(text.isidentifier() for text in named):
        return ()
    source = open_source(where, engine, spec.reading)
    described = (source.describe([dump])[dump.moment] for dump in reversed(source.dumps()))
    newest = next((found for found in described if found and not isinstance(found, str)), ())
    return expressions_among(engine, named, spec.reading.applied(newest))


def _check_same_source(job: FoldJob, history: History) -> None:
    """A snapshot's table takes its old dumps and its live select, in either order."""
    is_same_snapshot = job.snapshot and history.layout.spec.snapshot == job.snapshot.name
    if is_same_snapshot and (job.is_own_select or not history.layout.spec.select):
        return
    if history.source.address != job.source.address and not job.moved:
        raise DayfoldError(
            f"{history.table} is the history of {history.source.address}, not of {job.source.address}. ",
            Message("Nothing was written. Name another table with ", Option("into")),
            Message(" or, if these are the same dumps in a new place, add ", Option("moved"), "."),
        )


def _check_same_meaning(history: History, source: SourceSpec, spec: HistorySpec) -> None:
    conflicts: list[str | Option] = [
        *spec.conflicts(history.layout.spec, {entry.columns for entry in history.record.standing.values()})
    ]
    conflicts += [
        Option(option)
        for option, value in history.source.stored().items()
        if option != "address" and value is not None and value != getattr(source, option)
    ]
    if conflicts:
        raise DayfoldError(
            Message(f"{history.table} was folded with another ", Message(" and ").join(conflicts)),
            ", and this would change what its versions mean. Nothing was written. Leave that out to go on as before, ",
            Message("or add ", Option("rebuild"), " to fold every dump again, keeping a backup."),
        )


def _check_arrived(job: FoldJob, table: TableName, known: Sequence[datetime]) -> None:
    """Folding nothing would look like success."""
    if not known and not job.days.spans:
        raise DayfoldError(f"{table.name}: there are no dated dumps in {job.source.address}. Nothing was written.")
    for span in (*job.days.spans, *job.days.accept):
        if not any(moment in span for moment in known):
            ends = [f"from {label(span.first)}"] if span.first > datetime.min else []
            ends += [f"up to {span.last.date()}"] if span.last < datetime.max else []
            raise NotYetError(f"{table.name}: {job.source.address} has no dump {' '.join(ends)}. Nothing was written.")
