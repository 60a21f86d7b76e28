"""The task that builds one node."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseSensorOperator, Connection
from airflow.sdk.exceptions import AirflowFailException

import dayfold
from dayfold.integrations.airflow.connections import address_of
from dayfold.integrations.airflow.occasion import Occasion, moment_of, named_days, occasion_of
from dayfold.integrations.airflow.turns import turn_at
from dayfold.model.days import unbroken
from dayfold.model.events import Event, Statement
from dayfold.project.settings import Settings

if TYPE_CHECKING:
    from airflow.sdk import Context


@dataclass(frozen=True)
class Deployment:
    root: Path
    graph: dayfold.Graph
    conn_id: str | None
    params: frozenset[str]  # those of the DAG's author

    @property
    def place(self) -> dict[str, Any]:
        return {"project": self.root, "target": self.graph.target}

    @contextmanager
    def database(self) -> Iterator[str]:
        if not self.conn_id:
            yield Settings.read(**self.place).db
            return
        with address_of(Connection.get(self.conn_id)) as address:
            yield Settings.read(**self.place).located(address)


class NodeOperator(BaseSensorOperator):
    """A sensor, so that it gives its worker back while an input day is missing or the database is taken."""

    custom_operator_name = "dayfold"
    shallow_copy_attrs = ("deployment", "node")

    def __init__(self, *, deployment: Deployment, node: dayfold.GraphNode, **options: Any) -> None:
        super().__init__(**options)
        self.deployment, self.node = deployment, node

    def poke(self, context: Context) -> bool:
        try:
            return self._build(context)
        except dayfold.BusyError as error:
            self.log.info("Waiting: %s", error)
            return False
        except dayfold.UsageError as error:  # a retry cannot help
            raise AirflowFailException(str(error)) from None

    def _build(self, context: Context) -> bool:
        deployment, dag_run = self.deployment, context["dag_run"]
        day = dayfold.due_day(**deployment.place, now=moment_of(dag_run))
        named = named_days(deployment.graph, dag_run.conf or {}, deployment.params)
        occasion = occasion_of(self.node, dag_run, day, named)
        self.log.info("The run's day is %s. Building %s.", day, ", ".join(map(str, occasion.days)) or "what is new")
        with deployment.database() as db, turn_at(db):
            place = {**deployment.place, "db": db}
            result = dayfold.run(
                self.node.name, day=occasion.days, now=occasion.now, retries=0, listener=self._hear, **place
            ).node(self.node.name)
            if result.state is dayfold.State.WAITING and occasion.days and not named and self._skips(day, place):
                self.log.info("%s expects no dump for %s.", self.node.name, day)
                return True
        built: list[Any] = [[str(first), str(last)] for first, last in unbroken(result.built)]
        context["outlet_events"][self.outlets[0]].extra = {"day": str(day), "built": built, "rows": result.rows}
        return self._is_finished(result, occasion)

    def _skips(self, day: date, place: dict[str, Any]) -> bool:
        """A backfill visits every day, also those between weekly dumps and before a source's first."""
        if self.node.kind == "step":
            return False
        return dayfold.status(self.node.name, **place).nodes[0].state_on(day) is None

    def _is_finished(self, result: dayfold.NodeResult, occasion: Occasion) -> bool:
        built = ", ".join(str(dayfold.Stretch(*run, dayfold.State.DONE)) for run in unbroken(result.built))
        self.log.info("Built %s (%s rows).", built or "nothing", result.rows)
        lines = {problem: f"{result.name}, {problem} {problem.state}: {problem.reason}" for problem in result.problems}
        own = [problem for problem in lines if occasion.counts(problem)]
        for problem, line in lines.items():
            (self.log.info if problem in own else self.log.warning)("%s", line)
        if failed := [lines[problem] for problem in own if problem.state is not dayfold.State.WAITING]:
            raise dayfold.DayfoldError("\n".join(failed))
        return not own

    def _hear(self, event: Event) -> None:
        if isinstance(event, Statement):
            self.log.info("%s", event.text)
