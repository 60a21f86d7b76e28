"""How every day of every node stands, without building anything."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta

from dayfold.engines import Engine
from dayfold.ledger import Ledger, Status
from dayfold.model.days import Span
from dayfold.model.errors import BusyError
from dayfold.model.outcomes import Attempt, State, Stretch
from dayfold.runs.calendar import RunRequest
from dayfold.runs.graph import upstream
from dayfold.runs.runner import gravest
from dayfold.runs.state_cache import LedgerCache, with_timeout
from dayfold.runs.step_planner import AvailableDays
from dayfold.runs.task import NodePlan, PlanContext, RunContext, Task, attempts_of, plan_node
from dayfold.schemas import SchemaChange
from dayfold.schemas.log import SchemaTables


@dataclass(frozen=True)
class NodeStatus:
    name: str
    kind: str
    table: str
    state: State  # the gravest of its days', gaps aside
    stretches: Sequence[Stretch]  # oldest first; a day that is in none is not expected
    unfinished_from: date | None = None  # the first day that is neither done, held nor a gap between two dumps

    def state_on(self, day: date) -> State | None:
        return next((stretch.state for stretch in self.stretches if stretch.first <= day <= stretch.last), None)


@dataclass(frozen=True)
class ProjectStatus:
    project: str
    target: str
    due: date
    first: date
    last: date
    complete_through: date | None  # the last day up to which no node has an unfinished one
    nodes: Sequence[NodeStatus]

    @classmethod
    def of(cls, project: str, target: str, due: date, nodes: Sequence[NodeStatus]) -> "ProjectStatus":
        stretches = [stretch for node in nodes for stretch in node.stretches]
        first, last = min((s.first for s in stretches), default=due), max((s.last for s in stretches), default=due)
        # A day that is not yet due is complete only once every node has it.
        reached = max(min(due, last), min((node.stretches[-1].last for node in nodes if node.stretches), default=due))
        complete = min([reached, *(node.unfinished_from - timedelta(1) for node in nodes if node.unfinished_from)])
        return cls(project, target, due, first, last, complete if stretches and complete >= first else None, nodes)

    def node(self, name: str) -> NodeStatus:
        return {node.name: node for node in self.nodes}[name]


class _InUseError(Exception):
    """A run has the database's file."""


class StatusReader:
    """Opens a database file only if that has changed since the copy was made, is free, and for one look at a time."""

    def __init__(self, context: RunContext) -> None:
        self._context, self._database = context, context.database
        self._stamp = context.cache.stamp()
        self._is_busy = False

    def nodes(self, names: Sequence[str], window: Span) -> list[NodeStatus]:
        known, running = self._known(), self._context.cache.running()
        planning, seen = PlanContext(self._context.calendar, known, self._look), len(known.seen)
        needed = upstream(self._context.nodes, names)
        found = {}
        for name, task in self._context.tasks.items():
            if name in needed:
                try:
                    plan = plan_node(task, planning, RunRequest())
                except _InUseError:
                    plan = _as_recorded(task, planning)
                planning.available[name] = task.available_after(planning, plan, as_if_built=True)
                found[name] = _status(task, _shown(task, planning, plan, running.get(name, ())), window)
        if len(known.seen) > seen and not self._is_busy:
            self._context.cache.save(known, self._stamp)
        return [found[name] for name in names]

    def attempts(self, names: Sequence[str], days: Span) -> list[Attempt]:
        tasks, keys = self._context.tasks, self._known().keys
        nodes = {name: keys.get(str(tasks[name].node.table), "") for name in names}
        with self._records() as engine:
            entries = Ledger(engine).entries(nodes.values(), days)
        return [attempt for name, key in nodes.items() for attempt in attempts_of(tasks[name], entries.get(key, ()))]

    def schema_changes(self) -> dict[str, list[SchemaChange]]:
        keys = self._known().keys
        nodes = {name: keys.get(str(task.node.table), "") for name, task in self._context.tasks.items()}
        with self._records() as engine:
            logs = SchemaTables(engine).logs_of(list(nodes.values()))
        return {name: sorted((row.change for row in logs[key]), key=lambda c: c.day) for name, key in nodes.items()}

    @contextmanager
    def database(self) -> Iterator[Engine]:
        """The database itself, for what no copy holds."""
        try:
            with with_timeout(self._engine()) if self._database.file else self._engine() as engine:
                yield engine
        except _InUseError:
            raise BusyError(f"{self._database.file} is in use. Look again when the run has finished.") from None

    @contextmanager
    def _records(self) -> Iterator[Engine]:
        if self._database.file:
            with self._context.cache.engine() as engine:
                yield engine
        else:
            yield self._database.engine

    def _known(self) -> LedgerCache:
        cache, tables = self._context.cache, [task.node.table for task in self._context.tasks.values()]
        known, is_fresh = cache.load()
        if is_fresh and all(str(table) in known.keys for table in tables):
            return known
        with suppress(_InUseError), self._engine() as engine:
            known.seen.clear()
            known.refresh(engine, tables)
            if self._stamp:
                cache.save_ledger(engine)
        if self._is_busy and not known.keys and not cache.running():
            raise BusyError(
                f"{self._database.file} is in use by another program, and no run has left a copy of its state."
            )
        if self._stamp and not self._is_busy:
            cache.save(known, self._stamp)
        return known

    def _look(self, observe: Callable[[Engine], AvailableDays]) -> AvailableDays:
        with self._engine() as engine:
            return observe(engine)

    @contextmanager
    def _engine(self) -> Iterator[Engine]:
        # A run may have let go of the file for dbt's sake, and dbt does not wait for it.
        self._is_busy = self._is_busy or bool(self._database.file and self._context.cache.running())
        if self._is_busy:
            raise _InUseError
        try:
            yield self._database.engine
        except BusyError:
            self._is_busy = True
            raise _InUseError from None
        finally:
            if self._database.file:
                self._database.release()


def _as_recorded(task: Task, planning: PlanContext) -> NodePlan:
    summary = task.summary(planning)
    states = dict.fromkeys(summary.fingerprints, State.DONE)
    states |= {d: State.FAILED if it.status == Status.FAILED else State.HELD for d, it in summary.setbacks.items()}
    reasons = {day: task.worded(it.reason) for day, it in summary.setbacks.items()}
    return NodePlan(dict(sorted(states.items())), reasons=reasons)


def _shown(task: Task, planning: PlanContext, plan: NodePlan, running: Sequence[tuple[date, date]]) -> NodePlan:
    """With the days that a whole table was built on before, and those that are being built now."""
    if task.is_per_day and not running:
        return plan
    earlier = {} if task.is_per_day else dict.fromkeys(task.summary(planning).fingerprints, State.DONE)
    busy = [first + timedelta(n) for first, last in running for n in range((last - first).days + 1)]
    states = {**earlier, **plan.states, **dict.fromkeys(busy, State.RUNNING)}
    reasons = {**plan.reasons, **dict.fromkeys(busy, "A run is building it.")}
    return replace(plan, states=dict(sorted(states.items())), reasons=reasons)


def _status(task: Task, plan: NodePlan, window: Span) -> NodeStatus:
    first, last = window.first.date(), window.last.date()
    if window != Span():
        plan = replace(plan, states={day: state for day, state in plan.states.items() if first <= day <= last})
    stretches, node = plan.stretches(), task.node
    counting = [stretch for stretch in stretches if stretch.first not in plan.gaps]
    unfinished = next((stretch.first for stretch in counting if stretch.state not in (State.DONE, State.HELD)), None)
    return NodeStatus(node.name, node.kind, str(node.table), gravest(s.state for s in counting), stretches, unfinished)
