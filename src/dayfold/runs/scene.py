"""What is known of the database while a project is surveyed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TypeVar

from dayfold.engines import Engine
from dayfold.ledger import Ledger, Summary
from dayfold.model.days import ANY_DAY
from dayfold.model.names import TableName
from dayfold.runs.calendar import Calendar
from dayfold.runs.planner import Stock
from dayfold.steps.holdings import Recorded, holdings_of, narrowed
from dayfold.steps.reads import Operation, Read

T = TypeVar("T")

Look = Callable[[Callable[[Engine], T]], T]  # calls a function with an engine


@dataclass
class Knowledge:
    """All that was learnt from the database, so that `status` can do without it."""

    keys: dict[str, str] = field(default_factory=dict)  # the ledger's name for each node's table
    summaries: dict[str, Summary] = field(default_factory=dict)  # by that name
    absent: set[str] = field(default_factory=set)  # the tables that are not there
    seen: dict[str, Stock] = field(default_factory=dict)  # the days of tables that the project does not build

    def learn(self, engine: Engine, tables: Collection[TableName]) -> None:
        ledger, resolved = Ledger(engine), {table: engine.resolve(table) for table in tables}
        keys = {str(table): str(exact).lower() for table, exact in resolved.items()}
        self.keys |= keys
        self.summaries |= ledger.summaries(keys.values(), self.summaries)
        there = engine.present(exact for table, exact in resolved.items() if self.summary(table).versions)
        self.absent -= keys.keys()
        self.absent |= {str(table) for table, exact in resolved.items() if exact not in there}

    def summary(self, table: TableName) -> Summary:
        return self.summaries.get(self.keys.get(str(table), ""), Summary())


@dataclass
class Scene:
    calendar: Calendar
    knowledge: Knowledge
    look: Look[Stock]
    stocks: dict[str, Stock] = field(default_factory=dict)  # of the nodes surveyed so far, by name
    listed: dict[str, Mapping[date, Sequence[str]]] = field(default_factory=dict)  # their files, listed once

    def observed(self, key: str, observe: Callable[[Engine], Stock]) -> Stock:
        if key not in self.knowledge.seen:
            self.knowledge.seen[key] = self.look(observe)
        return self.knowledge.seen[key]

    def external(self, read: Read, days: Sequence[date] = (), also: Collection[date] = ()) -> Stock:
        """Telling whether rows have changed may take reading them, so with `days` only what those need is looked at."""
        key = (
            f"{read.table} {read.layout} {read.partition_column} {self.calendar.zone} {read.operation is Operation.ALL}"
        )
        if days and key not in self.knowledge.seen:
            key += f" {read.operation} {read.reach(days[0], days[-1])} {days[0]} {min(also, default='')}"

        def observe(engine: Engine) -> Stock:
            holdings = holdings_of(engine, read, self.calendar.zone)
            within = narrowed(holdings, read, days, also) if days else ANY_DAY
            versions = holdings.versions(within) if within else {}
            absence = "" if versions else holdings.absence()
            return Stock(versions, is_recorded=isinstance(holdings, Recorded), absence=absence)

        return self.observed(key, observe)
