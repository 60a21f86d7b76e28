"""Running dbt for a step's days, so that its tables end as the newest day leaves them."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from shlex import join

from dayfold.dbt import DbtProject, run_dbt
from dayfold.dbt.artifacts import models_run_in
from dayfold.model.errors import DayfoldError
from dayfold.steps.render import StepDay
from dayfold.steps.spec import DbtCall
from dayfold.steps.table import FAILURES_IN_A_ROW

_NO_SUCH_TARGET = "does not have a target named"


@dataclass(frozen=True)
class DbtOutcome:
    todo: StepDay
    command: str
    seconds: float
    failure: DayfoldError | None
    reads: Sequence[dict[str, object]]  # those of the models' get_external_table, as the ledger keeps inputs


class DbtRunner:
    def __init__(self, call: DbtCall, newest: date | None) -> None:
        """`newest` is the newest day that the step has built."""
        self._call, self._newest = call, newest
        self._target: str | None = call.chosen_target

    def outcomes(self, days: Iterable[StepDay], announce: Callable[[date, int], None]) -> Iterator[DbtOutcome]:
        """An older day sets `table` models back, so after the last day dbt runs for the newest again.

        The last outcome comes only after that. If the run is killed before, its day is still to do.
        """
        failures, waiting = 0, list(days)
        for number, todo in enumerate(waiting):
            announce(todo.day, number)
            started = time.monotonic()
            failure = self._run(todo.day)
            reads = [] if failure else self._guarded_reads()
            failures = failures + 1 if failure else 0
            is_last = todo is waiting[-1] or failures >= FAILURES_IN_A_ROW
            if not failure:
                self._newest = max(todo.day, self._newest or todo.day)
            if is_last and self._newest and todo.day < self._newest and self._call.arguments[0] in ("build", "run"):
                again = self._run(self._newest)
                why = f"Its models may stand at {todo.day}, since dbt then failed for {self._newest}, the newest day."
                failure = failure or (again and DayfoldError(f"{why}\n{again}"))
            yield DbtOutcome(todo, command_for(self._call, todo.day), time.monotonic() - started, failure, reads)
            if is_last:
                return

    def _run(self, day: date) -> DayfoldError | None:
        call = self._call
        # A snapshot would record an older day's values as new changes.
        excluded = ["--exclude=resource_type:snapshot"] if self._newest and day < self._newest else []
        arguments = [*call.arguments, *excluded, f"--target-path={call.artifacts}"]
        try:
            run_dbt(DbtProject(call.folder, call.profiles_dir, self._target, _vars(call, day)), arguments)
        except DayfoldError as error:
            if not (self._target and not call.target and call.is_first_target and _NO_SUCH_TARGET in str(error)):
                return error
            self._target = None
            return self._run(day)
        return None

    def _guarded_reads(self) -> list[dict[str, object]]:
        models = models_run_in(self._call.folder / self._call.artifacts)
        reads = (read for model in models for read in model.inputs if read.layout)
        facts = ("table", "node", "operation", "layout", "days")
        return list({repr(read): {fact: getattr(read, fact) for fact in facts} for read in reads}.values())


def command_for(call: DbtCall, day: date) -> str:
    target = [f"--target={call.chosen_target}"] if call.target or not call.is_first_target else []
    return join(["dbt", *call.arguments, *target, "--vars", json.dumps(_vars(call, day), default=str)])


def _vars(call: DbtCall, day: date) -> dict[str, object]:
    return {**call.vars, "partition_run_id": f"{day:%Y%m%d}"}
