"""What `dayfold load` takes from the planner of runs, so that the two load the same days and wait for the same ones."""

from contextlib import nullcontext
from dataclasses import replace

from dayfold.engines import Engine
from dayfold.feeds.listing import whole_days
from dayfold.feeds.results import FeedResult
from dayfold.ledger import Ledger
from dayfold.model.days import DaySelection
from dayfold.model.nodes import Node, State, Stretch
from dayfold.runs.calendar import Calendar, RunRequest
from dayfold.runs.skips import SKIPS, skips_of
from dayfold.runs.state_cache import LedgerCache
from dayfold.runs.task import NodePlan, PlanContext, plan_node
from dayfold.runs.tasks import FeedTask


class FeedCalendars:
    """It plans only the feeds that have a calendar, a start or a skipped day, since that lists their files again."""

    def __init__(self, engine: Engine, feeds: list[Node], calendar: Calendar) -> None:
        ledger, self._engine = Ledger(engine), engine
        skips = ledger.summaries([SKIPS])
        self._tasks = {
            feed.name: FeedTask(feed, {})
            for feed in feeds
            if feed.timetable.is_declared or feed.timetable.start or skips_of(ledger.node_of(feed.table), skips)
        }
        self._planning = PlanContext(calendar, LedgerCache(), lambda: nullcontext(engine), engine.session.target)
        self.refresh()

    def refresh(self) -> None:
        if self._tasks:
            self._planning.known.refresh(self._engine, [task.node.table for task in self._tasks.values()])

    def narrowed(self, feed: Node, days: DaySelection, *, take_over: bool) -> DaySelection:
        if feed.name not in self._tasks:
            return days
        return self._tasks[feed.name].narrowed(whole_days(days), self._plan(feed, days, take_over).listing)

    def judged(self, feed: Node, days: DaySelection, result: FeedResult) -> tuple[FeedResult, list[Stretch]]:
        """The result with the days that a run would wait for, and the late days. Call `refresh` after loading."""
        if feed.name not in self._tasks:
            return result, []
        plan = self._plan(feed, days, take_over=True)
        absent = [stretch for stretch in plan.stretches() if stretch.state in (State.LATE, State.WAITING)]
        is_met = days.latest and not days.spans and plan.listing
        awaited = [it for it in absent if not is_met and (days.spans or it.first not in plan.gaps)]
        missing = [f"{it} is {it.state}. {it.reason}" for it in awaited]
        failed = {at: why for at, why in result.failed.items() if plan.states.get(at.date()) is not State.SKIPPED}
        errors = result.errors or [
            it.reason for it in plan.stretches() if it.state is State.FAILED and not plan.listing
        ]
        judged = replace(result, missing=missing, failed=failed, errors=errors)
        return judged, [it for it in absent if it.state is State.LATE]

    def _plan(self, feed: Node, days: DaySelection, take_over: bool) -> NodePlan:
        request = RunRequest(replace(whole_days(days), latest=False), take_over=take_over)
        return plan_node(self._tasks[feed.name], self._planning, request)
