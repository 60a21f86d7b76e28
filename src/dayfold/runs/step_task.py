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
from dayfold.runs.calendar import RunRequest
from dayfold.runs.step_planner import COMING, AvailableDays, StepInput, StepPlan, StepRecipe, anchors_of, plan_step
from dayfold.runs.task import BuildContext, NodePlan, PlanContext, Task
from dayfold.steps.build import StepJob, build, preview
from dayfold.steps.reads import Operation, Read
from dayfold.steps.render import Step, StepDay
from dayfold.steps.spec import Materialized, StepSpec


@dataclass(frozen=True)
class _StepNodePlan(NodePlan):
    recipes: Sequence[tuple[StepRecipe, Collection[date]]] = ()  # each with the days that it is for
    zone: tzinfo = field(kw_only=True)


class StepTask(Task):
    def __init__(self, node: Node, tasks: Mapping[str, Task]) -> None:
        super().__init__(node, tasks)
        self.spec: StepSpec = node.spec
        self.is_per_day = self.spec.is_per_day
        self.has_table = self.spec.materialized not in (Materialized.SCRIPT, Materialized.DBT)
        self.runs_program = self.spec.materialized is Materialized.DBT

    def inputs(self) -> list[Input]:
        def described(read: Read) -> Input:
            back = read.days_back if read.operation is Operation.LIST and not read.partitions else None
            operation = read.whole or read.operation
            return Input(str(read.table), read.node, operation, read.layout, unbroken(read.partitions), back)

        return list(map(described, self.spec.reads_on()))

    def masked(self, text: str) -> str:
        return self.spec.library.secrets.masked(text)

    def available(self, versions: Mapping[date, str], failed: Collection[date]) -> AvailableDays:
        """A table that is replaced as a whole has one version, which stands on every day."""
        if self.is_per_day:
            return super().available(versions, failed)
        newest = COMING if COMING in versions.values() else max(versions.values(), default="")
        return AvailableDays({date.min: newest} if newest else {}, failed, True, date.max)

    def plan(self, planning: PlanContext, wanted: RunRequest) -> NodePlan:
        days, optional = self._days(planning, wanted)
        if not self.is_per_day:
            # The newest day whose inputs are there, of those from the one that is due.
            plans = (self._plan(planning, [day], (), wanted) for day in (*reversed(optional), days[-1]))
            return next(it for it in plans if days[-1] in it.states or State.WAITING not in it.states.values())
        return self._plan(planning, [*days, *optional], optional, wanted)

    def build(self, plan: NodePlan, work: BuildContext) -> None:
        assert isinstance(plan, _StepNodePlan)
        job = StepJob(
            self._step_days(plan), len(plan.todo), work.wanted.force, work.connect, work.listener, work.is_alone
        )
        build(self._step(plan), job)

    def preview(self, plan: NodePlan, engine: Engine) -> list[str]:
        assert isinstance(plan, _StepNodePlan)
        return preview(engine, self._step(plan), self._step_days(plan))

    @cached_property
    def _whole_upstream(self) -> dict[str, "StepTask"]:
        """The tables and views that it reads, directly or through others. Each day rests on what they read."""
        found: dict[str, StepTask] = {}
        for read in self.spec.reads_on():
            task = self.tasks[read.node] if read.node and read.whole else None
            if isinstance(task, StepTask) and not task.is_per_day:
                found |= {task.node.name: task, **task._whole_upstream}
        return found

    @cached_property
    def _holds_one_day(self) -> bool:
        return self.spec.follows_run_day or any(task._holds_one_day for task in self._whole_upstream.values())

    @cached_property
    def _inlined(self) -> dict[str, StepSpec]:
        upstream = self._whole_upstream.items() if self.is_per_day else ()
        return {name: task.spec for name, task in upstream if task.has_table and task._holds_one_day}

    def _reads(self, day: date | None) -> tuple[Read, ...]:
        """With the operation that each `ref` and `depends_on` amounts to."""
        found: dict[Read, None] = {}
        for task in (self, *self._whole_upstream.values()) if self.is_per_day else (self,):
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
        is_one_day = read.whole == "depends_on" and not upstream.skips_gaps
        return Operation.RUN_DAY if is_one_day else Operation.UP_TO

    def _need(
        self, planning: PlanContext, read: Read, days: Sequence[date] = (), anchors: Collection[date] = ()
    ) -> StepInput:
        if not read.node:
            return StepInput(read, planning.external(read, days, anchors))
        available, upstream = self.available_in(planning, read.node), self.tasks[read.node]
        if read.is_by_own_day and (upstream.is_per_day or read.operation is Operation.ALL):
            return StepInput(read, available, counts=not (self.is_per_day and read.node in self._whole_upstream))
        return StepInput(read, replace(planning.external(read, days, anchors), failed=available.failed))

    def _days(self, planning: PlanContext, wanted: RunRequest) -> tuple[list[date], list[date]]:
        """Those that are wanted, and after them those to build only if their inputs are known to be complete."""
        due, built = planning.calendar.due, self.summary(planning).fingerprints
        first = self.spec.start if self.is_per_day else due
        if not (first or wanted.has_start):
            firsts = [day for read in self._reads(None) if (day := self._need(planning, read).first_day)]
            first = min([max(firsts, default=due), *list(built)[:1]])
        days = wanted.days(first or due, due)
        if wanted.has_end:
            return days, []
        dated = [read for read in self._reads(None) if not (read.is_open_ended or read.partitions)]
        early = RunRequest().days(max(days[-1] + timedelta(1) if days else first or due, due), planning.calendar.today)
        if not (early and dated and all(self._need(planning, read, early).available.is_recorded for read in dated)):
            early = []
        return days, sorted({*early, *(day for day in built if self.is_per_day and day > due)} - set(days))

    def _plan(
        self, planning: PlanContext, days: Sequence[date], optional: Collection[date], wanted: RunRequest
    ) -> NodePlan:
        summary = self.summary(planning) if self.is_per_day else self._newest(self.summary(planning), days[0])
        recipes, whole = list(self._recipes(planning, days, summary)), StepPlan()
        for recipe, its in recipes:
            part = plan_step(recipe, its, summary, force=wanted.force)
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
                if not (need.available.days or isinstance(error := need.refusal(its), NotYetError)):
                    refused = [day for day in its if states.get(day) is State.WAITING]
                    states |= dict.fromkeys(refused, State.FAILED)
                    reasons |= dict.fromkeys(refused, str(error))

        def explain(stretch: Sequence[date], state: State) -> str:
            recipe = next(recipe for recipe, its in recipes if stretch[0] in its)
            return self.masked(_explained(recipe, stretch, state, summary))

        return _StepNodePlan(states, whole.todo, reasons, explain, recipes=recipes, zone=planning.calendar.zone)

    def _recipes(
        self, planning: PlanContext, days: Sequence[date], summary: Summary
    ) -> Iterator[tuple[StepRecipe, Sequence[date]]]:
        specs = [self.spec, *(task.spec for task in self._whole_upstream.values() if self.is_per_day)]
        groups: dict[tuple[Read, ...], list[date]] = defaultdict(list)
        if any(spec.trace.varies for spec in specs):
            for day in days:
                groups[self._reads(day)].append(day)
        elif days:
            groups[self._reads(None)] = list(days)
        for reads, its in groups.items():
            is_open = any(read.is_open_ended for read in reads)
            anchors = {at for day in its if is_open for at in anchors_of(summary.fingerprints.get(day, ""))}
            needs = [self._need(planning, read, its, anchors if read.is_open_ended else ()) for read in reads]
            definition = "".join(spec.definition for spec in specs) + self._day_suffix(planning, its[0], reads)
            is_chain = self.spec.trace.reads_itself and self.spec.materialized is Materialized.DAILY
            yield StepRecipe(definition, needs, not self.is_per_day, is_chain), its

    def _day_suffix(self, planning: PlanContext, day: date, reads: Sequence[Read]) -> str:
        """What else makes a whole table stale: another run day or, if nothing tells of its inputs, a new day."""
        if self.is_per_day or (self.spec.materialized is Materialized.VIEW and not self.spec.follows_run_day):
            return ""
        return f"/{day}" if self.spec.follows_run_day else "" if reads else f"/{planning.calendar.today}"

    def _newest(self, summary: Summary, day: date) -> Summary:
        """Only the last outcome counts, whichever day it was recorded for."""
        last = max(summary.versions, key=summary.versions.__getitem__, default=None)
        is_relevant = last and (last == day or not self.spec.follows_run_day)
        return replace(summary, fingerprints={day: summary.fingerprints[last]} if last and is_relevant else {})

    def _step(self, plan: _StepNodePlan) -> Step:
        return Step(self.node.name, self.node.table, self.spec, plan.zone, self._inlined)

    def _step_days(self, plan: _StepNodePlan) -> Iterator[StepDay]:
        """Days that failed before come last, so that they cannot keep the others from being tried."""
        recipes = {day: recipe for recipe, days in plan.recipes for day in days}
        for day in sorted(plan.todo, key=lambda d: (plan.states[d] is State.FAILED and not recipes[d].reads_itself, d)):
            inputs = {need.read: need.read.choose(day, need.available.days) for need in recipes[day].needs}
            yield StepDay(day, plan.todo[day], inputs)


def _between(need: StepInput, days: Sequence[date], wanted: RunRequest) -> list[date]:
    """The days on which a weekly or monthly input has nothing to give."""
    read, available = need.read, need.available
    if (
        not read.is_exact
        or read.partitions
        or read.days_back > 1
        or wanted.awaits(days, available.days, available.versions)
    ):
        return []
    return [day for day in days if day not in available.versions]


def _explained(recipe: StepRecipe, days: Sequence[date], state: State, summary: Summary) -> str:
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
