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
from dayfold.runs.attempts import attempts_of
from dayfold.runs.calendar import Wanted
from dayfold.runs.courtesy import briefly
from dayfold.runs.graph import upstream
from dayfold.runs.planner import Stock
from dayfold.runs.results import gravest
from dayfold.runs.scene import Knowledge, Scene
from dayfold.runs.site import Site, surveyed
from dayfold.runs.task import Survey, Task
from dayfold.schemas import SchemaChange
from dayfold.schemas.tables import SchemaTables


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


class Onlooker:
    """Opens a database file only if that has changed since the copy was made, is free, and for one look at a time."""

    def __init__(self, site: Site) -> None:
        self._site, self._database = site, site.database
        self._stamp = site.copy.stamp()
        self._is_busy = False

    def nodes(self, names: Sequence[str], window: Span) -> list[NodeStatus]:
        knowledge, running = self._knowledge(), self._site.copy.running()
        scene, seen = Scene(self._site.calendar, knowledge, self._look), len(knowledge.seen)
        needed = upstream(self._site.tasks, names)
        found = {}
        for name, task in self._site.tasks.items():
            if name in needed:
                try:
                    survey = surveyed(task, scene, Wanted())
                except _InUseError:
                    survey = _as_recorded(task, scene)
                scene.stocks[name] = task.stock_after(scene, survey, foreseen=True)
                found[name] = _status(task, _shown(task, scene, survey, running.get(name, ())), window)
        if len(knowledge.seen) > seen and not self._is_busy:
            self._site.copy.save(knowledge, self._stamp)
        return [found[name] for name in names]

    def attempts(self, names: Sequence[str], days: Span) -> list[Attempt]:
        tasks, keys = self._site.tasks, self._knowledge().keys
        nodes = {name: keys.get(str(tasks[name].node.table), "") for name in names}
        with self._records() as engine:
            entries = Ledger(engine).entries(nodes.values(), days)
        return [attempt for name, key in nodes.items() for attempt in attempts_of(tasks[name], entries.get(key, ()))]

    def schema_changes(self) -> dict[str, list[SchemaChange]]:
        keys = self._knowledge().keys
        nodes = {name: keys.get(str(task.node.table), "") for name, task in self._site.tasks.items()}
        with self._records() as engine:
            logs = SchemaTables(engine).logs_of(list(nodes.values()))
        return {name: sorted((row.change for row in logs[key]), key=lambda c: c.day) for name, key in nodes.items()}

    @contextmanager
    def glance(self) -> Iterator[Engine]:
        """The database itself, for what no copy holds."""
        try:
            with briefly(self._engine()) if self._database.file else self._engine() as engine:
                yield engine
        except _InUseError:
            raise BusyError(f"{self._database.file} is in use. Look again when the run has finished.") from None

    @contextmanager
    def _records(self) -> Iterator[Engine]:
        if self._database.file:
            with self._site.copy.engine() as engine:
                yield engine
        else:
            yield self._database.engine

    def _knowledge(self) -> Knowledge:
        copy, tables = self._site.copy, [task.node.table for task in self._site.tasks.values()]
        knowledge, is_fresh = copy.load()
        if is_fresh and all(str(table) in knowledge.keys for table in tables):
            return knowledge
        with suppress(_InUseError), self._engine() as engine:
            knowledge.seen.clear()
            knowledge.learn(engine, tables)
            if self._stamp:
                copy.save_ledger(engine)
        if self._is_busy and not knowledge.keys and not copy.running():
            raise BusyError(
                f"{self._database.file} is in use by another program, and no run has left a copy of its state."
            )
        if self._stamp and not self._is_busy:
            copy.save(knowledge, self._stamp)
        return knowledge

    def _look(self, observe: Callable[[Engine], Stock]) -> Stock:
        with self._engine() as engine:
            return observe(engine)

    @contextmanager
    def _engine(self) -> Iterator[Engine]:
        # A run may have let go of the file for dbt's sake, and dbt does not wait for it.
        self._is_busy = self._is_busy or bool(self._database.file and self._site.copy.running())
        if self._is_busy:
            raise _InUseError
        try:
            yield self._database.engine
        except BusyError:
            self._is_busy = True
            raise _InUseError from None
        finally:
            if self._database.file:
                self._database.let_go()


def _as_recorded(task: Task, scene: Scene) -> Survey:
    summary = task.summary(scene)
    states = dict.fromkeys(summary.fingerprints, State.DONE)
    states |= {d: State.FAILED if it.status == Status.FAILED else State.HELD for d, it in summary.setbacks.items()}
    reasons = {day: task.worded(it.reason) for day, it in summary.setbacks.items()}
    return Survey(dict(sorted(states.items())), reasons=reasons)


def _shown(task: Task, scene: Scene, survey: Survey, running: Sequence[tuple[date, date]]) -> Survey:
    """With the days that a whole table was built on before, and those that are being built now."""
    if task.is_per_day and not running:
        return survey
    earlier = {} if task.is_per_day else dict.fromkeys(task.summary(scene).fingerprints, State.DONE)
    busy = [first + timedelta(n) for first, last in running for n in range((last - first).days + 1)]
    states = {**earlier, **survey.states, **dict.fromkeys(busy, State.RUNNING)}
    reasons = {**survey.reasons, **dict.fromkeys(busy, "A run is building it.")}
    return replace(survey, states=dict(sorted(states.items())), reasons=reasons)


def _status(task: Task, survey: Survey, window: Span) -> NodeStatus:
    first, last = window.first.date(), window.last.date()
    if window != Span():
        survey = replace(survey, states={day: state for day, state in survey.states.items() if first <= day <= last})
    stretches, node = survey.stretches(), task.node
    counting = [stretch for stretch in stretches if stretch.first not in survey.excused]
    unfinished = next((stretch.first for stretch in counting if stretch.state not in (State.DONE, State.HELD)), None)
    return NodeStatus(node.name, node.kind, str(node.table), gravest(s.state for s in counting), stretches, unfinished)
