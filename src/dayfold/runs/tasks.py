"""The nodes that take in a source's dumps, which are feeds, histories and drift logs, and the list of all kinds."""

import json
import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import cached_property
from itertools import groupby

from dayfold.engines import Engine
from dayfold.feeds.listing import incomplete_by_notes, list_feed
from dayfold.history.fold import fold
from dayfold.history.read import source_of
from dayfold.history.results import BadDumpsError, NewestHeldError
from dayfold.history.table import zone_in
from dayfold.ledger import Change, Entry, Ledger, RecordedDays, Status
from dayfold.ledger.record import to_json
from dayfold.model.days import DaySelection
from dayfold.model.errors import Message, NotYetError, Option
from dayfold.model.names import DAY
from dayfold.model.nodes import Input, Node, State, gravest
from dayfold.planning import DayState, plan
from dayfold.runs.calendar import RunRequest, day_at, is_daily, midnight
from dayfold.runs.graph import GraphNode, impact
from dayfold.runs.state_cache import Fingerprints
from dayfold.runs.step_planner import STATES, AvailableDays
from dayfold.runs.step_task import StepTask
from dayfold.runs.task import BuildContext, NodePlan, PlanContext, Task, reason_for
from dayfold.schemas.drift import SEEN, drift
from dayfold.sources import Dump, SourceSpec, open_source
from dayfold.sources.base import same_fingerprint
from dayfold.sources.shards import Shards
from dayfold.steps.inputs import withdrawn
from dayfold.stored_days import is_purged

_GAP = "No dump has arrived, though later ones have."
_BEHIND = "Nothing was taken from it. This fails until the day is corrected or a later one arrives."


