"""Reading dumps and judging them, before anything is written."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from dayfold.engines import Engine
from dayfold.history.chunk import Chunk
from dayfold.history.guards import Census, examine
from dayfold.history.spec import HistorySpec
from dayfold.history.table import Layout
from dayfold.model.days import label
from dayfold.model.events import Progress
from dayfold.model.types import Schema, position
from dayfold.reduce.distinct_rows import mask
from dayfold.reduce.two_pass import TwoPass
from dayfold.sources import CHUNK, Batch, DatedSource, Dump

_SHRINKS_FROM = 100


@dataclass(frozen=True)
class BadDump:
    day: datetime
    place: str
    reason: str
    remedy: str = ""  # what besides --skip-bad or a corrected file would let it in


@dataclass
class _Scan:
    batch: Batch
    moments: list[datetime]
    two_pass: TwoPass | None
    made_for: tuple[Schema, list[datetime]] | None = None
    chunk: Chunk | None = None


@dataclass
class Intake:
    """The dumps that one run has read. Each is scanned once, however often the columns are reconsidered."""

    engine: Engine
    source: DatedSource
    spec: HistorySpec
    node: str
    folded: Collection[datetime] | None = None  # the dumps that the history holds; needed for thinning
    dumps: dict[datetime, Dump] = field(default_factory=dict)
    schemas: dict[datetime, Schema] = field(default_factory=dict)
    census: dict[datetime, Census] = field(default_factory=dict)
    bad: dict[datetime, BadDump] = field(default_factory=dict)
    _scans: list[_Scan] = field(default_factory=list)

    @property
    def good(self) -> dict[datetime, Schema]:
        return {moment: schema for moment, schema in self.schemas.items() if moment not in self.bad}

    def read(self, dumps: Collection[Dump]) -> None:
        ordered = sorted(dumps, key=lambda dump: dump.moment)
        for start in range(0, len(ordered), CHUNK):
            self.engine.session.listener(Progress(self.node, "reading dumps", start, len(ordered)))
            self._scans.append(self._scan(ordered[start : start + CHUNK]))

    def _scan(self, dumps: Sequence[Dump]) -> _Scan:
        moments = [dump.moment for dump in dumps]
        others = {*(self.folded or ()), *self.good} - set(moments)
        is_unbroken = self.folded is not None and not any(moments[0] < other < moments[-1] for other in others)
        two_pass = TwoPass(self.spec.key, self.spec.tracks) if is_unbroken else None
        batch = self.source.read(dumps, replace(self.spec.reading, two_pass=two_pass))
        self.dumps.update(zip(moments, dumps, strict=True))
        self.schemas.update(batch.schemas)
        for moment, problem in batch.problems.items():
            self.condemn(moment, problem)
        return _Scan(batch, moments, two_pass)

    def _without_spoiled(self, scan: _Scan) -> _Scan:
        """A thinned run has its first dump's values, which must not be those of a bad one."""
        good = [self.dumps[moment] for moment in scan.moments if moment not in self.bad]
        spoiled = mask(bit for bit, moment in enumerate(scan.moments) if moment in self.bad)
        return self._scan(good) if good and scan.two_pass and scan.two_pass.bits & spoiled else scan

    def chunks(self, layout: Layout) -> list[Chunk]:
        """The dumps not yet found bad, in a layout that holds them, each counted in `census`."""
        self._scans = [self._without_spoiled(scan) for scan in self._scans]
        for done, scan in enumerate(self._scans):
            good = [moment for moment in scan.moments if moment not in self.bad]
            if scan.made_for == (layout.schema, good):
                continue
            self.engine.session.listener(Progress(self.node, "checking dumps", done, len(self._scans)))
            scan.made_for, scan.chunk = (layout.schema, good), None
            if good:
                flags = {moment: 1 << scan.moments.index(moment) for moment in good}
                pile = scan.batch.distinct_rows(layout.schema, good)
                scan.chunk = Chunk(pile, flags, is_thinned=bool(scan.two_pass and scan.two_pass.bits))
                if self.engine.fills_scratch:
                    scan.chunk, census = examine(self.engine, layout, scan.chunk)
                    self.census.update(census)
        return [scan.chunk for scan in self._scans if scan.chunk]

    def judge(self, folded: Mapping[datetime, int], any_size: Collection[datetime]) -> bool:
        """Apply the guards, given the sizes of the dumps folded before. Returns whether more dumps were found bad."""
        already = len(self.bad)
        previous: tuple[datetime, int] | None = None
        for moment in sorted({*folded, *self.census}):
            if moment in self.census and moment not in self.bad:
                # A table's days are all read again when it gains a column, and a size that was accepted still is.
                self._guard(moment, previous, moment in any_size or folded.get(moment) == self.census[moment].keys)
            if moment in self.census and moment not in self.bad:
                previous = moment, self.census[moment].keys
            elif moment in folded:
                previous = moment, folded[moment]
        return len(self.bad) > already

    def _guard(self, moment: datetime, previous: tuple[datetime, int] | None, any_size: bool) -> None:
        census, key = self.census[moment], ", ".join(self.spec.key)
        accept = f"take it at its word with --accept {label(moment).replace(' ', 'T')}"
        if census.lacks_key and not self._has_any(moment, self.spec.key):
            columns = ", ".join(column.name for column in self.schemas[moment][:12])
            self.condemn(moment, f"it has no column {key}, only {columns}.", "name its key with --rename OLD=NEW")
        elif census.lacks_key:
            self.condemn(moment, f"a row has no value for {key}.")
        elif census.repeated_keys and self.spec.keep_latest_by:
            tie = f"{census.repeated_keys} They tie on {self.spec.keep_latest_by}."
            self.condemn(moment, tie, "add a column to --key")
        elif census.repeated_keys:
            self.condemn(moment, census.repeated_keys, "add a column to --key, settle it with --keep-latest-by COL")
        elif any_size:
            return
        elif not census.keys:
            self.condemn(moment, "it has no rows.", accept)
        elif previous and previous[1] >= _SHRINKS_FROM and census.keys * 2 < previous[1]:
            shrunk = f"it has {census.keys:,} rows, under half of the {previous[1]:,} of {label(previous[0])}."
            self.condemn(moment, shrunk, accept)

    def _has_any(self, moment: datetime, columns: Sequence[str]) -> bool:
        schema = self.spec.reading.applied(self.schemas[moment])
        return any(position(schema, column) is not None for column in columns)

    def condemn(self, moment: datetime, reason: str, remedy: str = "") -> None:
        self.bad[moment] = BadDump(moment, self.dumps[moment].place, reason, remedy)
