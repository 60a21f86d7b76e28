"""One scan for all the files of a layout, and the search for the files to blame when it fails."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from pathlib import Path

from dayfold.engines.duckdb import DuckDB
from dayfold.model.errors import EngineError
from dayfold.model.names import TableName, name_key
from dayfold.readers.formats import Ready
from dayfold.readers.layouts import DIALECT, ColumnExpr, FileFormat, Projection, quoted
from dayfold.readers.limits import UnreadableError
from dayfold.reduce.distinct_rows import mask
from dayfold.sources.base import ReadOptions
from dayfold.sql import Sql, verbatim

# What says nothing about a file. It must fail the run rather than be held against a dump.
_MACHINE_FAULT = re.compile("Out of Memory|No space left|Too many open files|INTERRUPT|Could not write", re.I)
_FEWEST_FOR_SHORTCUT = 3  # dumps; in fewer, too few rows repeat
# An aggregate that is short of memory spills repeated rows too, and fails at about 15 times DuckDB's memory limit.
# Files that weigh more than this many times the limit are piled in slices, with a scan for each.
_MOST_MEMORIES = 7

Files = Sequence[tuple[int, Ready]]  # each with the number of its dump
Gather = Callable[[Files], str]  # a query for the rows to keep of files that share a layout


@dataclass(frozen=True)
class Scan:
    """The distinct raw rows of the files that share a layout."""

    layout: FileFormat
    files: Files
    table: TableName
    spread: Projection
    has_samples: bool = False  # rows with a negative `dump_mask`, which only show values for typing

    @cached_property
    def bits(self) -> int:
        return mask({number for number, _ in self.files})


def raw_rows(files: Files, *, hasty: bool = False) -> str:
    """SQL for every row of files that share a layout: c0, c1, ..., their labels l0, l1, ..., `file_index`, `dump_mask`."""
    opened = [file.scanned for _, file in files]
    layout = opened[0].layout
    columns = [f"c{index}" for index in range(layout.width)]
    for index in range(len(opened[0].labels)):
        values = ("null" if (value := file.labels[index][1]) is None else quoted(value) for file in opened)
        columns.append(f"([{', '.join(values)}]::varchar[])[file_index::bigint + 1] as l{index}")
    columns += ["file_index", f"{_seen(files)} as dump_mask"]
    relation = layout.hasty_relation if hasty else layout.relation
    return f"select {', '.join(columns)} from {relation([file.path for file in opened])}"


def _seen(files: Files) -> str:
    numbers = [number for number, _ in files]
    if numbers == list(range(numbers[0], numbers[0] + len(numbers))):
        return f"1::bigint << (file_index::bigint + {numbers[0]})"
    return f"1::bigint << {numbers}[file_index::bigint + 1]"


@dataclass
class Scanner:
    bench: DuckDB
    folder: Path
    problems: dict[int, str] = field(default_factory=dict)
    gather: Gather | None = None  # in place of the distinct rows
    reading: ReadOptions = field(default_factory=ReadOptions)

    def scans(self, files: Files) -> Iterator[Scan]:
        groups: dict[object, list[tuple[int, Ready]]] = defaultdict(list)
        for number, file in files:
            groups[file.scanned.layout, tuple(name for name, _ in file.scanned.labels)].append((number, file))
        numbers = [{number for number, _ in group} for group in groups.values()]
        if sum(map(len, numbers)) > len(set().union(*numbers)):
            # A key that a dump repeats in files of two layouts would go unseen.
            self.reading = replace(self.reading, two_pass=None)
        for group in groups.values():
            try:
                scan = self._scan(group)
            except EngineError as error:
                if _MACHINE_FAULT.search(str(error).splitlines()[0]):
                    raise
                if not (sound := self._sound(group)):
                    continue
                scan = self._scan(sound)
            faulty = [(number, file) for number, file in scan.files if scan.spread.faulty >> number & 1]
            for number, file in faulty:
                self._mended(number, file)
            for number, file in faulty:
                self.problems.setdefault(number, f"{file.written.place}: its rows cannot be taken apart.")
            yield scan

    def _pile(self, files: Files) -> TableName:
        first = files[0][1].scanned
        layout, labels = first.layout, [f"l{index}" for index in range(len(first.labels))]
        dumps, paths = len({number for number, _ in files}), [file.scanned.path for _, file in files]
        if dumps == 1 and not layout.is_typed:  # few rows repeat, and they are piled anyway once they are typed
            return self._kept(layout, raw_rows(files), labels)
        raw = ", ".join([f"c{index}" for index in range(layout.width)] + labels)

        def distinct(condition: str) -> str:
            return f"select {raw}, bit_or(dump_mask) as dump_mask from ({raw_rows(files)}) where {condition} group by {raw}"

        if (count := ceil(layout.weight(self.bench, paths) / (_MOST_MEMORIES * self.bench.memory_limit))) > 1:
            slices = [self.bench.scratch(verbatim(distinct(f"hash({raw}) % {count} = {n}"))) for n in range(count)]
            pile = self._kept(layout, " union all ".join(f"from {DIALECT.table(each)}" for each in slices), labels)
            for each in slices:
                self.bench.drop(each)
            return pile
        if dumps >= _FEWEST_FOR_SHORTCUT and not labels and (query := layout.shortcut(paths, _seen(files))):
            with suppress(EngineError):
                return self.bench.scratch(verbatim(query))
        return self._kept(layout, distinct("true"), labels)

    def _thinned(self, files: Files) -> tuple[TableName, bool] | None:
        """The pile, and whether it has samples: types come from all values, also from those that it leaves out."""
        first, two_pass = files[0][1].scanned, self.reading.two_pass
        if not two_pass or first.labels or self.reading.picks:
            return None
        layout, names = first.layout, [self.reading.renamed(name) for name in first.layout.names]

        def rows_of(flags: Sequence[int]) -> Sql:
            return verbatim(raw_rows([pair for pair in files if 1 << pair[0] in flags]))

        if not (pile := two_pass.pile(self.bench, names, sorted({1 << number for number, _ in files}), rows_of)):
            return None
        parts = [DIALECT.render(pile)]
        if has_samples := not layout.is_typed or bool(self.reading.types):
            loose = ", ".join(f"c{index}" for index in two_pass.untracked(names))
            parts.append(
                f"select {loose}, bit_or(dump_mask) | {-(2**63)} as dump_mask from ({raw_rows(files)}) group by all"
            )
        return self._kept(layout, " union all by name ".join(parts)), has_samples

    def _kept(self, layout: FileFormat, pile: str, labels: Sequence[str] = ()) -> TableName:
        kept = ", ".join([*(f"{layout.kept(index)} as c{index}" for index in range(layout.width)), *labels])
        return self.bench.scratch(verbatim(f"select {kept}, dump_mask from ({pile})"))

    def _scan(self, files: Files) -> Scan:
        first = files[0][1].scanned
        if self.gather:
            table, has_samples = self.bench.scratch(verbatim(self.gather(files))), False
        else:
            table, has_samples = self._thinned(files) or (self._pile(files), False)
        layout = first.layout
        spread = layout.spread(self.bench, DIALECT.table(table))
        inside = {name_key(cell.name) for cell in spread.cells}
        extra = [ColumnExpr(name, f"l{index}") for index, (name, _) in enumerate(first.labels)]
        cells = [*spread.cells, *(cell for cell in extra if name_key(cell.name) not in inside)]
        return Scan(layout, files, table, replace(spread, cells=cells), has_samples)

    def _sound(self, files: Files) -> Files:
        """The files that can be scanned, mended where need be. The others' dumps get their problems."""
        sound = []
        for number, file in files:
            if number not in self.problems and self._failure(file) and (mended := self._mended(number, file)):
                file = mended
                if failure := self._failure(file):
                    self.problems[number] = f"{file.written.place}: it cannot be parsed ({failure})."
            sound.append((number, file))
        return [(number, file) for number, file in sound if number not in self.problems]

    def _failure(self, file: Ready) -> str | None:
        try:
            self.bench.fetch(verbatim(f"select max(hash(columns(*))) from ({raw_rows([(0, file)])})"))
        except EngineError as error:
            if _MACHINE_FAULT.search(said := str(error).splitlines()[0]):
                raise
            return said
        return None

    def _mended(self, number: int, file: Ready) -> Ready | None:
        spare = self.folder / f"mended-{sum(1 for _ in self.folder.iterdir())}"
        try:
            return replace(
                file, scanned=replace(file.scanned, path=file.written.layout.mended(file.written.path, spare))
            )
        except UnreadableError as error:
            self.problems.setdefault(number, error.at(file.written.place))
            return None
