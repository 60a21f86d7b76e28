"""The nodes of a project and how they hang together, without a database."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from dayfold.model.errors import UsageError
from dayfold.model.names import did_you_mean
from dayfold.model.nodes import Node
from dayfold.model.outcomes import Input
from dayfold.runs.task import Task
from dayfold.runs.tasks.drift import DriftTask
from dayfold.runs.tasks.dumps import DumpTask


@dataclass(frozen=True)
class GraphNode:
    name: str
    kind: str
    table: str
    path: Path
    tags: Sequence[str]
    owner: str | None
    description: str | None
    depends_on: Sequence[str]
    inputs: Sequence[Input]
    per_day: bool  # False for a table or view that is replaced as a whole
    retries: int
    has_table: bool  # False for a script, a dbt step and a drift log
    files: str | None  # the folder, pattern or URL of the dated files that it reads


@dataclass(frozen=True)
class Graph:
    project: str
    target: str
    timezone: str
    schedule: str | None
    delay_days: int
    start: date | None
    nodes: Sequence[GraphNode]  # each after those that it depends on
    root: Path
    description: str | None

    def shown(self, node: GraphNode) -> str:
        """A node's file, from the project's folder."""
        return node.path.relative_to(self.root).as_posix()

    @property
    def external(self) -> list[str]:
        """The tables that are read, and that the project does not build."""
        return sorted({read.table for node in self.nodes for read in node.inputs if not read.node})


def described(task: Task, retries: int) -> GraphNode:
    node = task.node
    facts = (node.path, node.tags, node.owner, node.description, node.depends_on, task.inputs(), task.is_per_day)
    tries = retries if node.retries is None else node.retries
    has_table = task.has_table and not isinstance(task, DriftTask)
    return GraphNode(node.name, node.kind, str(node.table), *facts, tries, has_table, _files(task))


def _files(task: Task) -> str | None:
    if not isinstance(task, DumpTask) or task.source.kind != "files":
        return None
    return re.sub(r"://[^/@]*:[^/]*@", "://", task.source.address)


def selected(tasks: Mapping[str, Task], selectors: Sequence[str], find: Callable[[str], Node]) -> list[str]:
    """NAME or tag:X, with + before it for all upstream and after it for all downstream. None selects everything."""
    chosen: set[str] = set()
    for selector in selectors:
        for word in [selector] if selector.strip("+") in tasks else re.findall(r"[^\s,]+", selector) or [selector]:
            names = _named(tasks, word.strip("+"), find)
            chosen |= upstream(tasks, names) if word.startswith("+") else names
            chosen |= _downstream(tasks, names) if word.endswith("+") else names
    return [name for name in tasks if name in chosen or not selectors]


def upstream(tasks: Mapping[str, Task], names: Iterable[str]) -> set[str]:
    """With the nodes themselves."""
    found = set(names)
    for name in reversed(list(tasks)):
        found.update(tasks[name].node.depends_on if name in found else ())
    return found


def _downstream(tasks: Mapping[str, Task], names: Iterable[str]) -> set[str]:
    found = set(names)
    for name, task in tasks.items():
        if not found.isdisjoint(task.node.depends_on):
            found.add(name)
    return found


def _named(tasks: Mapping[str, Task], word: str, find: Callable[[str], Node]) -> set[str]:
    if not word.lower().startswith("tag:"):
        return {find(word).name}
    tag = word[len("tag:") :]
    if tagged := {name for name, task in tasks.items() if tag.lower() in map(str.lower, task.node.tags)}:
        return tagged
    known = (each for task in tasks.values() for each in task.node.tags)
    raise UsageError(f"No node has the tag {tag}.{did_you_mean(tag, known)}")
