"""Loading several feeds side by side, each on a connection of its own. One that fails stops no other."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from queue import SimpleQueue

from dayfold.engines import Engine
from dayfold.feeds.load import FeedResult, LoadResult, load
from dayfold.feeds.plan import Choice, list_feed, plan
from dayfold.feeds.spec import FeedSpec
from dayfold.feeds.table import KIND
from dayfold.ledger import Ledger, Summary
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName


@dataclass(frozen=True)
class FeedJob:
    spec: FeedSpec
    choice: Choice


def script_all(engine: Engine, jobs: Sequence[FeedJob]) -> LoadResult:
    """A dry run, in order."""
    return LoadResult([_loaded(engine, job) for job in jobs], engine.script)


def load_all(engine: Engine, jobs: Sequence[FeedJob], connect: Callable[[], Engine], threads: int) -> LoadResult:
    """Most feeds have nothing new on most runs, which one look at the ledger tells for them all."""
    ledger = Ledger(engine)
    tables = [engine.resolve(job.spec.table) for job in jobs]
    nodes = [ledger.node_of(table) for table in tables]
    summaries, present = ledger.summaries(nodes), engine.present(tables)

    def current(job: FeedJob, table: TableName, node: str) -> FeedResult | None:
        return _result_if_current(job, table, summaries[node] if table in present else Summary())

    # Threads only slow the listing of a disk.
    with ThreadPoolExecutor(threads if any("://" in job.spec.source.address for job in jobs) else 1) as pool:
        results = list(pool.map(current, jobs, tables, nodes))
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


def _result_if_current(job: FeedJob, table: TableName, summary: Summary) -> FeedResult | None:
    if summary.kind != KIND:
        return None
    try:
        todo = plan(job.spec, list_feed(job.spec), summary.fingerprints, summary.setbacks, job.choice)
    except DayfoldError as error:
        return FeedResult(job.spec.name, str(table), errors=[str(error)])
    return (
        None if todo.wanted else FeedResult(job.spec.name, str(table), unchanged=todo.unchanged, missing=todo.missing)
    )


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
        return load(engine, job.spec, job.choice)
    except (DayfoldError, OSError) as error:
        return FeedResult(job.spec.name, str(job.spec.table), errors=[str(error)])
