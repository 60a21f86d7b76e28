"""The checks that a user declares for a feed, a history or a step. Only a node that has some imports this."""

import hashlib
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from functools import cached_property

from dayfold.model.names import TableName


class Placeholder(StrEnum):
    """What a check's SQL may ask for, besides another node's table."""

    THIS = "this"
    RUN_DAY = "run_day"


@dataclass(frozen=True)
class Limit:
    """A number of rows, or a percentage of some other number of rows."""

    amount: Decimal
    is_percent: bool

    def of(self, whole: float) -> Decimal:
        return self.amount * Decimal(whole) / 100 if self.is_percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount:,}{'%' if self.is_percent else ''}"


@dataclass(frozen=True)
class NotNull:
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Unique:
    columns: tuple[str, ...]


@dataclass(frozen=True)
class AcceptedValues:
    column: str
    values: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)


@dataclass(frozen=True)
class RowCount:
    least: int | None
    most: int | None
    within: Limit | None  # of the median of the recent days
    days: int


@dataclass(frozen=True)
class MaxRemoved:
    limit: Limit


@dataclass(frozen=True)
class MaxChanged:
    limit: Limit


@dataclass(frozen=True)
class BadRowsQuery:
    parts: tuple[str | Placeholder | TableName, ...]


ColumnRule = NotNull | Unique | AcceptedValues
Rule = ColumnRule | RowCount | MaxRemoved | MaxChanged | BadRowsQuery


@dataclass(frozen=True)
class Check:
    name: str  # goes into exports, so it has no values
    rule: Rule
    only_warns: bool = False


@dataclass(frozen=True)
class Checks:
    each: tuple[Check, ...]

    @cached_property
    def digest(self) -> str:
        """A held day keeps this, and is judged again when it changes. It is no part of any day's fingerprint."""
        return hashlib.sha256(repr(self.each).encode()).hexdigest()[:12]