class DumpTask(Task):
    """It gives the shared planner the same listing that its feature does, and the feature records each verdict."""

    skips_gaps = True
    retries_held = False  # True if a bad dump fails every run, and is tried again by each

    @property
    def source(self) -> SourceSpec:
        source: SourceSpec = self.node.spec.source
        return source

    @abstractmethod
    def take(self, engine: Engine, request: RunRequest, listing: Fingerprints) -> None:
        """Call the feature, which takes in what is new or changed."""

    def list_files(self) -> Fingerprints:
        from dayfold.sources.listing import Listing

        return _fingerprints(Listing.of(self.source.address).dumps())

    def list_table(self, engine: Engine) -> Fingerprints:
        return _fingerprints(open_source(self.source, engine).dumps())

    def has_new_options(self, planning: PlanContext) -> bool:
        return False

    @property
    def keep_days(self) -> int | None:
        return None

    def days_held(self, planning: PlanContext) -> list[date]:
        """The days that `keep_days` applies to, oldest first."""
        return list(dict.fromkeys(map(day_at, self.listing(planning))))

    def old_days(self, planning: PlanContext) -> list[date]:
        """The days that are there though `keep_days` is over for them."""
        kept_from = self._kept_from(planning)
        return [day for day in self.days_held(planning) if day < kept_from] if kept_from else []

    def _kept_from(self, planning: PlanContext) -> date | None:
        """None while no day is old enough. A dump that is dated in the future by mistake makes no other one old."""
        if not (self.keep_days and (stored := self.recorded(planning).stored)):
            return None
        first = min(max(stored).date(), planning.calendar.today) - timedelta(self.keep_days)
        return first if min(stored).date() < first else None

    def inputs(self) -> list[Input]:
        kind, _, table = self.source.address.partition(":")
        layout = "sharded" if table.endswith("*") else "partitioned" if self.source.day_column else None
        return [Input(table, self._upstream, "source", layout)] if kind.lower() == "table" else []

    def graph_node(self, retries: int) -> GraphNode:
        files = re.sub(r"://[^/@]*:[^/]*@", "://", self.source.address) if self.source.kind == "files" else None
        return replace(super().graph_node(retries), files=files)

    def plan(self, planning: PlanContext, request: RunRequest) -> NodePlan:
        listing, recorded, asked = self.listing(planning), self.recorded(planning), request.selection
        if not self._reads_versions:
            recorded = _with_day_notes(recorded, listing)
        selection = DaySelection(asked.spans, force=asked.force or request.rebuild)
        planned = plan(listing, recorded, selection, retry_held=self.retries_held)

        arrived, stored = set(map(day_at, listing)), set(map(day_at, recorded.stored))
        states = self._expected(planning, request, arrived, stored | withdrawn(recorded))
        last, newest = max(arrived | stored, default=date.min), max(arrived, default=None)
        gaps = {day: _GAP for day, state in states.items() if day < last and state is State.WAITING}
        reasons = dict(gaps)
        for moment, verdict in planned.states.items():
            if verdict is not DayState.UNCHANGED:
                day = moment.date()
                verdict = DayState.CHANGED if verdict is DayState.NEW and day in stored else verdict
                state, reason = self._reported(moment, verdict, recorded, is_newest=day == newest)
                if gravest([state, states[day]]) is state:  # A day may have several dumps.
                    states[day], reasons[day] = state, reason

        for day, (state, reason) in self._taken_out(planning, recorded, arrived, stored).items():
            if day in states:
                states[day], reasons[day] = state, reason
                gaps.pop(day, None)

        todo = {moment.date(): listing[moment] for moment in planned.todo}
        has_other_work = asked.accept or request.take_over or self.has_new_options(planning)
        always_build = self.is_live or bool((arrived or stored) and has_other_work)
        return NodePlan(states, todo, reasons, self._explained, gaps, always_build, listing, recorded.checked)

    def _taken_out(
        self, planning: PlanContext, recorded: RecordedDays, arrived: set[date], stored: set[date]
    ) -> dict[date, tuple[State, str]]:
        """The days without a dump that were retracted or undone, here or in the node upstream."""
        upstream = self.available_in(planning, self._upstream).withdrawn if self._upstream else ()
        why = f"It was retracted or undone in {self._upstream}. Bring it back there, or retract it here too."
        found = {day: (State.WAITING, why) for day in upstream if day in stored and self.node.kind == "history"}
        own = withdrawn(recorded) - arrived
        return found | {
            at.date(): (State.HELD, reason_for(it)) for at, it in recorded.excluded.items() if at.date() in own
        }

    def build(self, plan: NodePlan, work: BuildContext) -> None:
        with work.connect() as engine:
            self.take(engine, work.request, plan.listing)
            if self._reads_versions:
                # Days that are done may be read again, as when the source gains a column, and then lose their notes.
                taken = [
                    day for day, it in plan.listing.items() if day.date() in plan.todo or plan.notes.get(day) == it
                ]
                self.note(engine, taken, plan.listing)

    def note(self, engine: Engine, days: Collection[datetime], listing: Fingerprints) -> None:
        """The node's own fingerprints are of rows, so a CHECKED entry says which version of an upstream day it took."""
        ledger = Ledger(engine)
        with ledger.writing(ledger.node_of(self.node.table)) as record:
            unnoted = (day for day in days if day in record.days.failed or record.days.checked.get(day) != listing[day])
            entries = [Entry(day, Status.CHECKED, listing[day], seconds=0) for day in unnoted]
            ledger.commit(record, Change(record.kind, record.settings, entries))

    def available(self, versions: Mapping[date, str], failed: Collection[date]) -> AvailableDays:
        days = list(versions)
        if self.is_live or not is_daily(days):
            return AvailableDays(versions, failed, True, date.max)
        return AvailableDays(versions, failed, True, days[-1] if days and self.skips_gaps else date.min)

    def listing(self, planning: PlanContext) -> Fingerprints:
        if self.is_live:
            return {}
        if self._upstream and self._reads_versions:
            versions = self.available_in(planning, self._upstream).versions
            if expired := self.tasks[self._upstream].expired(planning):
                versions = {day: version for day, version in versions.items() if day not in expired}
            return dict(zip(map(midnight, versions), versions.values(), strict=True))
        listings = planning.files if self.source.kind == "files" else planning.known.listings
        key = f"{self.node.name} {self.source.address} {self.source.day_column}"
        if key not in listings and self.source.kind == "files":
            listings[key] = self.list_files()
        elif key not in listings:
            with planning.database() as engine:
                listings[key] = self.list_table(engine)
        return listings[key]

    def _expected(
        self, planning: PlanContext, request: RunRequest, arrived: set[date], stored: set[date]
    ) -> dict[date, State]:
        """Each wanted day that is there counts as done here. The others are blocked, waiting or not expected."""
        there, due = arrived | stored, planning.calendar.due
        known = sorted(there)
        days = request.days(known[0] if known else due, max([due, *known[-1:]]))
        blocked = self.available_in(planning, self._upstream).failed if self._upstream else ()
        awaits = request.awaits(days, known, arrived) and not self.is_live
        return {
            day: State.DONE if day in there else State.BLOCKED if day in blocked else State.WAITING
            for day in days
            if awaits or day in there or day in blocked
        }

    def _reported(self, day: datetime, verdict: DayState, recorded: RecordedDays, is_newest: bool) -> tuple[State, str]:
        """The state and the reason that a run gives for the planner's verdict on one dump."""
        if verdict is DayState.FAILED:
            return State.FAILED, recorded.failed[day].reason
        if verdict is not DayState.HELD:
            return STATES[verdict], "It was retracted." if verdict is DayState.RETRACTED else ""
        if (held := recorded.excluded.get(day)) and held.detail.get("empty"):
            return State.WAITING, reason_for(held)
        if held:
            is_failure = (is_newest and "undone" not in held.detail) or (self.retries_held and not held.needs_accept)
            return State.FAILED if is_failure else State.HELD, reason_for(held)
        if is_newest and self._upstream:
            return State.FAILED, f"{self._upstream} has no rows for it. {_BEHIND}"
        return State.HELD, "Nothing was taken from its dump."

    def _explained(self, days: Sequence[date], state: State) -> str:
        return {
            State.WAITING: f"{self._upstream} lacks it." if self._upstream else "No dump has arrived.",
            State.BLOCKED: f"{self._upstream} failed.",
            State.STALE: "Its dump has changed.",
        }.get(state, "")

    @cached_property
    def _upstream(self) -> str | None:
        """The node whose table is the source."""
        sources = (n for n in self.node.depends_on if self.source.address == f"table:{self.tasks[n].node.table}")
        return next(sources, None)

    @property
    def _reads_versions(self) -> bool:
        """Whether its dumps are the days of the upstream node, whose versions the ledger tells without a scan."""
        return bool(self._upstream and self.source.day_column == DAY and self.tasks[self._upstream].is_per_day)

    @property
    def is_live(self) -> bool:
        source = self.source
        is_plain_table = source.kind == "table" and not (source.address.endswith("*") or source.day_column)
        return is_plain_table or source.kind == "query"


