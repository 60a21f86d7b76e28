"""What one DAG run asks of one node, and what it makes of the answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import dayfold
from dayfold.model.names import did_you_mean, name_key


@dataclass(frozen=True)
class Occasion:
    days: Sequence[Any] = ()  # to build, or none for whatever is new
    now: datetime | None = None  # None for the real clock
    awaited: date | None = None  # the run's own day
    is_strict: bool = False  # the failure of any day fails the task

    def counts(self, problem: dayfold.Stretch) -> bool:
        """An old bad or missing day was its own run's trouble, and must not stop every later run."""
        is_own = bool(self.days) or (self.awaited is not None and problem.first <= self.awaited <= problem.last)
        has_failed = problem.state in (dayfold.State.FAILED, dayfold.State.BLOCKED)
        return (is_own or self.is_strict) if has_failed else is_own and problem.state is dayfold.State.WAITING


def moment_of(dag_run: Any) -> datetime:
    """The time that a run stands for. Whatever the timetable, a scheduled run is due when its interval ends."""
    planned = dag_run.logical_date if dag_run.run_type == "manual" else dag_run.data_interval_end
    moment: datetime = planned or dag_run.run_after
    return moment


def occasion_of(node: dayfold.GraphNode, dag_run: Any, day: date, named: Mapping[str, Sequence[Any]]) -> Occasion:
    """`day` is due at the run's moment, and `named` has the days that its conf gives to nodes."""
    if named:
        return Occasion(named.get(node.name, ()), is_strict=True)
    if not node.per_day:
        # It is replaced as a whole, so a run for an old day must not set it back.
        return Occasion(awaited=day, is_strict=True)
    if dag_run.run_type == "backfill":
        return Occasion([day])
    return Occasion(now=moment_of(dag_run), awaited=day, is_strict=dag_run.run_type == "manual")


def conf_key(node: dayfold.GraphNode) -> str:
    return node.name.replace(".", "_")


def named_days(graph: dayfold.Graph, conf: Mapping[str, Any], others: Collection[str]) -> dict[str, list[Any]]:
    """By node. `others` are keys that mean something else to the DAG's author."""
    feeds = [node for node in graph.nodes if node.kind == "feed"]
    keys = {name_key(node.path.stem): node.name for node in feeds}
    keys |= {name_key(node.name): node.name for node in graph.nodes}
    keys |= {name_key(conf_key(node)): node.name for node in feeds}
    named: dict[str, list[Any]] = {}
    for key, given in conf.items():
        if key in others:
            continue
        if name_key(key) not in keys:
            hint = did_you_mean(key, keys) or ' Write feeds and their days, as in {"raw_orders": [20240304]}.'
            raise dayfold.UsageError(f"The run's conf names {key}, and the project has no such node.{hint}")
        if days := [str(day) for day in (given if isinstance(given, list) else [given]) if day not in (None, "")]:
            named.setdefault(keys[name_key(key)], []).extend(days)
    return named
