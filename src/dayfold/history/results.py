"""What folding and retracting give back, and how they refuse."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from dayfold.model.days import Gap, label
from dayfold.model.errors import DayfoldError, Message, Option, counted
from dayfold.schemas import SchemaChange


@dataclass(frozen=True)
class BadDump:
    day: datetime
    place: str
    reason: str
    remedy: str = ""  # what would let it in, apart from correcting it


@dataclass(frozen=True)
class FoldResult:
    """What one run did, then how the history stands after it."""

    table: str
    folded: Sequence[datetime]
    retracted: Sequence[datetime]
    dumps_read: int
    rows_read: int
    backup: str | None

    dumps: Sequence[datetime]
    gaps: Sequence[Gap]
    held: Sequence[BadDump]
    incomplete: Sequence[datetime]  # folded dumps that have since lost files, and stand as they were
    schema_changes: Sequence[SchemaChange]
    rows_in_dumps: int
    versions: int | None  # None in a dry run
    open_versions: int | None
    lossless: bool  # the dumps may be deleted: a repair needs none of them

    sql: Sequence[str] = ()  # in a dry run, what would have been run
    live: bool = False  # the source is a table or query as it is now, so there are no old dumps
    dbt_since: datetime | None = None  # from this time on the table's rows are dbt's
    left_to_dbt: Sequence[datetime] = ()  # the dumps from then on, which are not folded
    ahead_of_dbt: Sequence[datetime] = ()  # dumps dated later than dbt's clock, which wait
    notes: Sequence[str] = ()


class BadDumpsError(DayfoldError):
    """Dumps were bad, and nothing was written."""

    def __init__(self, node: str, bad: Sequence[BadDump]) -> None:
        self.bad = bad
        # One remedy of each kind is enough, since many differ only in the day to accept.
        by_kind: dict[tuple[str, ...], str] = {}
        for remedy in (Message(dump.remedy) for dump in bad if dump.remedy):
            by_kind.setdefault(tuple(option.name for option in remedy.options), remedy)
        first, *others = Message(", ").join(by_kind.values() or ["correct it"]).parts
        days = "the day" if len(bad) == 1 else f"these {counted(len(bad), 'day')}"
        super().__init__(
            *(_named(node, dump) for dump in bad),
            Message("Nothing was written. ", str(first).capitalize(), *others),
            Message(f", or leave {days} out with ", Option("skip_bad"), "."),
        )


class NewestHeldError(DayfoldError):
    """The other dumps are folded, but the newest is bad, so the history is behind its source."""

    def __init__(self, node: str, newest: BadDump, result: FoldResult) -> None:
        self.result = result
        super().__init__(
            _named(node, newest),
            "This is the newest dump, so the history is behind; all other good dumps are folded. Correct it",
            Message(", ", newest.remedy, ",") if newest.remedy else "",
            " or wait for the next dump.",
        )


def _named(node: str, dump: BadDump) -> Message:
    where = "" if dump.place in dump.reason else f"  in {dump.place}\n"
    return Message(f"{node}, {label(dump.day)}: ", dump.reason, f"\n{where}")
