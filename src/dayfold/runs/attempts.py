"""The ledger's entries as users see them."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date

from dayfold.ledger import Entry, Status
from dayfold.model.outcomes import Attempt, Input
from dayfold.runs.task import Task


def attempts_of(task: Task, entries: Iterable[Entry]) -> list[Attempt]:
    sources = task.inputs()

    def attempt(entry: Entry) -> Attempt:
        day, detail = entry.day.date(), entry.detail
        if "inputs" in detail:
            inputs = [Input(**{**read, "days": [_days(*run) for run in read["days"]]}) for read in detail["inputs"]]
        else:
            inputs = [replace(source, days=[(day, day)]) for source in sources if source.operation == "source"]
        return Attempt(
            task.node.name,
            entry.day,
            entry.status.value,
            task.worded(entry.reason),
            entry.rows,
            entry.size,
            entry.seconds or 0,
            entry.recorded_at,
            entry.commit,
            detail.get("sql", ""),
            () if inputs else list(detail.get("parts", ())),
            inputs,
            {column.name: str(column.type) for column in entry.columns},
        )

    return [attempt(entry) for entry in entries if entry.status is not Status.CHECKED]


def _days(first: str, last: str) -> tuple[date, date]:
    return date.fromisoformat(first), date.fromisoformat(last)
