"""Building a step's days: as a view, a table or the days of a partitioned table, or by running a script or dbt."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from shlex import join
from typing import Any

from dayfold.engines import Engine, Publication, ReplacePartitions, ReplaceTable
from dayfold.ledger import Change, Entry, Ledger, Record, RecordedDays, Status
from dayfold.model.days import DaySelection
from dayfold.model.errors import DayfoldError, EngineError
from dayfold.model.events import Listener, Progress
from dayfold.model.names import DAY, TableName, name_key
from dayfold.model.types import DATE, Column, Schema, position, schema_from_json, schema_to_json, widen_schemas
from dayfold.planning import plan
from dayfold.sql import Sql, by_name, convert, name, sql, verbatim
from dayfold.steps.render import Step, StepDay, StepRenderer
from dayfold.steps.spec import KIND, DbtCall, Materialized

# A commit costs more than a small day does, and a killed run loses only what it has not committed.
_DAYS_A_COMMIT = 62
_SECONDS_A_COMMIT = 5

_FAILURES_IN_A_ROW = 10  # after which the fault is taken to be the step's, not the days'

_OWNING = (Materialized.VIEW, Materialized.TABLE, Materialized.DAILY)


@dataclass(frozen=True)
class StepJob:
    days: Iterable[StepDay]
    total: int
    force: bool
    connect: Callable[[], Engine]
    listener: Listener
    releases_db: bool  # True if the database is closed while dbt runs, since only one process can have it


def build(step: Step, job: StepJob) -> None:
    """A day that fails is recorded as failed, and the others go on."""
    if step.spec.dbt and job.releases_db:
        _one_by_one(step, job, job.days)
        return
    with job.connect() as engine:
        ledger = Ledger(engine)
        with ledger.writing(ledger.node_of(step.table)) as record:
            if step.spec.materialized in (Materialized.SCRIPT, Materialized.DBT):
                _one_by_one(step, job, _still_to_do(step, job, record, is_there=True), record)
            else:
                is_there = engine.describe(engine.resolve(step.table)) is not None
                TableBuilder(engine, step, ledger, record).build(_still_to_do(step, job, record, is_there), job.total)


def preview(engine: Engine, step: Step, days: Iterable[StepDay]) -> list[str]:
    """The SQL of each day, without secrets."""
    renderer = StepRenderer(engine, step)
    is_there = engine.describe(renderer.table) is not None

    def text(todo: StepDay) -> str:
        if step.spec.dbt:
            return f"-- {_command(step.spec.dbt, todo)}"
        return "\n;\n".join(engine.dialect.statements(renderer.sql(todo, is_incremental=is_there)))

    return [step.spec.library.secrets.masked(f"-- {step.name}, {todo.day}\n{text(todo)}\n") for todo in days]


def _still_to_do(step: Step, job: StepJob, record: Record, is_there: bool) -> Iterator[StepDay]:
    """Another run may have built some of the days while this one waited for the node."""
    # A table that is replaced as a whole holds only what its last entry says.
    counting = record if step.spec.is_per_day else replace(record, entries=record.entries[-1:])
    recorded, selection = counting.days if is_there else RecordedDays(), DaySelection(force=job.force)
    return (todo for todo in job.days if plan({todo.moment: todo.fingerprint}, recorded, selection).todo)


def _one_by_one(step: Step, job: StepJob, days: Iterable[StepDay], record: Record | None = None) -> None:
    """Each day has a session of its own, so that it finds no temporary table or setting of the day before."""
    failures = 0
    for number, todo in enumerate(days):
        job.listener(Progress(step.name, f"running {todo.day}", number, job.total))
        if step.spec.dbt:
            after = _run_dbt(step, job, todo, record)
        else:
            assert record
            after = _run_script(step, job, todo, record)
        record = record and after
        failures = failures + 1 if after.entries[-1].status is Status.FAILED else 0
        if failures >= _FAILURES_IN_A_ROW:
            return


def _run_script(step: Step, job: StepJob, todo: StepDay, record: Record) -> Record:
    started, text = time.monotonic(), ""
    with job.connect() as engine:
        renderer = StepRenderer(engine, step)
        try:
            text = renderer.sql(todo, is_incremental=engine.describe(renderer.table) is not None)
            with engine.transaction_if_supported() if step.spec.transaction else nullcontext():
                for statement in [text] if engine.dialect.takes_scripts else engine.dialect.statements(text):
                    engine.execute(statement)
                return _recorded(engine, step, record, renderer.entry(todo, text, time.monotonic() - started))
        except DayfoldError as error:
            entry = renderer.entry(todo, text, time.monotonic() - started, error)
    with job.connect() as engine:  # the script may have left its session in a failed transaction
        return _recorded(engine, step, record, entry)


def _run_dbt(step: Step, job: StepJob, todo: StepDay, record: Record | None) -> Record:
    """Without a record, the node is locked only to add the outcome."""
    from dayfold.dbt import DbtProject, run_dbt

    call, started, failure = step.spec.dbt, time.monotonic(), None
    assert call
    try:
        run_dbt(DbtProject(call.folder, call.profiles_dir, call.target, _vars(call, todo)), call.arguments)
    except DayfoldError as error:
        failure = error
    with job.connect() as engine:
        ledger = Ledger(engine)
        entry = StepRenderer(engine, step).entry(todo, _command(call, todo), time.monotonic() - started, failure)
        with nullcontext(record) if record else ledger.writing(ledger.node_of(step.table)) as current:
            return _recorded(engine, step, current, entry)


def _recorded(engine: Engine, step: Step, record: Record, entry: Entry) -> Record:
    record.check_owner(KIND, "Give the step another `table`.")
    return Ledger(engine).commit(record, Change(KIND, {"materialized": step.spec.materialized}, [entry]))


def _vars(call: DbtCall, todo: StepDay) -> dict[str, object]:
    return {**call.vars, "partition_run_id": f"{todo.day:%Y%m%d}"}


def _command(call: DbtCall, todo: StepDay) -> str:
    return join(["dbt", *call.arguments, "--vars", json.dumps(_vars(call, todo), default=str)])


@dataclass(frozen=True)
class _StagedDay:
    todo: StepDay
    entry: Entry
    rows: TableName | None = None  # None if it failed


class TableBuilder:
    """It builds a step whose text is one query. Use it within the ledger's `writing`."""

    def __init__(self, engine: Engine, step: Step, ledger: Ledger, record: Record) -> None:
        self._engine, self._step, self._ledger, self._record = engine, step, ledger, record
        self._renderer = StepRenderer(engine, step)
        self._table, self._as = self._renderer.table, step.spec.materialized
        self._day = engine.dialect.column_name(DAY)
        self._is_there = engine.describe(self._table) is not None

    def build(self, days: Iterable[StepDay], total: int) -> None:
        self._record.check_owner(KIND, "Give the step another `table`.", self._is_there and self._was not in _OWNING)
        is_chain = self._step.spec.trace.reads_itself
        pending: list[_StagedDay] = []
        since, failures = time.monotonic(), 0
        for number, todo in enumerate(days):
            self._engine.session.listener(Progress(self._step.name, f"building {todo.day}", number, total))
            pending.append(self._staged(todo))
            failures = failures + 1 if pending[-1].entry.status is Status.FAILED else 0
            if failures >= (1 if is_chain else _FAILURES_IN_A_ROW):
                break
            if is_chain or len(pending) >= _DAYS_A_COMMIT or time.monotonic() - since > _SECONDS_A_COMMIT:
                self._commit(pending)
                pending, since = [], time.monotonic()
        self._commit(pending)

    @property
    def _was(self) -> str | None:
        """How the table that is there was built."""
        return self._record.settings.get("materialized") if self._is_there else None

    def _staged(self, todo: StepDay) -> _StagedDay:
        started, text = time.monotonic(), ""
        try:
            text = self._renderer.sql(todo, is_incremental=self._was == self._as)
            query = self._renderer.query(text)
            rows = (
                None
                if self._as is Materialized.VIEW
                else self._engine.scratch(verbatim(query), "step_rows", "Run the step's query.")
            )
            schema = self._engine.describe(rows) or () if rows else self._replace_view(query)
            if rows and self._as is Materialized.DAILY:
                self._check_day(todo, rows, schema)
        except DayfoldError as error:
            return _StagedDay(todo, self._renderer.entry(todo, text, time.monotonic() - started, error))
        return _StagedDay(todo, self._renderer.entry(todo, text, time.monotonic() - started, columns=schema), rows)

    def _check_day(self, todo: StepDay, rows: TableName, schema: Schema) -> None:
        if (index := position(schema, DAY)) is None:
            return
        own = convert(name(schema[index].name), schema[index].type, DATE)
        others = sql("select 1 from :t where :own is null or :own <> :day limit 1", t=rows, own=own, day=todo.day)
        if self._engine.fetch(others):
            raise DayfoldError(
                f"Its rows have a {DAY} other than {todo.day}, and a daily table's {DAY} is the run's day. "
                "Leave that column out, or give it another name."
            )

    def _replace_view(self, query: str) -> Schema:
        engine = self._engine
        schema = engine.columns_of(verbatim(query))
        engine.create_schema_of(self._table)
        if not self._is_there:  # so that a run killed from here on knows the view for its own
            self._record = self._ledger.commit(self._record, Change(KIND, {"materialized": self._as, "columns": []}))
        creation = f"CREATE OR REPLACE VIEW {engine.dialect.table(self._table)} AS {query}"
        with engine.transaction_if_supported():
            if self._was != Materialized.VIEW or not _extends(schema, self._columns):
                self._drop()
            engine.execute(creation)
        return schema

    def _drop(self) -> None:
        if self._was:
            what = "VIEW" if self._was == Materialized.VIEW else "TABLE"
            self._engine.execute(f"DROP {what} IF EXISTS {self._engine.dialect.table(self._table)}")

    @property
    def _columns(self) -> Schema:
        """The columns have the types that were asked for, though an engine may store them as others."""
        return schema_from_json(self._record.settings["columns"]) if self._was == self._as else ()

    def _commit(self, staged: Sequence[_StagedDay]) -> None:
        done = self._counted([each for each in staged if each.entry.status is Status.DONE])
        failed = [each.entry for each in staged if each.entry.status is Status.FAILED]
        record = self._record
        if done:
            try:
                self._publish(done, failed)
                failed = []
            except EngineError as error:
                reason = self._step.spec.library.secrets.masked(str(error))
                failed += [replace(each.entry, status=Status.FAILED, reason=reason, rows=0) for each in done]
                # Where a commit is made in stages, the next renderer finishes or forgets it.
                if self._ledger.record(record.node).last_seq != record.last_seq:
                    raise
        self._record = self._ledger.commit(self._record, Change(self._record.kind, self._record.settings, failed))
        for rows in filter(None, (each.rows for each in done)):
            self._engine.drop(rows)

    def _publish(self, done: Sequence[_StagedDay], failed: Sequence[Entry]) -> None:
        record, is_anew = self._record, self._was != self._as
        gone = [Entry(day, Status.DROPPED, reason="the table was made anew") for day in record.standing if is_anew]
        schema, publications = done[0].entry.columns, []
        if self._as is Materialized.DAILY:
            publications = [self._days(done)]
            schema = publications[0].schema
        elif done[0].rows:
            publications = [Publication(self._table, schema, done[0].rows, ReplaceTable())]
        settings: dict[str, Any] = {"materialized": self._as, "columns": schema_to_json(schema)}
        entries = [*gone, *(each.entry for each in done), *failed]
        with self._engine.transaction_if_supported():
            if is_anew and publications:
                self._drop()
            record = self._ledger.commit(record, Change(KIND, settings, entries, publications))
        self._record, self._is_there = record, True  # only now, since the transaction can fail at its very end

    def _counted(self, done: Sequence[_StagedDay]) -> list[_StagedDay]:
        named = self._engine.dialect.table
        counts = [f"SELECT {n} AS n, COUNT(*) AS size FROM {named(s.rows)}" for n, s in enumerate(done) if s.rows]
        sizes = {row[0]: row[1] for row in self._engine.fetch(_stacked(counts))} if counts else {}
        return [replace(each, entry=replace(each.entry, rows=sizes.get(n, 0))) for n, each in enumerate(done)]

    def _days(self, done: Sequence[_StagedDay]) -> Publication:
        """The table's columns are those of the days that it holds, so a column leaves with the last day that has it."""
        old, new = self._columns, {each.todo.moment: each.entry for each in done}
        held = sorted({**(self._record.standing if old else {}), **new}.items())
        data = tuple(c for c in widen_schemas(entry.columns for _, entry in held) if name_key(c.name) != DAY)
        schema = (*data, Column(self._day, DATE))
        days = ReplacePartitions(self._day, tuple(each.todo.day for each in done))
        dialect = self._engine.dialect
        cells, day = cache(lambda its: ", ".join(map(dialect.render, by_name(its, data)))), dialect.quote(self._day)
        rows = [
            f"SELECT {cells(s.entry.columns)}, {dialect.literal(s.todo.day)} AS {day} FROM {dialect.table(s.rows)}"
            for s in done
            if s.rows
        ]
        if old and dialect.column_list(old) == dialect.column_list(schema):
            return Publication(self._table, schema, _stacked(rows), days, self._day)
        if old:
            others = "select :cells from :table where not :replaced"
            kept = sql(others, cells=by_name(old, schema), table=self._table, replaced=days.condition())
            rows.append(
                f"SELECT * FROM {dialect.table(self._engine.scratch(kept, 'kept_days', 'Take the days that stay.'))}"
            )
        return Publication(self._table, schema, _stacked(rows), ReplaceTable(), self._day)


def _stacked(queries: Sequence[str]) -> Sql:
    """The queries are joined as text, since building a tree for each day would cost as much as a small day does."""
    return verbatim(" UNION ALL ".join(queries))


def _extends(new: Schema, old: Schema) -> bool:
    """Not every engine can replace a view by one whose columns differ otherwise than at the end."""
    return [(c.name, c.type) for c in new[: len(old)]] == [(c.name, c.type) for c in old]
