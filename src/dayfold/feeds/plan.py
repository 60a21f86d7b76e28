"""Which days a feed has, and which of them a run has to load. It looks at listings and fingerprints, never at rows."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from itertools import groupby

from dayfold.feeds.spec import FeedSpec
from dayfold.model.days import Span
from dayfold.model.errors import some_of
from dayfold.sources import Dump, Part
from dayfold.sources.listing import Listing

_DATE = re.compile(r"\{date(?::([^{}]*))?\}")


@dataclass(frozen=True)
class Choice:
    """The days that a run is asked for. With neither `days` nor `latest`, that is all of them."""

    days: Sequence[Span] = ()
    latest: bool = False
    force: bool = False  # load them even if they are unchanged
    accept: Sequence[Span] = ()
    respell: Sequence[Span] = ()  # further days, read again only if a column of theirs turns to text

    def accepts(self, moment: datetime) -> bool:
        return any(moment in span for span in self.accept)


@dataclass(frozen=True)
class FeedListing:
    """A feed's files, as one dump a day."""

    address: str
    ready: Sequence[Dump]
    unmarked: Sequence[datetime] = ()  # the days that still lack their marker
    unmatched: Sequence[str] = ()  # where no file fits the pattern, those that do not


@dataclass(frozen=True)
class Plan:
    wanted: list[Dump] = field(default_factory=list)
    unchanged: list[datetime] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # what was asked for and is not there, in words


def fingerprint(spec: FeedSpec, dump: Dump) -> str:
    """Of a day's files and of the way they are read."""
    return dump.fingerprint + spec.digest


def arrived(spec: FeedSpec) -> list[Dump]:
    return list(list_feed(spec).ready)


def list_feed(spec: FeedSpec) -> FeedListing:
    listing = Listing.of(spec.source.address)
    found = list(listing.walk())
    markers = _markers(spec.wait_for, found) if spec.wait_for else set()
    dumps = _daily(listing.dumps(part for part in found if part.name not in markers))
    shown = listing.place("") + listing.address.removeprefix(listing.store.root)
    if not (dumps and spec.wait_for):
        return FeedListing(
            shown, dumps, unmatched=() if dumps else sorted(p.name for p in found if p.name not in markers)
        )
    marked = {dump.moment for dump in dumps if _is_marked(dump, spec.wait_for, markers)}
    return FeedListing(
        shown, [d for d in dumps if d.moment in marked], [d.moment for d in dumps if d.moment not in marked]
    )


def plan(
    spec: FeedSpec, found: FeedListing, loaded: Mapping[date, str], failed: Collection[date], choice: Choice
) -> Plan:
    """`loaded` has the fingerprint of each day in the table, and `failed` the days whose last load did not succeed."""
    asked = [dump for dump in found.ready if any(_has_day(span, dump.moment) for span in choice.days)]
    if choice.latest and found.ready and found.ready[-1] not in asked:
        asked.append(found.ready[-1])
    result = Plan(missing=list(_missing(spec, found, loaded, choice)))
    for dump in asked if choice.days or choice.latest else found.ready:
        day = dump.moment.date()
        if choice.force or day in failed or loaded.get(day) != fingerprint(spec, dump):
            result.wanted.append(dump)
        else:
            result.unchanged.append(dump.moment)
    return result


def _has_day(span: Span, moment: datetime) -> bool:
    return span.first.date() <= moment.date() <= span.last.date()


def _missing(spec: FeedSpec, found: FeedListing, loaded: Collection[date], choice: Choice) -> Iterator[str]:
    """Loading nothing would look like success."""
    if not choice.days and (found.ready or (loaded and not choice.latest)):
        return
    unmarked = {moment.date() for moment in found.unmarked}
    there = sorted({*loaded, *(dump.moment.date() for dump in found.ready)} if choice.days else ())
    for first, last in (gap for span in choice.days or [Span()] for gap in _gaps(span, there)):
        bounds = [f"{word} {day}" for word, day in (("from", first), ("up to", last)) if date.min < day < date.max]
        days = f"for {first}" if first == last else " ".join(bounds) or "yet"
        if any(first <= day <= last for day in unmarked):
            yield f"{found.address} has no {spec.wait_for} {days}."
        elif found.unmatched:
            yield (
                f"{found.address} has no files {days}. These do not fit that path: {some_of(found.unmatched, 3)}. "
                "Set the feed's `path`, or let `dayfold feeds infer` find it."
            )
        else:
            yield f"{found.address} has no files {days}."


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
