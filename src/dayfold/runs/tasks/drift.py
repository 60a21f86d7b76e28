"""A drift log in a run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date

from dayfold.engines import Engine
from dayfold.ledger import Summary
from dayfold.model.outcomes import State
from dayfold.runs.calendar import Wanted
from dayfold.runs.planner import Stock
from dayfold.runs.reach import reach
from dayfold.runs.scene import Scene
from dayfold.runs.task import Survey
from dayfold.runs.tasks.dumps import Arrived, DumpTask
from dayfold.schemas.drift import DriftJob, drift
from dayfold.schemas.observe import SEEN
from dayfold.sources import SourceSpec, open_source
from dayfold.sources.shards import Shards


class DriftTask(DumpTask):
    @property
    def source(self) -> SourceSpec:
        job: DriftJob = self.node.spec
        return replace(job.source, day_column=None)

    def take(self, engine: Engine, wanted: Wanted, days: Sequence[date]) -> None:
        nodes = [task.node for task in self.tasks.values()]
        drift(engine, replace(self.node.spec, accept=wanted.accept, reach=reach(nodes, self.source.address)))

    def summary(self, scene: Scene) -> Summary:
        """It has no table of its own to lose."""
        return scene.knowledge.summary(self.node.table)

    def arrived(self, scene: Scene) -> Arrived:
        if self._is_live or self.source.kind != "table":
            return super().arrived(scene)

        def observe(engine: Engine) -> Stock:
            shards = open_source(self.source, engine)
            assert isinstance(shards, Shards)
            return Stock({moment.date(): SEEN for moment in shards.entries})

        return {day: [SEEN] for day in scene.observed(f"{self.node.name} {self.source.address}", observe).days}

    def survey(self, scene: Scene, wanted: Wanted) -> Survey:
        """Columns can change while rows do not, so it looks in each run. From a change that stops it, all days fail."""
        survey, due = super().survey(scene, wanted), scene.calendar.due
        is_unbuilt = self._upstream and not self.stock_of(scene, self._upstream).versions
        survey = replace(survey, insists=(survey.insists and not is_unbuilt) or bool(self.summary(scene).fingerprints))
        if not (stopped := self.summary(scene).settings.get("stopped")):
            return survey
        first, why = min(date.fromisoformat(stopped[0]), due), self.worded(stopped[1])
        days = [day for day in wanted.days(first, max([due, *survey.states])) if day >= first]
        states = dict(sorted({**survey.states, **dict.fromkeys(days, State.FAILED)}.items()))
        return replace(survey, states=states, reasons={**survey.reasons, **dict.fromkeys(days, why)}, excused=())

    def stock(self, versions: Mapping[date, str], failed: Collection[date]) -> Stock:
        """The nodes that depend on it read nothing of it: they only wait for its verdict."""
        return Stock({date.min: SEEN} if versions else {}, failed, True, date.max)

    @property
    def _is_live(self) -> bool:
        return super()._is_live or (self.source.kind == "table" and self.source.address.endswith(".*"))
