"""Turning a step's text into SQL for one day, and into the ledger's entry for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, tzinfo
from itertools import count
from typing import Any

from dayfold.engines import Engine
from dayfold.ledger import Entry, Status
from dayfold.model.days import unbroken
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName
from dayfold.steps.inputs import InputTable, open_input, relation
from dayfold.steps.macros import HistoryMacros
from dayfold.steps.reads import Operation, Read
from dayfold.steps.spec import StepSpec


@dataclass(frozen=True)
class StepDay:
    """A day to build, whose inputs were found to be there."""

    day: date
    fingerprint: str
    inputs: Mapping[Read, Sequence[date]]
    is_accepted: bool = False  # it may replace rows by none

    @property
    def moment(self) -> datetime:
        return datetime.combine(self.day, time.min)


@dataclass(frozen=True)
class Step:
    name: str
    table: TableName
    spec: StepSpec
    zone: tzinfo
    # Tables and views that hold one day only. Read for many days, each is replaced by its query for that day.
    inlined: Mapping[str, StepSpec] = field(default_factory=dict)


class StepRenderer:
    def __init__(self, engine: Engine, step: Step) -> None:
        self._engine, self._step = engine, step
        self.table = engine.resolve(step.table)
        self._inputs: dict[tuple[Read, bool], InputTable] = {}  # a read of all days may open a table otherwise
        self._names: dict[TableName, str] = {}
        self._macros = HistoryMacros(engine)

    def sql(self, todo: StepDay, *, is_incremental: bool) -> str:
        engine, step, numbers = self._engine, self._step, count(1)

        def text_for(read: Read) -> str:
            if read.whole and (inner := step.inlined.get(read.node or "")):
                query = self.query(inner.sql(todo.day, text_for, self._name(read.table), False, self._macros))
                return engine.dialect.say("relation", query, f"dayfold_read_{next(numbers)}")
            if read.whole:
                return self._name(read.table)
            if read not in todo.inputs:
                raise DayfoldError(f"It reads {read.table} only now and then, so that could not be checked beforehand.")
            if (place := (read.place, read.operation is Operation.ALL)) not in self._inputs:
                self._inputs[place] = open_input(engine, read, step.zone)
            return relation(engine, self._inputs[place], read, todo.inputs[read], todo.day, next(numbers))

        return step.spec.sql(todo.day, text_for, self._name(step.table), is_incremental, self._macros)

    def query(self, text: str) -> str:
        statements = self._engine.dialect.statements(text)
        if len(statements) != 1:
            raise DayfoldError(f"It has {len(statements)} statements, not one query. Use materialized='script'.")
        # The line break ends any comment that closes the query.
        return statements[0] + "\n"

    def entry(self, todo: StepDay, text: str, seconds: float, failure: Exception | None = None, **facts: Any) -> Entry:
        masked = self._step.spec.library.secrets.masked
        inputs = [
            {
                "table": masked(str(read.table)),
                "node": read.node,
                "operation": read.whole or read.operation,
                "layout": None if read.whole else read.layout,
                "days": unbroken([day for day in days if day != date.min]),
            }
            for read, days in todo.inputs.items()
        ]
        status, reason = (Status.FAILED, masked(str(failure)).strip()) if failure else (Status.DONE, "")
        detail = {"sql": masked(text), "inputs": inputs, **({"accepted": True} if todo.is_accepted else {})}
        return Entry(todo.moment, status, todo.fingerprint, reason=reason, detail=detail, seconds=seconds, **facts)

    def _name(self, table: TableName) -> str:
        if table not in self._names:
            self._names[table] = self._engine.dialect.table(self._engine.resolve(table))
        return self._names[table]
