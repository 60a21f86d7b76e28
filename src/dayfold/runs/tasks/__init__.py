"""The kinds of node, one module each."""

from collections.abc import Iterable, Mapping

from dayfold.model.nodes import Node
from dayfold.runs.task import Task
from dayfold.runs.tasks.drift import DriftTask
from dayfold.runs.tasks.feed import FeedTask
from dayfold.runs.tasks.history import HistoryTask
from dayfold.runs.tasks.step import StepTask

TASKS: Mapping[str, type[Task]] = {
    "feed": FeedTask,
    "history": HistoryTask,
    "drift": DriftTask,
    "step": StepTask,
}


def tasks_of(nodes: Iterable[Node]) -> dict[str, Task]:
    """By name. The nodes come in the order of their dependencies, and so do the tasks."""
    tasks: dict[str, Task] = {}
    for node in nodes:
        tasks[node.name] = TASKS[node.kind](node, tasks)
    return tasks
