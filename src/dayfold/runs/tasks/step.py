"""A SQL step or dbt step in a run."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta, tzinfo
from functools import cached_property

from dayfold.engines import Engine
from dayfold.ledger import Summary
from dayfold.model.days import unbroken
from dayfold.model.errors import DayfoldError, NotYetError
from dayfold.model.nodes import Node
from dayfold.model.outcomes import Input, State
from dayfold.runs.calendar import Wanted
from dayfold.runs.planner import COMING, Need, Plan, Recipe, Stock, anchors_of, plan
from dayfold.runs.scene import Scene
from dayfold.runs.task import Survey, Task, Work
from dayfold.runs.tasks.dumps import DumpTask
from dayfold.steps.build import Job, build, preview
from dayfold.steps.reads import Operation, Read
from dayfold.steps.spec import Materialized, StepSpec
from dayfold.steps.writer import Order, Step


@dataclass(frozen=True)
class _StepSurvey(Survey):
    recipes: Sequence[tuple[Recipe, Collection[date]]] = ()  # each with the days that it is for
    zone: tzinfo = field(kw_only=True)


class StepTask(Task):
    def __init__(self, node: Node, tasks: Mapping[str, Task]) -> None:
        super().__init__(node, tasks)
        self.spec: StepSpec = node.spec
        self.is_per_day = self.spec.is_per_day
        self.has_table = self.spec.materialized not in (Materialized.SCRIPT, Materialized.DBT)
        self.calls_out = self.spec.materialized is Materialized.DBT

    def inputs(self) -> list[Input]:
        def described(read: Read) -> Input:
            back = read.days_back if read.operation is Operation.LIST and not read.partitions else None
            operation = read.whole or read.operation
            return Input(str(read.table), read.node, operation, read.layout, unbroken(read.partitions), back)

        return list(map(described, self.spec.reads_on()))

    def masked(self, text: str) -> str:
        return self.spec.library.secrets.masked(text)

    def stock(self, versions: Mapping[date, str], failed: Collection[date]) -> Stock:
        """A table that is replaced as a whole has one version, which stands on every day."""
        if self.is_per_day:
            return super().stock(versions, failed)
        newest = COMING if COMING in versions.values() else max(versions.values(), default="")
        return Stock({date.min: newest} if newest else {}, failed, True, date.max)

    def survey(self, scene: Scene, wanted: Wanted) -> Survey:
        days, optional = self._days(scene, wanted)
        if not self.is_per_day:
            # The newest day whose inputs are there, of those from the one that is due.
            surveys = (self._survey(scene, [day], (), wanted) for day in (*reversed(optional), days[-1]))
            return next(it for it in surveys if days[-1] in it.states or State.WAITING not in it.states.values())
        return self._survey(scene, [*days, *optional], optional, wanted)

    def build(self, survey: Survey, work: Work) -> None:
        assert isinstance(survey, _StepSurvey)
        job = Job(self._orders(survey), len(survey.todo), work.wanted.force, work.connect, work.listener, work.is_alone)
        build(self._step(survey), job)

    def preview(self, survey: Survey, engine: Engine) -> list[str]:
        assert isinstance(survey, _StepSurvey)
        return preview(engine, self._step(survey), self._orders(survey))

    @cached_property
    def _beneath(self) -> dict[str, "StepTask"]:
        """The tables and views that it reads, directly or through others. Each day rests on what they read."""
        found: dict[str, StepTask] = {}
        for read in self.spec.reads_on():
            task = self.tasks[read.node] if read.node and read.whole else None
            if isinstance(task, StepTask) and not task.is_per_day:
                found |= {task.node.name: task, **task._beneath}
        return found

    @cached_property
    def _holds_one_day(self) -> bool:
        return self.spec.follows_run_day or any(task._holds_one_day for task in self._beneath.values())

    @cached_property
    def _inlined(self) -> dict[str, StepSpec]:
        beneath = self._beneath.items() if self.is_per_day else ()
        return {name: task.spec for name, task in beneath if task.has_table and task._holds_one_day}

    def _reads(self, day: date | None) -> tuple[Read, ...]:
        """With the operation that each `ref` and `depends_on` amounts to."""
        found: dict[Read, None] = {}
        for task in (self, *self._beneath.values()) if self.is_per_day else (self,):
            for read in task.spec.reads_on(day):
                if read.node and read.node not in task.node.depends_on:
                    raise DayfoldError(f"It reads {read.node} only on some days. Add it to depends_on in its config.")
                if read.whole and not (read.whole == "ref" and read.node in self._inlined):
                    found[replace(read, operation=self._operation(task, self.tasks[read.node or ""], read))] = None
                elif not read.whole:
                    found[read] = None
        return tuple(found)

    def _operation(self, reader: "StepTask", upstream: Task, read: Read) -> Operation:
        if not (upstream.is_per_day and (reader.is_per_day or reader._holds_one_day)):
            return Operation.ALL
        is_one_day = read.whole == "depends_on" and not (isinstance(upstream, DumpTask) and upstream.forgives_gaps)
        return Operation.RUN_DAY if is_one_day else Operation.UP_TO

    def _need(self, scene: Scene, read: Read, days: Sequence[date] = (), anchors: Collection[date] = ()) -> Need:
        if not read.node:
            return Need(read, scene.external(read, days, anchors))
        stock, upstream = self.stock_of(scene, read.node), self.tasks[read.node]
        if read.is_by_own_day and (upstream.is_per_day or read.operation is Operation.ALL):
            return Need(read, stock, counts=not (self.is_per_day and read.node in self._beneath))
        return Need(read, replace(scene.external(read, days, anchors), failed=stock.failed))

    def _days(self, scene: Scene, wanted: Wanted) -> tuple[list[date], list[date]]:
        """Those that are wanted, and after them those to build only if their inputs are known to be complete."""
        due, built = scene.calendar.due, self.summary(scene).fingerprints
        first = self.spec.start if self.is_per_day else due
        if not (first or wanted.has_start):
            firsts = [day for read in self._reads(None) if (day := self._need(scene, read).first_day)]
            first = min([max(firsts, default=due), *list(built)[:1]])
        days = wanted.days(first or due, due)
        if wanted.has_end:
            return days, []
        dated = [read for read in self._reads(None) if not (read.is_open_ended or read.partitions)]
        early = Wanted().days(max(days[-1] + timedelta(1) if days else first or due, due), scene.calendar.today)
        if not (early and dated and all(self._need(scene, read, early).stock.is_recorded for read in dated)):
            early = []
        return days, sorted({*early, *(day for day in built if self.is_per_day and day > due)} - set(days))

    def _survey(self, scene: Scene, days: Sequence[date], optional: Collection[date], wanted: Wanted) -> Survey:
        summary = self.summary(scene) if self.is_per_day else self._newest(self.summary(scene), days[0])
        recipes, whole = list(self._recipes(scene, days, summary)), Plan()
        for recipe, its in recipes:
            part = plan(recipe, its, summary, force=wanted.force)
            whole.states |= part.states
            whole.todo |= part.todo
        states = dict(sorted(whole.states.items())) if len(recipes) > 1 else whole.states
        between = {day for recipe, its in recipes for need in recipe.needs for day in _between(need, its, wanted)}
        for day in between.union(optional) if self.is_per_day else ():
            if states[day] is State.WAITING:
                del states[day]
        reasons = {day: it.reason for day, it in summary.setbacks.items() if states.get(day) is State.FAILED}
        for recipe, its in recipes:
            for need in recipe.needs:
                if not (need.stock.days or isinstance(error := need.refusal(its), NotYetError)):
                    refused = [day for day in its if states.get(day) is State.WAITING]
                    states |= dict.fromkeys(refused, State.FAILED)
                    reasons |= dict.fromkeys(refused, str(error))

        def explain(stretch: Sequence[date], state: State) -> str:
            recipe = next(recipe for recipe, its in recipes if stretch[0] in its)
            return self.masked(_explained(recipe, stretch, state, summary))

        return _StepSurvey(states, whole.todo, reasons, explain, recipes=recipes, zone=scene.calendar.zone)

    def _recipes(self, scene: Scene, days: Sequence[date], summary: Summary) -> Iterator[tuple[Recipe, Sequence[date]]]:
        specs = [self.spec, *(task.spec for task in self._beneath.values() if self.is_per_day)]
        groups: dict[tuple[Read, ...], list[date]] = defaultdict(list)
        if any(spec.trace.varies for spec in specs):
            for day in days:
                groups[self._reads(day)].append(day)
        elif days:
            groups[self._reads(None)] = list(days)
        for reads, its in groups.items():
            is_open = any(read.is_open_ended for read in reads)
            anchors = {at for day in its if is_open for at in anchors_of(summary.fingerprints.get(day, ""))}
            needs = [self._need(scene, read, its, anchors if read.is_open_ended else ()) for read in reads]
            definition = "".join(spec.definition for spec in specs) + self._occasion(scene, its[0], reads)
            is_chain = self.spec.trace.reads_itself and self.spec.materialized is Materialized.DAILY
            yield Recipe(definition, needs, not self.is_per_day, is_chain), its

    def _occasion(self, scene: Scene, day: date, reads: Sequence[Read]) -> str:
        """What else makes a whole table stale: another run day or, if nothing tells of its inputs, a new day."""
        if self.is_per_day or (self.spec.materialized is Materialized.VIEW and not self.spec.follows_run_day):
            return ""
        return f"/{day}" if self.spec.follows_run_day else "" if reads else f"/{scene.calendar.today}"

    def _newest(self, summary: Summary, day: date) -> Summary:
        """Only the last outcome counts, whichever day it was recorded for."""
        last = max(summary.versions, key=summary.versions.__getitem__, default=None)
        is_relevant = last and (last == day or not self.spec.follows_run_day)
        return replace(summary, fingerprints={day: summary.fingerprints[last]} if last and is_relevant else {})

    def _step(self, survey: _StepSurvey) -> Step:
        return Step(self.node.name, self.node.table, self.spec, survey.zone, self._inlined)

    def _orders(self, survey: _StepSurvey) -> Iterator[Order]:
        """Days that failed before come last, so that they cannot keep the others from being tried."""
        recipes = {day: recipe for recipe, days in survey.recipes for day in days}
        for day in sorted(
            survey.todo, key=lambda d: (survey.states[d] is State.FAILED and not recipes[d].reads_itself, d)
        ):
            inputs = {need.read: need.read.choose(day, need.stock.days) for need in recipes[day].needs}
            yield Order(day, survey.todo[day], inputs)


def _between(need: Need, days: Sequence[date], wanted: Wanted) -> list[date]:
    """The days on which a weekly or monthly input has nothing to give."""
    read, stock = need.read, need.stock
    if not read.is_exact or read.partitions or read.days_back > 1 or wanted.awaits(days, stock.days, stock.versions):
        return []
    return [day for day in days if day not in stock.versions]


def _explained(recipe: Recipe, days: Sequence[date], state: State, summary: Summary) -> str:
    if state is State.BLOCKED:
        failed = dict.fromkeys(need.read.node for need in recipe.needs if need.is_blocked(days[0]))
        return f"It needs days of {', '.join(map(str, failed)) or 'its own'} that failed or are blocked."
    if state is State.WAITING:
        short = [(need, need.tokens(days)) for need in recipe.needs]
        lacking = [
            (need, [d for d, token in zip(days, tokens, strict=True) if token is None]) for need, tokens in short
        ]
        refusals = dict.fromkeys(str(need.refusal(its)) for need, its in lacking if its)
        return " ".join(refusals) or "It reads its own table, which lacks the day before."
    if state is State.STALE:
        is_same = summary.fingerprints[days[0]].startswith(recipe.definition.partition("/")[0])
        return "What it read has changed." if is_same else "Its text has changed."
    return ""
