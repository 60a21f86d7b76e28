"""What every kind of node can do in a run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import compress, groupby

from dayfold.engines import Engine
from dayfold.ledger import Summary
from dayfold.model.events import Listener
from dayfold.model.nodes import Node
from dayfold.model.outcomes import Input, State, Stretch
from dayfold.runs.calendar import Wanted
from dayfold.runs.planner import COMING, Stock
from dayfold.runs.scene import Scene


@dataclass(frozen=True)
class Survey:
    """How one node's wanted days stand."""

    states: Mapping[date, State]  # oldest first
    todo: Mapping[date, str] = field(default_factory=dict)  # those that can be built now, each with its fingerprint
    reasons: Mapping[date, str] = field(default_factory=dict)
    explain: Callable[[Sequence[date], State], str] = lambda *_: ""  # for consecutive days without a reason
    excused: Collection[date] = ()  # waited for, but not by a run that did not name them
    insists: bool = False  # on being built, even with no day to do
    checked: Mapping[date, str] = field(default_factory=dict)  # the inputs that the ledger notes as dealt with

    def stretches(self) -> list[Stretch]:
        found: list[Stretch] = []
        for state, group in groupby(self.states, self.states.__getitem__):
            days = list(group)
            is_plain = not self.reasons and (days[-1] - days[0]).days == len(days) - 1
            for run in [days] if is_plain else self._cut(days):
                reason = "" if state is State.DONE else self.reasons.get(run[0]) or self.explain(run, state)
                found.append(Stretch(run[0], run[-1], state, reason))
        return found

    def _cut(self, days: Sequence[date]) -> list[list[date]]:
        groups = groupby(enumerate(days), lambda pair: (pair[1] - timedelta(pair[0]), self.reasons.get(pair[1])))
        return [[day for _, day in group] for _, group in groups]


@dataclass(frozen=True)
class Work:
    """What a task is given to build with, in a thread of its own."""

    wanted: Wanted
    connect: Callable[[], Engine]
    listener: Listener
    is_alone: bool = False  # no engine is open on the database, and none may be while another program needs it


class Task(ABC):
    is_per_day = True  # False if only its newest outcome counts
    has_table = True  # False if it writes elsewhere, so that any table may have changed after it
    calls_out = False  # to another program that opens the database

    def __init__(self, node: Node, tasks: Mapping[str, "Task"]) -> None:
        """`tasks` has those that it depends on."""
        self.node, self.tasks = node, tasks

    @abstractmethod
    def inputs(self) -> list[Input]:
        """The tables or files that it reads, as far as is known without a database."""

    @abstractmethod
    def survey(self, scene: Scene, wanted: Wanted) -> Survey:
        """The nodes that it depends on have been surveyed, if they are to be."""

    @abstractmethod
    def build(self, survey: Survey, work: Work) -> None:
        """Record each day's outcome in the ledger. A DayfoldError is recorded for the days that `blame` names."""

    def preview(self, survey: Survey, engine: Engine) -> list[str]:
        """The SQL that a build would run, where that can be told before the nodes upstream are built."""
        return []

    def blame(self, error: BaseException, days: Sequence[date]) -> Mapping[date, str]:
        return {days[-1]: self.worded(self.masked(str(error)))}

    def worded(self, message: str) -> str:
        """For someone who gives its options in a file."""
        return message

    def masked(self, text: str) -> str:
        return text

    def summary(self, scene: Scene) -> Summary:
        """A table that was dropped holds no days, whatever the ledger says."""
        recorded = scene.knowledge.summary(self.node.table)
        is_gone = self.has_table and str(self.node.table) in scene.knowledge.absent and recorded.versions
        return replace(recorded, fingerprints={}, versions={}, checked={}) if is_gone else recorded

    def stock(self, versions: Mapping[date, str], failed: Collection[date]) -> Stock:
        return Stock(versions, failed, is_recorded=True)

    def stock_after(self, scene: Scene, survey: Survey, *, foreseen: bool) -> Stock:
        """With `foreseen`, as it will be once the days to do are built."""
        versions, states = self.summary(scene).versions, survey.states
        failed = set(compress(states, map((State.FAILED, State.BLOCKED).__contains__, states.values())))
        if foreseen and survey.todo:
            versions = dict(sorted({**versions, **dict.fromkeys(survey.todo.keys() - failed, COMING)}.items()))
        return self.stock(versions, failed)

    def stock_of(self, scene: Scene, name: str) -> Stock:
        """A node that is not part of the run holds what the ledger says."""
        if name not in scene.stocks:
            scene.stocks[name] = self.tasks[name].stock_after(scene, Survey({}), foreseen=False)
        return scene.stocks[name]
