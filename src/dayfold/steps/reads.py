"""Which days of a table a step asks for. Pure: it is given the days that are there."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from enum import StrEnum

from dayfold.model.days import ANY_DAY, DayLike, Span, day_of, days_span, unbroken
from dayfold.model.errors import DayfoldError, NotYetError, UsageError, counted, some_of
from dayfold.model.names import DAY, TableName, did_you_mean, name_key
from dayfold.model.nodes import Node

MOST_DAYS = 40_000


class Operation(StrEnum):
    RUN_DAY = "partition_run_id"
    LIST = "partition_list"
    MOST_RECENT = "most_recent"
    AS_OF = "as_of"
    ALL = "all_partitions"
    UP_TO = "up_to"  # what a plain `ref` rests on: the run's day and all before it


class TableLayout(StrEnum):
    SHARDED = "sharded"
    PARTITIONED = "partitioned"


@dataclass(frozen=True)
class Read:
    table: TableName
    operation: Operation
    layout: TableLayout | None = None  # None: partitioned if the ledger knows the table, else sharded
    partition_column: str | None = None
    partitions: tuple[date, ...] = ()
    days_back: int = 1
    max_age_days: int | None = None
    node: str | None = None  # the project's node that builds the table
    whole: str = ""  # `ref` or `depends_on`, where the step sees the whole table and the days are only a guard
    allow_empty: bool = False  # whether a shard without rows is an input

    @classmethod
    def asked(
        cls,
        name: str,
        operation: str = Operation.RUN_DAY,
        layout: str | None = None,
        partition_column: str | None = None,
        partitions: DayLike | Iterable[DayLike] | None = None,
        days_back: int | None = None,
        max_age_days: int | None = None,
        allow_empty: bool = False,
    ) -> "Read":
        """Check the arguments of get_external_table, and make a read of them."""
        which = Operation(_one_of("operation", operation, [each for each in Operation if each is not Operation.UP_TO]))
        layout = layout or (TableLayout.PARTITIONED if partition_column else None)
        kept = TableLayout(_one_of("layout", layout, list(TableLayout))) if layout else None
        if kept is TableLayout.SHARDED and partition_column:
            raise UsageError("partition_column is for layout='partitioned'. Shards are dated by their names.")
        if which is Operation.LIST and (partitions is None) == (days_back is None):
            raise UsageError("partition_list takes either partitions=[...] or days_back=N.")
        if which is not Operation.LIST and not (partitions is None and days_back is None):
            raise UsageError(f"partitions and days_back are for partition_list, not for {which}.")
        if max_age_days is not None and which not in (Operation.MOST_RECENT, Operation.AS_OF):
            raise UsageError(f"max_age_days is for most_recent and as_of, not for {which}.")
        if not isinstance(allow_empty, bool):
            raise UsageError(f"allow_empty is true or false, not {allow_empty!r}.")
        return cls(
            TableName.parse(str(name).strip()),
            which,
            kept,
            partition_column,
            () if partitions is None else _days(partitions),
            1 if days_back is None else _count("days_back", days_back, 1),
            None if max_age_days is None else _count("max_age_days", max_age_days, 0),
            allow_empty=allow_empty,
        )

    def of_node(self, node: Node | None) -> "Read":
        """The name of one of the project's nodes stands for its table in the target, unless shards are asked for."""
        return (
            replace(self, table=node.table, node=node.name) if node and self.layout is not TableLayout.SHARDED else self
        )

    @property
    def is_exact(self) -> bool:
        """Whether it names its days, whatever days there are."""
        return self.operation in (Operation.RUN_DAY, Operation.LIST)

    @property
    def is_open_ended(self) -> bool:
        """Whether days after the run's can be among them."""
        return self.operation in (Operation.MOST_RECENT, Operation.ALL)

    @property
    def is_cumulative(self) -> bool:
        """Whether it takes all the days that there are, up to some day."""
        return self.operation in (Operation.ALL, Operation.UP_TO)

    @property
    def follows_run_day(self) -> bool:
        return self.max_age_days is not None or not (self.is_open_ended or self.partitions or self.whole)

    @property
    def is_by_own_day(self) -> bool:
        """Whether its days are the ledger's, if dayfold builds the table."""
        return name_key(self.partition_column or DAY) == DAY

    @property
    def place(self) -> "Read":
        """What all reads of one table have in common."""
        return Read(self.table, Operation.ALL, self.layout, self.partition_column)

    def named_days(self, day: date) -> Sequence[date]:
        return self.partitions or [day - timedelta(back) for back in reversed(range(self.days_back))]

    def span(self, first: date, last: date) -> Span:
        """Where the days lie that runs from `first` to `last` can choose."""
        if self.is_exact:
            return days_span(self.named_days(first)[0], self.named_days(last)[-1])
        return ANY_DAY if self.is_open_ended else days_span(ANY_DAY.first, last)

    def choose(self, day: date, there: Sequence[date]) -> Sequence[date]:
        """The days to read for a run's day, of those there, oldest first. None if it has to wait."""
        if self.is_exact:
            named = self.named_days(day)
            return named if all(_is_among(each, there) for each in named) else ()
        end = len(there) if self.is_open_ended else bisect_right(there, day)
        if self.is_cumulative:
            return there[:end]
        is_fresh = end and (self.max_age_days is None or (day - there[end - 1]).days <= self.max_age_days)
        return there[end - 1 : end] if is_fresh else ()

    def needed(self, chosen: Sequence[date]) -> Sequence[date]:
        """Those of the chosen days that must have their rows. A read of all days does without the older ones."""
        return chosen[-1:] if self.is_cumulative else chosen

    def without_rows(self, days: Sequence[date], *, were_there: bool) -> NotYetError:
        """Why a run waits for days that are listed."""
        name, named = self.node or self.table, _listed(days)
        if were_there:
            return NotYetError(f"{name} no longer has all the rows that dayfold stored for {named}.")
        return NotYetError(f"{name} has an empty shard for {named}. If that is right, give allow_empty=true.")

    def refusal(self, days: Sequence[date], there: Sequence[date], absence: str = "") -> DayfoldError:
        """Why there is nothing to read for runs on these days. A table that is absent may yet be made."""
        name = self.node or self.table
        if absence and not self.node:
            return type(lack := self.refusal(days, there))(f"{lack} {absence}")
        if self.operation is Operation.ALL and not self.node:
            return DayfoldError(f"{name} has no days at all. Check its name and layout.")
        if self.operation is Operation.MOST_RECENT and not there:
            return NotYetError(f"{name} has no days yet.")
        if self.operation in (Operation.MOST_RECENT, Operation.AS_OF):
            if not (newest := replace(self, max_age_days=None).choose(days[0], there)):
                return NotYetError(f"{name} has no day up to {days[0]} yet.")
            oldest = days[0] - timedelta(self.max_age_days or 0)
            age = counted((days[0] - newest[0]).days, "day")
            return NotYetError(f"{name} has no day from {oldest} on yet: {newest[0]} is {age} older than {days[0]}.")
        if self.operation is Operation.ALL:
            return NotYetError(f"{name} is not built yet.")
        # Windows overlap, so every so many of them cover all.
        named = {each for day in (*days[:: self.days_back], days[-1]) for each in self.named_days(day)}
        return NotYetError(f"{name} lacks {_listed(sorted(named - set(there)))}.")


def _listed(days: Sequence[date]) -> str:
    return some_of(str(first) if first == last else f"{first} to {last}" for first, last in unbroken(days))


def _is_among(day: date, there: Sequence[date]) -> bool:
    end = bisect_right(there, day)
    return end > 0 and there[end - 1] == day


def _one_of(option: str, given: str, choices: Sequence[str]) -> str:
    if (word := str(given).strip().lower()) not in choices:
        raise UsageError(f"{option} is one of {', '.join(choices)}, not {given!r}.{did_you_mean(word, choices)}")
    return word


def _count(option: str, given: object, least: int) -> int:
    if not (str(given).isascii() and str(given).isdigit() and least <= int(str(given)) <= MOST_DAYS):
        raise UsageError(f"{option} is a whole number from {least} to {MOST_DAYS:,}, not {given!r}.")
    return int(str(given))


def _days(given: DayLike | Iterable[DayLike]) -> tuple[date, ...]:
    days = sorted({day_of(day) for day in (str(given).split(",") if isinstance(given, DayLike) else given)})
    if not days:
        raise UsageError("partitions is empty. Give at least one day.")
    return tuple(days)
