"""A history in a run."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date

from dayfold.engines import Engine
from dayfold.history import plan
from dayfold.history.fold import FoldJob, fold
from dayfold.history.results import BadDumpsError, NewestHeldError
from dayfold.ledger import Summary
from dayfold.ledger.rows import to_json
from dayfold.model.errors import NotYetError
from dayfold.runs.calendar import Wanted
from dayfold.runs.tasks.dumps import DumpTask
from dayfold.sources import ReadOptions, SourceSpec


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

    def take(self, engine: Engine, wanted: Wanted, days: Sequence[date]) -> None:
        job: FoldJob = self.node.spec
        for number, span in enumerate(wanted.spans):
            # The survey tells of days that are missing or held.
            with suppress(NotYetError, NewestHeldError):
                rebuilds = wanted.rebuild and not number
                fold(engine, replace(job, wanted=plan.Wanted(span, wanted.accept), rebuild=rebuilds))

    def blame(self, error: BaseException, days: Sequence[date]) -> Mapping[date, str]:
        if not isinstance(error, BadDumpsError):
            return super().blame(error, days)
        return {
            bad.day.date(): self.worded(
                f"{bad.reason}\nNothing was written. Correct it, "
                + (f"{bad.remedy}, " if bad.remedy else "")
                + f"or leave it out with --skip-bad in {self.node.path.name}."
            )
            for bad in error.bad
        }
