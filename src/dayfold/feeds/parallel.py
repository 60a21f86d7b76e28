"""Loading several feeds in parallel, each on a connection of its own. One that fails stops no other."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue

from dayfold.engines import Access, Engine
from dayfold.feeds.listing import incomplete_by_notes, list_feed, missing_days, whole_days
from dayfold.feeds.load import load
from dayfold.feeds.results import FeedResult, LoadResult
from dayfold.feeds.spec import FeedSpec
from dayfold.feeds.table import KIND, is_behind
from dayfold.ledger import Ledger, Summary
from dayfold.model.addresses import has_scheme
from dayfold.model.days import DaySelection
from dayfold.model.errors import DayfoldError, Spelling, message_of
from dayfold.model.names import TableName
from dayfold.planning import DayState, plan


@dataclass(frozen=True)
class FeedJob:
    spec: FeedSpec
    days: DaySelection
    take_over: bool = False


def load_all(engine: Engine, jobs: Sequence[FeedJob], connect: Callable[[], Engine], threads: int) -> LoadResult:
    """Most feeds have nothing new on most runs, which one look at the ledger tells for them all."""
    if engine.session.access is Access.DRY_RUN:
        return LoadResult([_loaded(engine, job) for job in jobs], engine.script)
    ledger = Ledger(engine)
    tables = [engine.resolve(job.spec.table) for job in jobs]
    summaries, present = ledger.summaries(list(map(ledger.node_of, tables))), engine.present(tables)
    known = [summaries[ledger.node_of(table)] if table in present else Summary() for table in tables]
    # Threads only slow the listing of a disk.
    with ThreadPoolExecutor(threads if any(has_scheme(job.spec.source.address) for job in jobs) else 1) as pool:
        results = list(pool.map(partial(_result_if_current, engine.session.target), jobs, tables, known))
    busy = [index for index, result in enumerate(results) if result is None]
    if len(busy) > 1 and threads > 1:
        ledger.prepare()
        for table in {tables[index].schema: tables[index] for index in busy}.values():
            with suppress(DayfoldError):  # the feeds concerned will say what is wrong
                engine.create_schema_of(table)
        loaded = _load_in_parallel([jobs[index] for index in busy], connect, threads)
    else:
        loaded = [_loaded(engine, jobs[index]) for index in busy]
    return LoadResult([result or loaded.pop(0) for result in results])


def _result_if_current(target: str, job: FeedJob, table: TableName, summary: Summary) -> FeedResult | None:
    is_ours = summary.kind == KIND and summary.settings.get("target", target) == target
    if not is_ours or job.take_over or is_behind(summary.settings, job.spec) or incomplete_by_notes(summary.days):
        return None
    spec, days, result = job.spec, whole_days(job.days), FeedResult(job.spec.name, str(table))
    try:
        found = list_feed(spec)
    except DayfoldError as error:
        return replace(result, errors=[error.message.spelled(Spelling.YAML)])
    planned = plan({dump.moment: spec.fingerprint(dump) for dump in found.ready}, summary.days, days, retry_held=True)
    if planned.todo or (days.accept and planned.days(DayState.HELD)):
        return None
    missing = list(missing_days(spec, found, summary.days.stored, days))
    result = replace(result, unchanged=planned.days(DayState.UNCHANGED), missing=missing)
    return result.with_holds(planned.days(DayState.HELD), summary.days, found.newest(summary.days.stored))


def _load_in_parallel(jobs: Sequence[FeedJob], connect: Callable[[], Engine], threads: int) -> list[FeedResult]:
    idle: SimpleQueue[Engine] = SimpleQueue()

    def run(job: FeedJob) -> FeedResult:
        engine = idle.get()
        try:
            return _loaded(engine, job)
        finally:
            idle.put(engine)

    with ExitStack() as stack:
        for _ in range(min(threads, len(jobs))):
            idle.put(stack.enter_context(connect()))
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        return list(pool.map(run, jobs))


def _loaded(engine: Engine, job: FeedJob) -> FeedResult:
    try:
        return load(engine, job.spec, job.days, take_over=job.take_over)
    except (DayfoldError, OSError) as error:
        return FeedResult(job.spec.name, str(job.spec.table), errors=[message_of(error).spelled(Spelling.YAML)])
