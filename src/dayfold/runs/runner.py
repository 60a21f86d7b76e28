"""Building nodes side by side, each after those that it depends on. One thread plans, and others build."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from graphlib import TopologicalSorter

from dayfold.ledger import Change, Entry, Ledger, Status
from dayfold.model.days import unbroken
from dayfold.model.errors import BusyError, DayfoldError
from dayfold.model.events import Event, NodeFinished, NodeStarted, Statement
from dayfold.model.outcomes import Attempt, NodeResult, State
from dayfold.runs.attempts import attempts_of
from dayfold.runs.calendar import Wanted
from dayfold.runs.copy import HEARTBEAT_SECONDS
from dayfold.runs.results import RunResult, gravest
from dayfold.runs.scene import Scene
from dayfold.runs.site import Site, surveyed
from dayfold.runs.task import Survey, Task, Work

_PUBLISH_SECONDS = 10  # between copies of the state during a run
_LONGEST_PAUSE = 3_600
_UNFINISHED = (State.FAILED, State.BLOCKED, State.WAITING)


@dataclass(frozen=True)
class Policy:
    threads: int = 4
    retries: Mapping[str, int] = field(default_factory=dict)  # by node
    retry_seconds: float = 5


@dataclass
class _Turn:
    """One node on its way through the run."""

    task: Task
    wanted: Wanted
    survey: Survey
    started: float = field(default_factory=time.monotonic)
    tries: int = 0
    attempts: list[Attempt] = field(default_factory=list)


class Runner:
    def __init__(self, site: Site, wanted: Mapping[str, Wanted], policy: Policy) -> None:
        """`wanted` has the nodes to run."""
        self._site, self._wanted, self._policy = site, wanted, policy
        self._database, self._tell = site.database, site.database.session.listener
        self._knowledge = replace(site.copy.load()[0], seen={})
        self._scene = Scene(site.calendar, self._knowledge, lambda look: look(site.database.engine))
        self._order = TopologicalSorter({name: task.node.depends_on for name, task in site.tasks.items()})
        self._queued: list[_Turn] = []
        self._building: dict[Future[None], _Turn] = {}
        self._results: dict[str, NodeResult] = {}
        self._stopping = threading.Event()
        self._published = time.monotonic()

    def run(self) -> RunResult:
        before = dict(self._knowledge.summaries)
        self._learn(*self._site.tasks.values())
        self._order.prepare()
        try:
            with ThreadPoolExecutor(self._policy.threads, "dayfold") as pool:
                try:
                    while self._order.is_active():
                        self._advance(pool)
                finally:
                    self._stopping.set()
        finally:
            with suppress(DayfoldError):
                self._learn(*(turn.task for turn in self._building.values()))
                if before != self._knowledge.summaries or not self._site.copy.has_ledger:
                    self._site.copy.save_ledger(self._database.engine)
                self._database.let_go()
                self._site.copy.save(self._knowledge, self._site.copy.stamp())
            self._site.copy.note_running({})
        return RunResult([self._results[name] for name in self._site.tasks if name in self._results])

    def rehearse(self) -> RunResult:
        """A dry run, in which each node is surveyed as if those before it had been built."""
        self._learn(*self._site.tasks.values())
        results = []
        for name, wanted in self._wanted.items():
            task = self._site.tasks[name]
            survey = surveyed(task, self._scene, wanted)
            hopeful = replace(survey, states={**survey.states, **dict.fromkeys(survey.todo, State.MISSING)})
            self._scene.stocks[name] = task.stock_after(self._scene, hopeful, foreseen=True)
            statements = task.preview(survey, self._database.engine) if survey.todo else ()
            results.append(replace(_result(_Turn(task, wanted, hopeful)), built=sorted(survey.todo), sql=statements))
        return RunResult(results, dry_run=True)

    def _advance(self, pool: ThreadPoolExecutor) -> None:
        while names := self._order.get_ready():
            for name in names:
                self._begin(name)
                self._start_queued(pool)
        self._start_queued(pool, may_lend=True)
        running = {turn.task.node.name: unbroken(sorted(turn.survey.todo)) for turn in self._building.values()}
        self._site.copy.note_running(running)
        for future in wait(self._building, HEARTBEAT_SECONDS, FIRST_COMPLETED).done:
            failure = future.exception()
            if failure and not isinstance(failure, DayfoldError | OSError):
                raise failure
            self._settle(self._building.pop(future), failure)
        if self._database.file and time.monotonic() - self._published > _PUBLISH_SECONDS and not self._is_lent:
            self._site.copy.save_ledger(self._database.engine)
            self._site.copy.save(self._knowledge, None)
            self._published = time.monotonic()

    def _begin(self, name: str) -> None:
        if name not in self._wanted:
            self._order.done(name)
            return
        task, wanted = self._site.tasks[name], self._wanted[name]
        turn = _Turn(task, wanted, surveyed(task, self._scene, wanted))
        if turn.survey.todo or turn.survey.insists:
            self._queued.append(turn)
        else:
            self._finish(turn)

    def _needs_file(self, turn: _Turn) -> bool:
        return turn.task.calls_out and self._database.file is not None

    @property
    def _is_lent(self) -> bool:
        return any(map(self._needs_file, self._building.values()))

    def _start_queued(self, pool: ThreadPoolExecutor, may_lend: bool = False) -> None:
        for turn in list(self._queued):
            if len(self._building) >= self._policy.threads or self._is_lent:
                return
            is_alone = self._needs_file(turn)
            if is_alone and (self._building or not may_lend):
                continue
            self._queued.remove(turn)
            try:
                # Builders that start together would conflict in making these.
                Ledger(engine := self._database.engine).prepare()
                if turn.task.has_table:
                    engine.create_schema_of(engine.resolve(turn.task.node.table))
            except DayfoldError as error:
                self._settle(turn, error)
                continue
            if is_alone:
                self._database.let_go()
            if not turn.tries:
                turn.started = time.monotonic()
                self._tell(NodeStarted(turn.task.node.name))
            self._building[pool.submit(self._build, turn, is_alone)] = turn

    def _build(self, turn: _Turn, is_alone: bool) -> None:
        has_stopped = False

        def listen(event: Event) -> None:
            nonlocal has_stopped
            if self._stopping.is_set() and not has_stopped:  # once, so that it can clean up
                has_stopped = True
                raise KeyboardInterrupt
            self._tell(Statement(turn.task.masked(event.text)) if isinstance(event, Statement) else event)

        pause = min(self._policy.retry_seconds * 2 ** (turn.tries - 1), _LONGEST_PAUSE) if turn.tries else 0
        if not self._stopping.wait(pause):
            turn.task.build(turn.survey, Work(turn.wanted, lambda: self._database.connect(listen), listen, is_alone))

    def _settle(self, turn: _Turn, error: BaseException | None) -> None:
        task, scene = turn.task, self._scene
        before = self._knowledge.summary(task.node.table).last_seq
        turn.tries, turn.wanted = turn.tries + 1, replace(turn.wanted, force=False, rebuild=False, accept=())
        if not task.has_table:
            self._knowledge.seen.clear()
        self._learn(task)
        survey = surveyed(task, scene, turn.wanted)
        blamed = self._record_failure(task, survey, error) if error else {}
        node = self._knowledge.keys[str(task.node.table)]
        attempts = attempts_of(task, Ledger(self._database.engine).entries([node], after=before).get(node, ()))
        turn.attempts += attempts
        has_failed = error or any(attempt.status == Status.FAILED for attempt in attempts)
        if has_failed and turn.tries <= self._policy.retries.get(task.node.name, 0) and (survey.todo or survey.insists):
            turn.survey = survey
            self._queued.append(turn)
            return
        turn.survey = _concluded(survey, blamed, bool(has_failed))
        self._finish(turn)

    def _record_failure(self, task: Task, survey: Survey, error: BaseException) -> Mapping[date, str]:
        blamed = task.blame(error, sorted(survey.todo) or list(survey.states) or [self._site.calendar.due])
        entries = [
            Entry(datetime.combine(day, datetime.min.time()), Status.FAILED, survey.todo.get(day, ""), reason=reason)
            for day, reason in blamed.items()
        ]
        if not isinstance(error, BusyError):  # the other writer's outcome is the one that counts
            with suppress(DayfoldError):
                ledger = Ledger(self._database.engine)
                with ledger.writing(ledger.node_of(task.node.table)) as record:
                    ledger.commit(record, Change(record.kind, record.settings, entries))
                self._learn(task)
        return blamed

    def _finish(self, turn: _Turn) -> None:
        name = turn.task.node.name
        self._scene.stocks[name] = turn.task.stock_after(self._scene, turn.survey, foreseen=False)
        self._results[name] = _result(turn)
        self._order.done(name)
        self._tell(NodeFinished(self._results[name]))

    def _learn(self, *tasks: Task) -> None:
        if tasks:
            self._knowledge.learn(self._database.engine, [task.node.table for task in tasks])


def _concluded(survey: Survey, blamed: Mapping[date, str], has_failed: bool) -> Survey:
    """After the last try, a day that is still to do was given up with the one that failed, or changed meanwhile."""
    left = [day for day in survey.todo if survey.states[day] is not State.FAILED]
    state, reason = (
        (State.BLOCKED, "It was left when another day failed.")
        if has_failed
        else (State.WAITING, "Its input changed during the run.")
    )
    states = {**survey.states, **dict.fromkeys(left, state), **dict.fromkeys(blamed, State.FAILED)}
    reasons = {**survey.reasons, **dict.fromkeys(left, reason), **blamed}
    return replace(survey, states=dict(sorted(states.items())), reasons=reasons)


def _result(turn: _Turn) -> NodeResult:
    survey = turn.survey
    if turn.wanted.is_default and survey.excused:
        survey = replace(survey, states={day: it for day, it in survey.states.items() if day not in survey.excused})
    problems = [stretch for stretch in survey.stretches() if stretch.state in (*_UNFINISHED, State.HELD)]
    done = [attempt for attempt in turn.attempts if attempt.status == Status.DONE]
    built = {attempt.day.date() for attempt in done}
    return NodeResult(
        turn.task.node.name,
        turn.task.node.kind,
        gravest(stretch.state for stretch in problems if stretch.state in _UNFINISHED),
        sorted(built),
        sum(state is State.DONE and day not in built for day, state in survey.states.items()),
        problems,
        sum(attempt.rows for attempt in done),
        time.monotonic() - turn.started,
        turn.attempts,
    )
