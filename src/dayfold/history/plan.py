"""Which dumps a run has to read. Pure: it looks at listings and the ledger's record, never at rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dayfold.history.table import Layout
from dayfold.ledger import Entry, Record, Status
from dayfold.model.days import Span
from dayfold.sources import Dump


@dataclass(frozen=True)
class Plan:
    arrivals: list[Dump] = field(default_factory=list)  # new or changed: to be read and judged
    unchanged: dict[datetime, Dump] = field(default_factory=dict)  # folded and still there, so they can be reread
    incomplete: list[datetime] = field(default_factory=list)  # folded, and since then short of some files


@dataclass(frozen=True)
class Wanted:
    span: Span = field(default_factory=Span)
    accept: Sequence[Span] = ()
    retry_held: bool = False  # the options changed, so a bad dump may now be good

    @property
    def reach(self) -> Span:
        spans = (self.span, *self.accept)
        return Span(min(span.first for span in spans), max(span.last for span in spans))

    def accepts(self, moment: datetime) -> bool:
        return any(moment in span for span in self.accept)


def plan(dumps: Sequence[Dump], record: Record, wanted: Wanted, digest: Callable[[Dump], str]) -> Plan:
    result = Plan(unchanged=unchanged_among(dumps, record.standing))
    for dump in dumps:
        folded, latest = record.standing.get(dump.moment), record.latest.get(dump.moment)
        if dump.moment in result.unchanged:
            continue
        if wanted.accepts(dump.moment):
            result.arrivals.append(dump)
        elif dump.moment not in wanted.span:
            continue
        elif folded and dump.has_lost_parts(folded.detail["parts"]):
            result.incomplete.append(dump.moment)
        elif not (latest and _stays_out(latest, dump, wanted, digest)):
            result.arrivals.append(dump)
    return result


def unchanged_among(dumps: Sequence[Dump], folded: Mapping[datetime, Entry]) -> dict[datetime, Dump]:
    return {d.moment: d for d in dumps if d.moment in folded and folded[d.moment].fingerprint == d.fingerprint}


def _stays_out(latest: Entry, dump: Dump, wanted: Wanted, digest: Callable[[Dump], str]) -> bool:
    is_same = latest.fingerprint == dump.fingerprint
    if latest.status is Status.RETRACTED:
        return is_same or latest.detail.get("digest") == digest(dump)
    return latest.status is Status.HELD and is_same and not wanted.retry_held


def needed_for_repair(layout: Layout, touched: Collection[datetime], kept: Sequence[datetime]) -> list[datetime]:
    """The folded dumps, of those `kept`, that hold what the table forgot and a change at `touched` brings to light."""
    if layout.is_lossless or not touched:
        return []
    earliest = min(touched)
    later = [moment for moment in kept if moment > earliest]
    if layout.spec.updated_at:
        # Its versions do not say which dump they came from.
        return list(kept)
    if not layout.records_deletes:
        # Any later dump may be the next one that has a key.
        return later
    # The dump after a change may now start a version, with untracked values that were never stored.
    following = (next((moment for moment in later if moment > change), None) for change in touched)
    return sorted({moment for moment in following if moment})


def is_append(touched: Collection[datetime], folded: Mapping[datetime, Entry]) -> bool:
    return not folded or not touched or min(touched) > max(folded)
