"""The nodes that take in a source's dumps, which are feeds, histories and drift logs, and the list of all kinds."""

import json
import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time

from dayfold.engines import Engine
from dayfold.feeds import plan as feed_plan
from dayfold.history.fold import FoldJob, fold
from dayfold.history.plan import Wanted
from dayfold.history.results import BadDumpsError, NewestHeldError
from dayfold.ledger import Change, Entry, Ledger, Status, Summary
from dayfold.ledger.rows import to_json
from dayfold.ledger.summary import Setback
from dayfold.model.days import days_span, unbroken
from dayfold.model.errors import NotYetError
from dayfold.model.flags import as_options
from dayfold.model.names import DAY
from dayfold.model.nodes import Node
from dayfold.model.outcomes import Input, State
from dayfold.runs.calendar import RunRequest, is_daily
from dayfold.runs.graph import GraphNode, impact
from dayfold.runs.step_planner import AvailableDays
from dayfold.runs.step_task import StepTask
from dayfold.runs.task import BuildContext, NodePlan, PlanContext, Task
from dayfold.schemas.drift import SEEN, DriftJob, drift
from dayfold.sources import Dump, ReadOptions, SourceSpec, open_source
from dayfold.sources.shards import Shards

DailyDumps = Mapping[date, Sequence[str]]  # the fingerprints of each day's dumps, oldest day first

_GAP = "No dump has arrived, though later ones have."
_BEHIND = "Nothing was taken from it. This fails until the day is corrected or a later one arrives."
_UNSETTLED = (State.FAILED, State.STALE, State.MISSING)


