"""Judging the staged days of a step by the checks that the user declared for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from dayfold.checks import Judge, StagedDays
from dayfold.engines import Engine
from dayfold.ledger import Entry, Status
from dayfold.model.errors import EngineError
from dayfold.steps.daily import StagedDay
from dayfold.steps.render import Step


def checked(
    engine: Engine, step: Step, staged: Sequence[StagedDay], standing: Mapping[datetime, Entry]
) -> list[StagedDay]:
    """The days with their results, oldest first. One that has the stored rows is not judged."""
    stored, found = dict(standing), []
    for each in sorted(staged, key=lambda each: each.entry.day):
        entry = each.entry
        if step.spec.checks and each.rows and entry.status is Status.DONE:
            judge = Judge(step.spec.checks, StagedDays(engine, each.rows, entry.columns, [entry.day]))
            try:
                entry = judge.verdict(entry, stored, is_accepted="accepted" in entry.detail).on(entry)
            except EngineError as error:
                entry = replace(entry, status=Status.FAILED, reason=str(error), rows=0)
            entry = replace(entry, reason=step.spec.library.secrets.masked(entry.reason))
        if entry.status is Status.DONE:
            stored[entry.day] = entry
        found.append(replace(each, entry=entry))
    return found
