"""Every row of some dumps, repeats included, with its day and its file.

Typing every value before casting it takes several times as long as the load itself. So a large file is typed by its
first rows, and the one scan that casts the rest proves those types. If it fails, the dump is read again in full.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

from dayfold.engines.duckdb import DuckDB
from dayfold.model.names import name_key
from dayfold.model.types import Column, Kind, Schema
from dayfold.readers import casts
from dayfold.readers.columns import Origin, Typed
from dayfold.readers.guesses import Guess, Guesser
from dayfold.readers.layouts import DIALECT, extended, numbered, quoted
from dayfold.readers.scan import Files, Scan, raw_rows
from dayfold.sql import Sql, verbatim

FIRST_ROWS = 2_000
SMALL_BYTES = 2**19  # of a dump that is quicker to type in full


def is_large(files: Files) -> bool:
    """Whether files that share a layout are worth typing by their first rows."""
    size = sum(file.scanned.path.stat().st_size for _, file in files)
    return files[0][1].scanned.layout.has_fixed_columns and size > SMALL_BYTES * len({n for n, _ in files})


def every_row(files: Files, *, hasty: bool = False) -> str:
    layout = files[0][1].scanned.layout
    rows = raw_rows(files, hasty=hasty)
    mended = [f"{kept} as c{index}" for index in range(layout.width) if (kept := layout.kept(index)) != f"c{index}"]
    return f"select * replace ({', '.join(mended)}) from ({rows})" if mended else rows


def first_rows(files: Files) -> str:
    if not is_large(files):
        return every_row(files)
    largest = dict(sorted(files, key=lambda pair: pair[1].scanned.path.stat().st_size))
    return " union all ".join(f"({every_row([pair], hasty=True)} limit {FIRST_ROWS})" for pair in largest.items())


@dataclass(frozen=True)
class Rows:
    """Each dump is either in `schemas` or in `problems`. Where types were guessed, so may a problem be."""

    bench: DuckDB
    moments: Sequence[datetime]
    names: Mapping[str, str]  # of the files, by their places
    scans: Sequence[Scan]
    columns: Mapping[int, Mapping[str, Typed]]
    problems: Mapping[datetime, str]
    may_guess: bool

    @cached_property
    def schemas(self) -> Mapping[datetime, Schema]:
        return {self.moments[n]: tuple(t.column for t in typed.values()) for n, typed in self.columns.items()}

    @cached_property
    def guessed(self) -> set[datetime]:
        return {self.moments[number] for scan in self._sampled for number, _ in scan.files}

    def query(self, schema: Schema, only: Collection[datetime], loaded_at: datetime) -> Sql:
        """A workbench query for c0, c1, ... as `schema`, which has the load columns and is as wide as those dumps."""
        selects = []
        for scan in self.scans:
            alike: dict[tuple[Guess, ...], set[int]] = defaultdict(set)
            for number in sorted({number for number, _ in scan.files if self.moments[number] in only}):
                alike[tuple(self._cell(scan, number, *pair) for pair in enumerate(schema))].add(number)
            selects += [self._select(scan, numbers, cells, schema, loaded_at) for cells, numbers in alike.items()]
        nothing = numbered(casts.null(column.type) for column in schema)
        return verbatim(" union all ".join(selects) or f"select {nothing} where false")

    def close(self) -> None:
        for table in (table for scan in self.scans for table in (scan.table, *scan.spread.tables)):
            self.bench.drop(table)

    @cached_property
    def _sampled(self) -> list[Scan]:
        return [scan for scan in self.scans if self.may_guess and is_large(scan.files)]

    def _is_sampled(self, scan: Scan) -> bool:
        return any(scan is sampled for sampled in self._sampled)

    @cached_property
    def _guesser(self) -> Guesser:
        return Guesser(self.bench)

    def _cell(self, scan: Scan, number: int, index: int, column: Column) -> Guess:
        typed = self.columns[number].get(name_key(column.name))
        origin = typed.origin_in(scan) if typed else None
        if not (typed and origin):
            return Guess("null", casts.null(column.type))
        # A declared type is met even where the table's is wider.
        first = column.type if typed.column.inferred else typed.column.type
        if self._is_sampled(scan):
            cell = self._guesser.guess(typed, origin, number, first, f"tried{index}")
        else:
            cell = Guess("null", typed.value(origin, first))
        value = cell.value if first == column.type else casts.converted(cell.value, first, column.type)
        return Guess(cell.tried, _unrounded(value, typed, origin) if column.type.kind is Kind.FLOAT else value)

    def _select(self, scan: Scan, numbers: set[int], cells: Sequence[Guess], schema: Schema, now: datetime) -> str:
        files = scan.files
        if self._is_sampled(scan):
            files = [pair for pair in files if pair[0] in numbers]
            tried = [f"{cell.tried} as tried{index}" for index, cell in enumerate(cells) if cell.tried != "null"]
            rows = scan.layout.spread(self.bench, f"({every_row(files, hasty=True)})").rows
            rows = extended(rows, [*scan.spread.layers, tried])
        else:
            rows = (
                f"{scan.spread.rows} where dump_mask in ({', '.join(str(1 << number) for number in sorted(numbers))})"
            )
        own = {
            "_day": _by_file([self.moments[number].date() for number, _ in files]),
            "_file": _by_file([self.names[file.written.place] for _, file in files]),
            "_loaded_at": DIALECT.literal(now),
        }
        values = (own.get(name_key(column.name), cell.value) for column, cell in zip(schema, cells, strict=True))
        return f"select {numbered(values)} from {rows}"


def _by_file(values: Sequence[date | str]) -> str:
    if len(set(values)) == 1:
        return DIALECT.literal(values[0])
    return f"[{', '.join(map(DIALECT.literal, values))}][file_index::bigint + 1]"


def _unrounded(value: str, typed: Typed, origin: Origin) -> str:
    """Fail on an exact number that would not survive in a column of floats."""
    own = origin.cell.type or typed.spelling.type
    if own.fits_float:
        return value
    exact = f"cast({typed.value(origin, own)} as varchar)"
    why = quoted(f" in {typed.column.name} would be rounded among other days' floats. Declare the column text.")
    return f"if({exact} is null or {casts.is_float(exact)}, {value}, error({exact} || {why}))"
