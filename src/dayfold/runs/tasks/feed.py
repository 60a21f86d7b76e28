"""A feed in a run."""

from collections.abc import Sequence
from datetime import date

from dayfold.engines import Engine
from dayfold.feeds import plan
from dayfold.ledger import Status, Summary
from dayfold.model.days import days_span, unbroken
from dayfold.model.outcomes import State
from dayfold.runs.calendar import Wanted
from dayfold.runs.tasks.dumps import Arrived, DumpTask, by_day
from dayfold.sources import SourceSpec


class FeedTask(DumpTask):
    forgives_gaps = False

    @property
    def source(self) -> SourceSpec:
        source: SourceSpec = self.node.spec.source
        return source

    def listed(self) -> Arrived:
        return by_day((dump, plan.fingerprint(self.node.spec, dump)) for dump in plan.arrived(self.node.spec))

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

    def take(self, engine: Engine, wanted: Wanted, days: Sequence[date]) -> None:
        from dayfold.feeds.load import load

        if spans := [*(days_span(*run) for run in unbroken(days)), *wanted.accept]:
            choice = plan.Choice(spans, force=wanted.force, accept=wanted.accept, respell=wanted.spans)
            result = load(engine, self.node.spec, choice)
            if incomplete := {moment.date() for moment in result.incomplete}:
                tokens = {day: its[0] for day, its in self.listed().items() if day in incomplete}
                self.note_checked(engine, tokens, all_of_them=True)