def _fingerprints(dumps: Iterable[Dump]) -> Fingerprints:
    return {dump.moment: dump.fingerprint for dump in dumps}


def _with_day_notes(recorded: RecordedDays, listing: Fingerprints) -> RecordedDays:
    """A ledger may have one CHECKED entry for all dumps of a day, with their fingerprints joined."""
    checked = dict(recorded.checked)
    for day, group in groupby(listing if checked else (), day_at):
        dumps = {moment: listing[moment] for moment in group}
        checked |= dumps if same_fingerprint(recorded.checked.get(midnight(day)), "".join(dumps.values())) else {}
    return replace(recorded, checked=checked)


class FeedTask(DumpTask):
    skips_gaps = False
    retries_held = True

    @property
    def keep_days(self) -> int | None:
        days: int | None = self.node.spec.keep_days
        return days

    def days_held(self, planning: PlanContext) -> list[date]:
        expired = self.expired(planning)
        return [day for day in map(day_at, self.recorded(planning).stored) if day not in expired]

    def expired(self, planning: PlanContext) -> Collection[date]:
        """The summary of the ledger does not tell, so the entries are read, but only where some day is old enough."""
        known, table = planning.known, self.node.table
        if not self._kept_from(planning):
            return frozenset()
        node = known.keys[str(table)]

        def ask(engine: Engine) -> list[int]:
            return [day.toordinal() for day, it in Ledger(engine).record(node).standing.items() if is_purged(it)]

        return frozenset(map(date.fromordinal, planning.look(f"expired {node} {known.summary(table).last_seq}", ask)))

    def recorded(self, planning: PlanContext) -> RecordedDays:
        days = super().recorded(planning)
        return replace(days, excluded={**days.excluded, **incomplete_by_notes(days)})

    def has_new_options(self, planning: PlanContext) -> bool:
        """A renamed column is carried out even if no day has its files any more."""
        from dayfold.feeds.table import is_behind

        return is_behind(planning.known.summary(self.node.table).settings, self.node.spec)

    def plan(self, planning: PlanContext, request: RunRequest) -> NodePlan:
        """A delivery without rows is waited for like one that has not come, and is not read again meanwhile."""
        plan = super().plan(planning, request)
        empty = {day for day in plan.todo if plan.states[day] is State.WAITING}
        if not empty or self.node.spec.allow_empty:
            return replace(plan, states={**plan.states, **dict.fromkeys(empty, State.MISSING)}) if empty else plan
        todo = {
            day: it for day, it in plan.todo.items() if day not in empty or request.selection.accepts(midnight(day))
        }
        newest = max(plan.listing).date()
        return replace(plan, todo=todo, gaps={*plan.gaps, *(day for day in empty if day < newest)})

    def list_files(self) -> Fingerprints:
        return {dump.moment: self.node.spec.fingerprint(dump) for dump in list_feed(self.node.spec).ready}

    def take(self, engine: Engine, request: RunRequest, listing: Fingerprints) -> None:
        from dayfold.feeds.load import load

        load(engine, self.node.spec, request.selection, take_over=request.take_over)


