"""Which days a feed has, and which of those that were asked for are missing. It looks at listings, never at rows."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from itertools import groupby

from dayfold.feeds.spec import FeedSpec
from dayfold.ledger import Entry, RecordedDays, Status
from dayfold.model.days import DaySelection, Span, days_span
from dayfold.model.errors import some_of
from dayfold.sources import Dump, Part
from dayfold.sources.listing import Listing

_DATE = re.compile(r"\{date(?::([^{}]*))?\}")


@dataclass(frozen=True)
class FeedListing:
    """A feed's files, as one dump a day."""

    address: str
    ready: Sequence[Dump]
    unmarked: Collection[datetime] = ()  # the days that still lack their marker
    unmatched: Sequence[str] = ()  # where no file fits the pattern, those that do not

    def newest(self, stored: Collection[datetime]) -> datetime | None:
        return max([*stored, *(dump.moment for dump in self.ready)], default=None)


def list_feed(spec: FeedSpec) -> FeedListing:
    listing = Listing.of(spec.source.address)
    found = list(listing.walk())
    markers = _markers(spec.wait_for, found) if spec.wait_for else set()
    dumps = _daily(listing.dumps(part for part in found if part.name not in markers))
    shown = listing.place("") + listing.address.removeprefix(listing.store.root)
    if not dumps:
        return FeedListing(shown, [], unmatched=sorted(part.name for part in found if part.name not in markers))
    unmarked = {dump.moment for dump in dumps if spec.wait_for and not _is_marked(dump, spec.wait_for, markers)}
    return FeedListing(shown, [dump for dump in dumps if dump.moment not in unmarked], unmarked)


def whole_days(selection: DaySelection) -> DaySelection:
    """A feed is loaded by the day, so a time of day selects all of its day."""
    return replace(selection, spans=tuple(days_span(span.first.date(), span.last.date()) for span in selection.spans))


def incomplete_by_notes(recorded: RecordedDays) -> dict[datetime, Entry]:
    """A ledger may have a CHECKED entry for a feed's day that has lost files. It counts as a HELD one."""
    kept_out = {day for day, e in recorded.excluded.items() if e.status is Status.RETRACTED or "undone" in e.detail}
    return {
        day: Entry(day, Status.HELD, fingerprint, reason="It has lost files.", detail={"incomplete": True})
        for day, fingerprint in recorded.checked.items()
        if fingerprint != recorded.stored.get(day) and day not in kept_out
    }


def missing_days(spec: FeedSpec, found: FeedListing, stored: Collection[datetime], days: DaySelection) -> Iterator[str]:
    """Say which days were asked for and are not there, since loading nothing would look like success."""
    if not days.spans and (found.ready or (stored and not days.latest)):
        return
    there = sorted({day.date() for day in (*stored, *(dump.moment for dump in found.ready))}) if days.spans else []
    for first, last in (gap for span in days.spans or [Span()] for gap in _gaps(span, there)):
        bounds = [f"{word} {day}" for word, day in (("from", first), ("up to", last)) if date.min < day < date.max]
        when = f"for {first}" if first == last else " ".join(bounds) or "yet"
        if any(first <= day.date() <= last for day in found.unmarked):
            yield f"{found.address} has no {spec.wait_for} {when}."
        elif found.unmatched:
            yield (
                f"{found.address} has no files {when}. These do not fit that path: {some_of(found.unmatched, 3)}. "
                "Set the feed's `path`, or let `dayfold feeds infer` find it."
            )
        else:
            yield f"{found.address} has no files {when}."


def _gaps(span: Span, there: Sequence[date]) -> Iterator[tuple[date, date]]:
    """The stretches of a span without days. An open end reaches only as far as the days that are there."""
    first, last = span.first.date(), span.last.date()
    inside = [day for day in there if first <= day <= last]
    expected = inside[0] if inside and first == date.min else first
    for day in inside:
        if day > expected:
            yield expected, day - timedelta(1)
        expected = min(day, date.max - timedelta(1)) + timedelta(1)
    if expected <= last and not (inside and last == date.max):
        yield expected, last


def _daily(dumps: Sequence[Dump]) -> list[Dump]:
    """Drops that are dated by the hour make up one day."""
    if all(dump.moment.time() == time.min for dump in dumps):
        return list(dumps)
    merged = []
    for day, group in groupby(dumps, lambda dump: dump.moment.date()):
        drops = list(group)
        parts = sorted((part for drop in drops for part in drop.parts), key=lambda part: part.name)
        merged.append(Dump(datetime.combine(day, time.min), tuple(parts), drops[0].place))
    return merged


def _markers(wait_for: str, found: Sequence[Part]) -> set[str]:
    pieces = _DATE.split(wait_for)[::2]
    regex = re.compile("(?:.*/)?" + "[^/]+".join(map(re.escape, pieces)), re.DOTALL)
    return {part.name for part in found if regex.fullmatch(part.name)}


def _is_marked(dump: Dump, wait_for: str, markers: Collection[str]) -> bool:
    """Each file needs a marker beside it or in a folder above. One at the feed's top must bear the date."""
    name = _DATE.sub(lambda found: dump.moment.strftime(found[1] or "%Y%m%d"), wait_for)

    def is_covered(folder: str) -> bool:
        above = [folder[: slash.end()] for slash in re.finditer("/", folder)]
        return any(place + name in markers for place in (above if above and name == wait_for else ["", *above]))

    return all(map(is_covered, {part.name[: part.name.rfind("/") + 1] for part in dump.parts}))
