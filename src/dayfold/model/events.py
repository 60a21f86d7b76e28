"""What work in progress tells whoever is watching."""

from collections.abc import Callable
from dataclasses import dataclass

from dayfold.model.nodes import NodeResult


@dataclass(frozen=True)
class Progress:
    node: str
    doing: str
    done: int
    total: int


@dataclass(frozen=True)
class Statement:
    """SQL on its way to an engine."""

    text: str


@dataclass(frozen=True)
class Notice:
    """Something that the user should know about an answer, as a sentence."""

    text: str


@dataclass(frozen=True)
class NodeStarted:
    """A run has found work to do on a node."""

    node: str


@dataclass(frozen=True)
class NodeFinished:
    """Told of every node of a run, also of one that had nothing to do. Its attempts are the days' outcomes."""

    result: NodeResult


Event = Progress | Statement | Notice | NodeStarted | NodeFinished
Listener = Callable[[Event], None]


def unheard(event: Event) -> None:
    """The listener of a run that nobody watches."""
