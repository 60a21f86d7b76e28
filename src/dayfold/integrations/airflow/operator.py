"""The task that builds one node, and what a DAG run asks of it."""

import fcntl
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

from airflow.sdk import BaseSensorOperator, Connection, Context
from airflow.sdk.exceptions import AirflowFailException

import dayfold
from dayfold.integrations.airflow.connections import address_of
from dayfold.model.addresses import has_scheme
from dayfold.model.days import unbroken
from dayfold.model.events import Event, Statement
from dayfold.model.names import did_you_mean, name_key
from dayfold.project.settings import Settings

PATIENCE_SECONDS = 60  # after which the task gives its worker back, and comes again later
_ABSENT = (dayfold.State.WAITING, dayfold.State.LATE)


@dataclass(frozen=True)
class DagRunRequest:
    """What one DAG run asks of one node."""

    days: Sequence[Any] = ()  # to build, or none for whatever is new
    now: datetime | None = None  # None for the real clock
    awaited: date | None = None  # the run's own day
    is_strict: bool = False  # the failure of any day fails the task

    def counts(self, problem: dayfold.Stretch) -> bool:
        """An old bad or missing day was its own run's trouble, and must not stop every later run."""
        is_own = bool(self.days) or (self.awaited is not None and problem.first <= self.awaited <= problem.last)
        has_failed = problem.state in (dayfold.State.FAILED, dayfold.State.BLOCKED)
        return (is_own or self.is_strict) if has_failed else is_own and problem.state in _ABSENT


def moment_of(dag_run: Any) -> datetime:
    """The time that a run stands for. Whatever the timetable, a scheduled run is due when its interval ends."""
    planned = dag_run.logical_date if dag_run.run_type == "manual" else dag_run.data_interval_end
    moment: datetime = planned or dag_run.run_after
    return moment


def request_of(node: dayfold.GraphNode, dag_run: Any, day: date, named: Mapping[str, Sequence[Any]]) -> DagRunRequest:
    """`day` is due at the run's moment, and `named` has the days that its conf gives to nodes."""
    if named:
        return DagRunRequest(named.get(node.name, ()), is_strict=True)
    if not node.per_day:
        # It is replaced as a whole, so a run for an old day must not set it back.
        return DagRunRequest(awaited=day, is_strict=True)
    if dag_run.run_type == "backfill":
        return DagRunRequest([day])
    return DagRunRequest(now=moment_of(dag_run), awaited=day, is_strict=dag_run.run_type == "manual")


def conf_key(node: dayfold.GraphNode) -> str:
    return node.name.replace(".", "_")


def named_days(graph: dayfold.Graph, conf: Mapping[str, Any], others: Collection[str]) -> dict[str, list[Any]]:
    """By node. `others` are keys that mean something else to the DAG's author."""
    feeds = [node for node in graph.nodes if node.kind == "feed"]
    keys = {name_key(node.path.stem): node.name for node in feeds}
    keys |= {name_key(node.name): node.name for node in graph.nodes}
    keys |= {name_key(conf_key(node)): node.name for node in feeds}
    named: dict[str, list[Any]] = {}
    for key, given in conf.items():
        if key in others:
            continue
        if name_key(key) not in keys:
            hint = did_you_mean(key, keys) or ' Write feeds and their days, as in {"raw_orders": [20240304]}.'
            raise dayfold.UsageError(f"The run's conf names {key}, and the project has no such node.{hint}")
        if days := [str(day) for day in (given if isinstance(given, list) else [given]) if day not in (None, "")]:
            named.setdefault(keys[name_key(key)], []).extend(days)
    return named


@contextmanager
def _file_lock(db: str) -> Iterator[None]:
    """DuckDB's own lock is not enough: a dbt step lets go of the file for dbt, and another task would then get it."""
    if has_scheme(db):
        yield
        return
    deadline = time.monotonic() + PATIENCE_SECONDS
    with Path(f"{Path(db).resolve()}.turn").open("a") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise dayfold.BusyError(f"another task is working on {db}.") from None
                time.sleep(0.1)
        yield


@dataclass(frozen=True)
class Deployment:
    root: Path
    graph: dayfold.Graph
    conn_id: str | None
    params: frozenset[str]  # those of the DAG's author

    @property
    def place(self) -> dict[str, Any]:
        return {"project": self.root, "target": self.graph.target}

    @contextmanager
    def database(self) -> Iterator[str]:
        if not self.conn_id:
            yield Settings.read(**self.place).db
            return
        with address_of(Connection.get(self.conn_id)) as address:
            yield Settings.read(**self.place).located(address)


class NodeOperator(BaseSensorOperator):
    """A sensor, so that it gives its worker back while an input day is missing or the database is taken."""

    custom_operator_name = "dayfold"
    shallow_copy_attrs = ("deployment", "node")

    def __init__(self, *, deployment: Deployment, node: dayfold.GraphNode, **options: Any) -> None:
        super().__init__(**options)
        self.deployment, self.node = deployment, node

    def poke(self, context: Context) -> bool:
        try:
            return self._build(context)
        except dayfold.BusyError as error:
            self.log.info("Waiting: %s", error)
            return False
        except dayfold.UsageError as error:  # a retry cannot help
            raise AirflowFailException(str(error)) from None

    def _build(self, context: Context) -> bool:
        deployment, dag_run = self.deployment, context["dag_run"]
        day = dayfold.due_day(**deployment.place, now=moment_of(dag_run))
        named = named_days(deployment.graph, dag_run.conf or {}, deployment.params)
        request = request_of(self.node, dag_run, day, named)
        self.log.info("The run's day is %s. Building %s.", day, ", ".join(map(str, request.days)) or "what is new")
        with deployment.database() as db, _file_lock(db):
            place = {**deployment.place, "db": db}
            run = dayfold.run(
                self.node.name, day=request.days, now=request.now, retries=0, listener=self._log_statement, **place
            )
            for line in (line for cleanup in run.cleanups for line in cleanup.lines()):
                self.log.info("%s", line)
            result = run.node(self.node.name)
            if result.state in _ABSENT and request.days and not named and self._skips(day, place):
                self.log.info("%s expects no dump for %s.", self.node.name, day)
                return True
        built: list[Any] = [[str(first), str(last)] for first, last in unbroken(result.built)]
        context["outlet_events"][self.outlets[0]].extra = {"day": str(day), "built": built, "rows": result.rows}
        return self._is_finished(result, request)

    def _skips(self, day: date, place: dict[str, Any]) -> bool:
        """A backfill visits every day, also those between weekly dumps and before a source's first."""
        if self.node.kind == "step" and not (self.node.per_day and self.node.depends_on):
            return False
        return dayfold.status(self.node.name, **place).nodes[0].state_on(day) is None

    def _is_finished(self, result: dayfold.NodeResult, request: DagRunRequest) -> bool:
        built = ", ".join(str(dayfold.Stretch(*run, dayfold.State.DONE)) for run in unbroken(result.built))
        self.log.info("Built %s (%s rows).", built or "nothing", result.rows)
        lines = {problem: f"{result.name}, {problem} {problem.state}: {problem.reason}" for problem in result.problems}
        own = [problem for problem in lines if request.counts(problem)]
        for problem, line in lines.items():
            (self.log.info if problem in own else self.log.warning)("%s", line)
        if failed := [lines[problem] for problem in own if problem.state not in _ABSENT]:
            raise dayfold.DayfoldError("\n".join(failed))
        return not own

    def _log_statement(self, event: Event) -> None:
        if isinstance(event, Statement):
            self.log.info("%s", event.text)