class DumpTask(Task):
    skips_gaps = True

    @property
    @abstractmethod
    def source(self) -> SourceSpec: ...

    @abstractmethod
    def take(self, engine: Engine, wanted: RunRequest, days: Sequence[date]) -> None:
        """Take in what is new or changed in the wanted spans. `days` are those that the plan found so."""

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions()

    def is_as_recorded(self, summary: Summary) -> bool:
        """Whether its options are those that it was last built with."""
        return True

    def worded(self, message: str) -> str:
        return as_options(message)

    def inputs(self) -> list[Input]:
        kind, _, table = self.source.address.partition(":")
        if kind.lower() != "table":
            return []
        layout = "sharded" if table.endswith("*") else "partitioned" if self.source.day_column else None
        return [Input(table, self._upstream, "source", layout)]

    def graph_node(self, retries: int) -> GraphNode:
        files = re.sub(r"://[^/@]*:[^/]*@", "://", self.source.address) if self.source.kind == "files" else None
        return replace(super().graph_node(retries), files=files)

    def arrived(self, planning: PlanContext) -> DailyDumps:
        if self._is_live:
            return {}
        if self._upstream and self.source.day_column == DAY and self.tasks[self._upstream].is_per_day:
            return {day: [version] for day, version in self.available_in(planning, self._upstream).versions.items()}
        if self.source.kind == "table":

            def observe(engine: Engine) -> AvailableDays:
                dumps = by_day((d, d.fingerprint) for d in open_source(self.source, engine, self.reading).dumps())
                return AvailableDays({day: " ".join(fingerprints) for day, fingerprints in dumps.items()})

            seen = planning.observed(f"{self.node.name} {self.source.address} {self.source.day_column}", observe)
            return {day: joined.split() for day, joined in seen.versions.items()}
        if self.node.name not in planning.listed:
            planning.listed[self.node.name] = self.listed()
        return planning.listed[self.node.name]

    def listed(self) -> DailyDumps:
        from dayfold.sources.listing import Listing

        return by_day((dump, dump.fingerprint) for dump in Listing.of(self.source.address).dumps())

    def state(self, day: date, fingerprints: Sequence[str], summary: Summary) -> State:
        """Of a day that has arrived."""
        built, setback = summary.fingerprints.get(day, ""), summary.setbacks.get(day)
        token, refused = "".join(fingerprints), setback.fingerprint if setback else ""
        if built == token and not setback:
            return State.DONE
        if setback and setback.status == Status.FAILED:
            if refused == token:
                return State.FAILED
        elif summary.checked.get(day) == token:
            return State.DONE if built and not setback else State.HELD
        elif setback and any(f in refused for f in fingerprints) and all(f in built + refused for f in fingerprints):
            return State.HELD
        if all(fingerprint in built for fingerprint in fingerprints):
            return State.DONE
        return State.STALE if built else State.MISSING

    def plan(self, planning: PlanContext, wanted: RunRequest) -> NodePlan:
        summary, arrived, due = self.summary(planning), self.arrived(planning), planning.calendar.due
        known = sorted({*arrived, *summary.fingerprints})
        days = wanted.days(known[0] if known else due, max([due, *known[-1:]]))
        awaits = wanted.awaits(days, known, arrived)
        blocked = self.available_in(planning, self._upstream).failed if self._upstream else ()
        states: dict[date, State] = {}
        for day in days:
            if day in arrived:
                states[day] = self.state(day, arrived[day], summary)
            elif day in summary.fingerprints:
                states[day] = State.DONE
            elif day in blocked or (awaits and not self._is_live):
                states[day] = State.BLOCKED if day in blocked else State.WAITING
        reasons = {day: _reason(setback) for day, setback in summary.setbacks.items() if day in arrived}
        newest = max(arrived, default=date.min)
        if states.get(newest) is State.HELD and newest in reasons and summary.setbacks[newest].status == Status.HELD:
            states[newest] = State.FAILED
        elif states.get(newest) is State.HELD and newest not in reasons and self._upstream:
            states[newest], reasons[newest] = State.FAILED, f"{self._upstream} has no rows for it. {_BEHIND}"
        reasons = {day: reason for day, reason in reasons.items() if states.get(day) in (State.FAILED, State.HELD)}
        last = known[-1] if known else date.min
        gaps = {day: _GAP for day, state in states.items() if state is State.WAITING and day < last}
        redoes = wanted.force or wanted.rebuild
        todo = [day for day, state in states.items() if (redoes or state in _UNSETTLED) and day in arrived]
        always_build = self._is_live or bool(known and (wanted.accept or not self.is_as_recorded(summary)))
        tokens = {day: "".join(arrived[day]) for day in todo}
        return NodePlan(states, tokens, reasons | gaps, self._explained, gaps, always_build, summary.checked)

    def build(self, plan: NodePlan, work: BuildContext) -> None:
        with work.connect() as engine:
            self.take(engine, work.wanted, list(plan.todo))
            # Other days may have been read again, as when the source gains a column, and so have lost their notes.
            settled = {day: token for day, token in plan.checked.items() if plan.states.get(day) is State.DONE}
            self.note_checked(engine, {**settled, **plan.todo})

    def available(self, versions: Mapping[date, str], failed: Collection[date]) -> AvailableDays:
        days = list(versions)
        if self._is_live or not is_daily(days):
            return AvailableDays(versions, failed, True, date.max)
        return AvailableDays(versions, failed, True, days[-1] if days and self.skips_gaps else date.min)

    def note_checked(self, engine: Engine, tokens: Mapping[date, str], *, all_of_them: bool = False) -> None:
        """Where the node's own entries do not show that an input was dealt with, it would stay stale for ever."""
        ledger = Ledger(engine)
        node = ledger.node_of(self.node.table)
        summary = ledger.summaries([node])[node]
        entries = [
            Entry(datetime.combine(day, time.min), Status.CHECKED, token, seconds=0)
            for day, token in tokens.items()
            if all_of_them or self.is_unrecorded(day, token, summary)
        ]
        if entries:
            with ledger.writing(node) as record:
                ledger.commit(record, Change(record.kind, record.settings, entries))

    def is_unrecorded(self, day: date, token: str, summary: Summary) -> bool:
        setback = summary.setbacks.get(day)
        is_held = setback and setback.status != Status.FAILED and setback.fingerprint == token
        return not is_held and summary.checked.get(day) != token and self.state(day, [token], summary) is not State.DONE

    @property
    def _upstream(self) -> str | None:
        """The node whose table is the source."""
        sources = (n for n in self.node.depends_on if self.source.address == f"table:{self.tasks[n].node.table}")
        return next(sources, None)

    @property
    def _is_live(self) -> bool:
        source = self.source
        is_plain_table = source.kind == "table" and not (source.address.endswith("*") or source.day_column)
        return is_plain_table or source.kind == "query"

    def _explained(self, days: Sequence[date], state: State) -> str:
        return {
            State.WAITING: f"{self._upstream} lacks it." if self._upstream else "No dump has arrived.",
            State.BLOCKED: f"{self._upstream} failed.",
            State.STALE: "Its dump has changed.",
            State.HELD: "Its dump is empty or has lost files, so nothing was taken from it.",
        }.get(state, "")


def by_day(dumps: Iterable[tuple[Dump, str]]) -> DailyDumps:
    found: dict[date, list[str]] = {}
    for dump, fingerprint in dumps:
        found.setdefault(dump.moment.date(), []).append(fingerprint)
    return found


def _reason(setback: Setback) -> str:
    return "It was retracted." if setback.status == Status.RETRACTED else as_options(setback.reason)


class FeedTask(DumpTask):
    skips_gaps = False

    @property
    def source(self) -> SourceSpec:
        source: SourceSpec = self.node.spec.source
        return source

    def listed(self) -> DailyDumps:
        return by_day((dump, feed_plan.fingerprint(self.node.spec, dump)) for dump in feed_plan.arrived(self.node.spec))

    def state(self, day: date, fingerprints: Sequence[str], summary: Summary) -> State:
        """A day that does not load has failed, and is tried again. One that has merely lost files is held."""
        if day in summary.setbacks and summary.setbacks[day].fingerprint == fingerprints[0]:
            return State.FAILED
        built = summary.fingerprints.get(day)
        if built == fingerprints[0]:
            return State.DONE
        return State.HELD if summary.checked.get(day) == fingerprints[0] else State.STALE if built else State.MISSING

    def is_unrecorded(self, day: date, token: str, summary: Summary) -> bool:
        setback = summary.setbacks.get(day)
        return bool(setback and setback.status == Status.FAILED and summary.fingerprints.get(day) == token)

    def take(self, engine: Engine, wanted: RunRequest, days: Sequence[date]) -> None:
        from dayfold.feeds.load import load

        if spans := [*(days_span(*run) for run in unbroken(days)), *wanted.accept]:
            choice = feed_plan.Choice(spans, force=wanted.force, accept=wanted.accept, respell=wanted.spans)
            result = load(engine, self.node.spec, choice)
            if incomplete := {moment.date() for moment in result.incomplete}:
                tokens = {day: its[0] for day, its in self.listed().items() if day in incomplete}
                self.note_checked(engine, tokens, all_of_them=True)


