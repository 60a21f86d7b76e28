"""What work in progress tells whoever is watching."""

from collections.abc import Callable
from dataclasses import dataclass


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


Event = Progress | Statement
Listener = Callable[[Event], None]


def unheard(event: Event) -> None:
    """The listener of a run that nobody watches."""
