"""Building a step's days."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from shlex import join

from dayfold.engines import Engine
from dayfold.ledger import Change, Entry, Ledger, Record, Status
from dayfold.model.errors import DayfoldError
from dayfold.model.events import Listener, Progress
from dayfold.steps.spec import KIND, DbtCall, Materialized
from dayfold.steps.tables import FAILURES_IN_A_ROW, TableBuilder
from dayfold.steps.writer import Order, Step, Writer


@dataclass(frozen=True)
class Job:
    orders: Iterable[Order]
    total: int
    force: bool
    connect: Callable[[], Engine]
    listener: Listener
    lets_go: bool  # of the database while dbt runs, since only one process can have it


def build(step: Step, job: Job) -> None:
    """A day that fails is recorded as failed, and the others go on."""
    if step.spec.dbt and job.lets_go:
        _one_by_one(step, job, job.orders)
        return
    with job.connect() as engine:
        ledger = Ledger(engine)
        with ledger.writing(ledger.node_of(step.table)) as record:
            if step.spec.materialized in (Materialized.SCRIPT, Materialized.DBT):
                _one_by_one(step, job, _undone(step, job, record, is_there=True), record)
            else:
                is_there = engine.describe(engine.resolve(step.table)) is not None
                TableBuilder(engine, step, ledger, record).build(_undone(step, job, record, is_there), job.total)


def preview(engine: Engine, step: Step, orders: Iterable[Order]) -> list[str]:
    """The SQL of each day, without secrets."""
    writer = Writer(engine, step)
    is_there = engine.describe(writer.table) is not None

    def text(order: Order) -> str:
        if step.spec.dbt:
            return f"-- {_command(step.spec.dbt, order)}"
        return "\n;\n".join(engine.dialect.statements(writer.sql(order, is_incremental=is_there)))

    return [step.spec.library.secrets.masked(f"-- {step.name}, {order.day}\n{text(order)}\n") for order in orders]


def _undone(step: Step, job: Job, record: Record, is_there: bool) -> Iterator[Order]:
    """Another run may have built some of the days while this one waited for the node."""
    last = {entry.day: entry for entry in record.entries} if is_there and not job.force else {}
    for order in job.orders:
        entry = last.get(order.moment)
        is_done = entry and entry.status is Status.DONE and entry.fingerprint == order.fingerprint
        if not (is_done and (step.spec.is_per_day or entry is record.entries[-1])):
            yield order


def _one_by_one(step: Step, job: Job, orders: Iterable[Order], record: Record | None = None) -> None:
    """Each day has a session of its own, so that it finds no temporary table or setting of the day before."""
    failures = 0
    for number, order in enumerate(orders):
        job.listener(Progress(step.name, f"running {order.day}", number, job.total))
        if step.spec.dbt:
            after = _run_dbt(step, job, order, record)
        else:
            assert record
            after = _run_script(step, job, order, record)
        record = record and after
        failures = failures + 1 if after.entries[-1].status is Status.FAILED else 0
        if failures >= FAILURES_IN_A_ROW:
            return


def _run_script(step: Step, job: Job, order: Order, record: Record) -> Record:
    started, text = time.monotonic(), ""
    with job.connect() as engine:
        writer = Writer(engine, step)
        try:
            text = writer.sql(order, is_incremental=engine.describe(writer.table) is not None)
            with engine.transaction_if_supported() if step.spec.transaction else nullcontext():
                for statement in [text] if engine.dialect.takes_scripts else engine.dialect.statements(text):
                    engine.execute(statement)
                return _recorded(engine, step, record, writer.entry(order, text, time.monotonic() - started))
        except DayfoldError as error:
            entry = writer.entry(order, text, time.monotonic() - started, error)
    with job.connect() as engine:  # the script may have left its session in a failed transaction
        return _recorded(engine, step, record, entry)


def _run_dbt(step: Step, job: Job, order: Order, record: Record | None) -> Record:
    """Without a record, the node is locked only to add the outcome."""
    from dayfold.dbt import DbtProject, run_dbt

    call, started, failure = step.spec.dbt, time.monotonic(), None
    assert call
    try:
        run_dbt(DbtProject(call.folder, call.profiles_dir, call.target, _vars(call, order)), call.arguments)
    except DayfoldError as error:
        failure = error
    with job.connect() as engine:
        ledger = Ledger(engine)
        entry = Writer(engine, step).entry(order, _command(call, order), time.monotonic() - started, failure)
        with nullcontext(record) if record else ledger.writing(ledger.node_of(step.table)) as current:
            return _recorded(engine, step, current, entry)


def _recorded(engine: Engine, step: Step, record: Record, entry: Entry) -> Record:
    record.check_owner(KIND, "Give the step another `table`.")
    return Ledger(engine).commit(record, Change(KIND, {"materialized": step.spec.materialized}, [entry]))


def _vars(call: DbtCall, order: Order) -> dict[str, object]:
    return {**call.vars, "partition_run_id": f"{order.day:%Y%m%d}"}


def _command(call: DbtCall, order: Order) -> str:
    return join(["dbt", *call.arguments, "--vars", json.dumps(_vars(call, order), default=str)])