class HistoryTask(DumpTask):
    @property
    def source(self) -> SourceSpec:
        source: SourceSpec = self.node.spec.source
        return source

    @property
    def reading(self) -> ReadOptions:
        reading: ReadOptions = self.node.spec.options.reading
        return reading

    def is_as_recorded(self, summary: Summary) -> bool:
        return bool(summary.settings.get("spec") == json.loads(to_json(self.node.spec.options.to_json())))

    def take(self, engine: Engine, wanted: RunRequest, days: Sequence[date]) -> None:
        job: FoldJob = self.node.spec
        for number, span in enumerate(wanted.spans):
            # The plan tells of days that are missing or held.
            with suppress(NotYetError, NewestHeldError):
                rebuilds = wanted.rebuild and not number
                fold(engine, replace(job, wanted=Wanted(span, wanted.accept), rebuild=rebuilds))

    def failed_days(self, error: BaseException, days: Sequence[date]) -> Mapping[date, str]:
        if not isinstance(error, BadDumpsError):
            return super().failed_days(error, days)
        return {
            bad.day.date(): self.worded(
                f"{bad.reason}\nNothing was written. Correct it, "
                + (f"{bad.remedy}, " if bad.remedy else "")
                + f"or leave it out with --skip-bad in {self.node.path.name}."
            )
            for bad in error.bad
        }


class DriftTask(DumpTask):
    @property
    def source(self) -> SourceSpec:
        job: DriftJob = self.node.spec
        return replace(job.source, day_column=None)

    def take(self, engine: Engine, wanted: RunRequest, days: Sequence[date]) -> None:
        nodes = [task.node for task in self.tasks.values()]
        drift(engine, replace(self.node.spec, accept=wanted.accept, reach=impact(nodes, self.source.address)))

    def graph_node(self, retries: int) -> GraphNode:
        return replace(super().graph_node(retries), has_table=False)

    def summary(self, planning: PlanContext) -> Summary:
        """It has no table of its own to lose."""
        return planning.known.summary(self.node.table)

    def arrived(self, planning: PlanContext) -> DailyDumps:
        if self._is_live or self.source.kind != "table":
            return super().arrived(planning)

        def observe(engine: Engine) -> AvailableDays:
            shards = open_source(self.source, engine)
            assert isinstance(shards, Shards)
            return AvailableDays({moment.date(): SEEN for moment in shards.entries})

        return {day: [SEEN] for day in planning.observed(f"{self.node.name} {self.source.address}", observe).days}

    def plan(self, planning: PlanContext, wanted: RunRequest) -> NodePlan:
        """Columns can change while rows do not, so it looks in each run. From a change that stops it, all days fail."""
        plan, due = super().plan(planning, wanted), planning.calendar.due
        is_unbuilt = self._upstream and not self.available_in(planning, self._upstream).versions
        plan = replace(
            plan, always_build=(plan.always_build and not is_unbuilt) or bool(self.summary(planning).fingerprints)
        )
        if not (stopped := self.summary(planning).settings.get("stopped")):
            return plan
        first, why = min(date.fromisoformat(stopped[0]), due), self.worded(stopped[1])
        days = [day for day in wanted.days(first, max([due, *plan.states])) if day >= first]
        states = dict(sorted({**plan.states, **dict.fromkeys(days, State.FAILED)}.items()))
        return replace(plan, states=states, reasons={**plan.reasons, **dict.fromkeys(days, why)}, gaps=())

    def available(self, versions: Mapping[date, str], failed: Collection[date]) -> AvailableDays:
        """The nodes that depend on it read nothing of it: they only wait for its verdict."""
        return AvailableDays({date.min: SEEN} if versions else {}, failed, True, date.max)

    @property
    def _is_live(self) -> bool:
        return super()._is_live or (self.source.kind == "table" and self.source.address.endswith(".*"))


TASKS: Mapping[str, type[Task]] = {
    "feed": FeedTask,
    "history": HistoryTask,
    "drift": DriftTask,
    "step": StepTask,
}


def tasks_of(nodes: Iterable[Node]) -> dict[str, Task]:
    """By name. The nodes come in the order of their dependencies, and so do the tasks."""
    tasks: dict[str, Task] = {}
    for node in nodes:
        tasks[node.name] = TASKS[node.kind](node, tasks)
    return tasks
