"""What callers gave before DaySelection."""

from collections.abc import Sequence
from dataclasses import dataclass

from dayfold.model.days import Span


@dataclass(frozen=True)
class Wanted:
    span: Span = Span()
    accept: Sequence[Span] = ()