class HistoryTask(DumpTask):
    @property
    def keep_days(self) -> int | None:
        days: int | None = self.node.spec.keep_days
        return days

    def list_table(self, engine: Engine) -> Fingerprints:
        ledger = Ledger(engine)
        node = ledger.node_of(self.node.table)
        zone = zone_in(ledger.summaries([node])[node].settings, engine.session.zone)
        return _fingerprints(source_of(engine, self.source, self.node.spec.options, zone).dumps())

    def has_new_options(self, planning: PlanContext) -> bool:
        stored = planning.known.summary(self.node.table).settings.get("spec")
        return bool(stored != json.loads(to_json(self.node.spec.options.to_json())))

    def take(self, engine: Engine, request: RunRequest, listing: Fingerprints) -> None:
        # `fold` refuses days that have no dump, where a run only waits for them.
        asked = request.selection
        spans, accept = (
            tuple(s for s in its if any(day in s for day in listing)) for its in (asked.spans, asked.accept)
        )
        days = DaySelection(spans or asked.spans, accept=asked.accept if self.is_live else accept)
        with suppress(NotYetError, NewestHeldError):
            result = fold(
                engine, replace(self.node.spec, days=days, rebuild=request.rebuild, take_over=request.take_over)
            )
            # `fold` records nothing about the dumps that it leaves to dbt.
            if left := (listing.keys() & result.left_to_dbt).difference(result.dumps):
                self.note(engine, sorted(left), listing)

    def failed_days(self, error: BaseException, days: Sequence[date]) -> Mapping[date, str]:
        if not isinstance(error, BadDumpsError):
            return super().failed_days(error, days)
        skip = Message("or leave it out with ", Option("skip_bad"), f" in {self.node.path.name}.")
        return {
            bad.day.date(): Message(
                bad.reason,
                "" if bad.place in bad.reason else f"\n  in {bad.place}",
                "\nNothing was written. Correct it, ",
                bad.remedy + ", " if bad.remedy else "",
                skip,
            )
            for bad in error.bad
        }


class DriftTask(DumpTask):
    @cached_property
    def source(self) -> SourceSpec:
        return replace(super().source, day_column=None)

    def take(self, engine: Engine, request: RunRequest, listing: Fingerprints) -> None:
        reach = impact([task.node for task in self.tasks.values()], self.source.address)
        drift(engine, replace(self.node.spec, accept=request.selection.accept, impact=reach))

    def graph_node(self, retries: int) -> GraphNode:
        return replace(super().graph_node(retries), has_table=False)

    def recorded(self, planning: PlanContext) -> RecordedDays:
        """It has no table of its own to lose."""
        return planning.known.summary(self.node.table).days

    def list_table(self, engine: Engine) -> Fingerprints:
        shards = open_source(self.source, engine)
        assert isinstance(shards, Shards)
        return dict.fromkeys(shards.entries, SEEN)

    def plan(self, planning: PlanContext, request: RunRequest) -> NodePlan:
        """Columns can change while rows do not, so it looks in each run. From a change that stops it, all days fail."""
        plan, due = super().plan(planning, request), planning.calendar.due
        summary = planning.known.summary(self.node.table)
        is_unbuilt = self._upstream and not self.available_in(planning, self._upstream).versions
        plan = replace(plan, always_build=(plan.always_build and not is_unbuilt) or bool(summary.days.stored))
        if not (stopped := summary.settings.get("stopped")):
            return plan
        first, why = min(date.fromisoformat(stopped[0]), due), stopped[1]
        days = [day for day in request.days(first, max([due, *plan.states])) if day >= first]
        states = dict(sorted({**plan.states, **dict.fromkeys(days, State.FAILED)}.items()))
        return replace(plan, states=states, reasons={**plan.reasons, **dict.fromkeys(days, why)}, gaps=())

    def available(self, versions: Mapping[date, str], failed: Collection[date]) -> AvailableDays:
        """The nodes that depend on it read nothing of it: they only wait for its verdict."""
        return AvailableDays({date.min: SEEN} if versions else {}, failed, True, date.max)

    @property
    def is_live(self) -> bool:
        return super().is_live or (self.source.kind == "table" and self.source.address.endswith(".*"))


TASKS: Mapping[str, type[Task]] = {"feed": FeedTask, "history": HistoryTask, "drift": DriftTask, "step": StepTask}


def tasks_of(nodes: Iterable[Node]) -> dict[str, Task]:
    """The tasks by name. The nodes come in the order of their dependencies, and so do the tasks."""
    tasks: dict[str, Task] = {}
    for node in nodes:
        tasks[node.name] = TASKS[node.kind](node, tasks)
    return tasks
