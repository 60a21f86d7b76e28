"""CSV and its kin. DuckDB reads them with its sniffing off; Python reads their first rows, and those it fails on."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dayfold.engines.duckdb import DuckDB
from dayfold.model.errors import counted
from dayfold.readers.encoding import head_of, wholly_utf8
from dayfold.readers.layouts import ColumnExpr, FileFormat, Projection, listed, quoted
from dayfold.readers.limits import MOST_ROW_BYTES, UnreadableError, check_columns, row_too_long

SEPARATORS = ",\t;|"
_FIRST_ROWS = 30
# DuckDB's default is four times this, and with a buffer hardly longer than a row may be it refuses large files.
_ROWS_A_BUFFER = 4
_USUAL_ROW_BYTES = 2**20
VALUE = re.compile(r"[-+]?[0-9][-0-9.,/: ]*")  # a number or a date, and so no heading
_NOTE = re.compile(r"#.+|.*[:：]|.*[0-9][-/.:年][0-9].*")

Row = list[str]


@dataclass(frozen=True)
class Delimited(FileFormat):
    header: tuple[str, ...]
    separator: str = ","
    above: int = 0  # rows before the header
    spaced: bool = False  # every separator has a space after it
    headed: bool = True  # if not, `header` is made up

    @property
    def mark(self) -> str | None:
        return {",": ".", ";": ","}.get(self.separator)

    @property
    def names(self) -> Sequence[str]:
        return self.header

    @property
    def width(self) -> int:
        return len(self.header)

    @property
    def is_plain(self) -> bool:
        """Whether DuckDB can read it unmended. DuckDB takes the first line break in a file for the end of every row."""
        return not (self.above or self.spaced or any("\n" in name or "\r" in name for name in self.header))

    def relation(self, paths: Sequence[Path]) -> str:
        return _read_csv(paths, self.width, self.separator, '"', self.headed)

    def hasty_relation(self, paths: Sequence[Path]) -> str:
        return _read_csv(paths, self.width, self.separator, '"', self.headed, _USUAL_ROW_BYTES)

    def shortcut(self, paths: Sequence[Path], dump_mask: str) -> str | None:
        """DistinctRows up whole lines and split only the distinct ones, which takes under half the time."""
        if any(line.count(b'"') % 2 for line in head_of(paths[0]).splitlines()[:-1]):
            return None
        separator, code = quoted(self.separator), f"\\x{{{ord(self.separator):x}}}"
        cell = f'(?:"(?:[^"]|"")*"|(?: *[^" {code}][^{code}]*| *)){code}'
        ended = f"line || {separator}"
        bare = """if(prefix(cell, '"'), replace(cell[2:-3], '""', '"'), cell[:-2])"""
        cells = ", ".join(f"nullif(cells[{index + 1}], '') as c{index}" for index in range(self.width))
        lines = _read_csv(paths, 1, "", "", self.headed)
        return f"""
            with lines as (select c0 as line, bit_or({dump_mask}) as dump_mask from {lines} group by c0),
            split as (
                select dump_mask, case when not contains(line, '"') then string_split(line, {separator})
                    when regexp_full_match({ended}, '(?:{cell})+')
                    then list_transform(regexp_extract_all({ended}, '{cell}'), lambda cell: {bare}) end as cells
                from lines where line is not null
            )
            select {cells}, if(len(cells) = {self.width}, dump_mask, error('a line is not one row')) as dump_mask from split"""

    def spread(self, bench: DuckDB, rows: str) -> Projection:
        cells = [ColumnExpr(name, f"c{index}") for index, name in enumerate(self.header)]
        filled = " ".join(f"when ltrim({cell.value}) <> '' then true" for cell in cells)
        if self.headed and self.width > 1:
            # Files that were joined end to end repeat their header, with or without a byte order mark.
            rest = (f"coalesce({cell.value}, '') = {quoted(cell.name)}" for cell in cells[1:])
            first = f"c0 in ({quoted(self.header[0])}, {quoted(chr(0xFEFF) + self.header[0])})"
            again = f"when {first} and {' and '.join(rest)} then false"
        else:
            again = ""
        return Projection(f"(from {rows} where case {again} when c0 >= '!' then true {filled} end)", cells)

    def mended(self, path: Path, spare: Path) -> Path:
        path = wholly_utf8(path, spare)
        with spare.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.separator)
            if self.headed:
                writer.writerow(f"c{index}" for index in range(self.width))
            writer.writerows(row for _, row in self._body(path))
        return spare

    def line_of(self, bench: DuckDB, path: Path, name: str, value: str) -> int | None:
        places = [place for place, known in enumerate(self.header) if known == name]
        return next((line for line, row in self._body(path) for place in places if row[place] == value), None)

    def _body(self, path: Path) -> Iterator[tuple[int, Row]]:
        # Empty names at the end of a header come of separators that rows need not repeat.
        least = _reach(self.header)
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = _rows(_bounded(file), self.separator, spaced=self.spaced)
            for line, row in islice(rows, self.above + self.headed, None):
                if not (reach := _reach(row)):
                    continue
                if len(row) < least or reach > self.width:
                    first = f"the {'header' if self.headed else 'first row'} has {self.width}"
                    raise UnreadableError(
                        f"the row has {counted(len(row), 'cell')} and {first}. Correct the file.", line
                    )
                yield line, (row + [""] * (self.width - len(row)))[: self.width]


def _read_csv(
    paths: Sequence[Path], width: int, separator: str, quote: str, headed: bool, longest: int = MOST_ROW_BYTES
) -> str:
    columns = ", ".join(f"c{index}: 'varchar'" for index in range(width))
    return (
        f"read_csv({listed(paths)}, auto_detect = false, header = {str(headed).lower()}, columns = {{{columns}}}, "
        f"delim = {quoted(separator)}, quote = '{quote}', escape = '{quote}', comment = '', strict_mode = true, "
        "compression = 'none', hive_partitioning = false, "
        f"max_line_size = {longest}, buffer_size = {_ROWS_A_BUFFER * longest})"
    )


def _bounded(file: io.TextIOBase) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MOST_ROW_BYTES), ""), 1):
        if len(line) > MOST_ROW_BYTES // 4 and len(line.encode()) >= MOST_ROW_BYTES:
            raise row_too_long(number)
        yield line


def _rows(
    lines: Iterable[str], separator: str, *, strict: bool = True, spaced: bool = False
) -> Iterator[tuple[int, Row]]:
    """Each row with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_BYTES))
    reader = csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=spaced)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if "limit" in str(error):
            raise row_too_long(line) from None
        raise UnreadableError(
            "a quoted cell is not closed, or has a lone quote in it. Correct the file.", line
        ) from None


def rows_in(path: Path, separator: str) -> list[tuple[int, Row]]:
    """All of a small file, whatever its shape."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(_rows(_bounded(file), separator, strict=False, spaced=True))


def _reach(row: Sequence[str]) -> int:
    """How many cells there are up to the last that is not blank."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip()), 0)


def header_at(rows: Sequence[Row]) -> int | None:
    """Which of a table's first rows is its header: the first that is mostly filled and is no note."""
    filled = {index: cells for index, row in enumerate(rows) if (cells := [c.strip() for c in row if c.strip()])}
    most = max(map(len, filled.values()), default=0)
    for index, cells in filled.items():
        stands_apart = index + 1 not in filled and any(len(filled.get(index + n, ())) == most for n in (2, 3, 4))
        is_note = len(cells) < most and (stands_apart or any(map(_NOTE.fullmatch, cells)))
        if len(cells) > most / 2 and not is_note:
            # If this row is data already, what stood above it was no title.
            return min(filled) if VALUE.fullmatch(cells[0]) else index
    return None


def layout_of(path: Path, separator: str | None, *, headed: bool = True) -> Delimited | None:
    """None for a file with nothing in it."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = list(islice(_bounded(file), _FIRST_ROWS))
        while "".join(lines).count('"') % 2 and len(lines) < 1_000 and (more := list(islice(_bounded(file), 97))):
            lines += more
    separator = separator and separator.replace("\\t", "\t")
    if lines and (named := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        separator, lines[0] = separator or named[1], "\n"
    candidates = [separator] if separator else [s for s in SEPARATORS if any(s in line for line in lines)] or [","]
    tables = {s: [row for _, row in islice(_rows(lines, s, strict=False), _FIRST_ROWS)] for s in candidates}
    separator = max(tables, key=lambda candidate: _evenness(tables[candidate]))
    rows = tables[separator]
    if (above := header_at(rows)) is None:
        return None
    check_columns(len(rows[above]))
    if not headed:
        above = next(index for index, row in enumerate(rows) if _reach(row))
        names = tuple(f"column{place + 1}" for place in range(len(rows[above])))
        return Delimited(names, separator, above, headed=False)
    # Quoted cells tend to go without the space.
    spaces = [cell.startswith(" ") for row in rows[above + 1 :] for cell in row[1:] if cell]
    if sum(spaces) > len(spaces) / 2 and all(name.startswith(" ") for name in rows[above][1:]):
        header = next(islice(_rows(lines, separator, strict=False, spaced=True), above, None))[1]
        return Delimited(tuple(header), separator, above, spaced=True)
    return Delimited(tuple(rows[above]), separator, above)


def _evenness(rows: Sequence[Row]) -> tuple[bool, int, int]:
    """How much like a table the rows are: a header that splits, and many rows as wide as it is."""
    width = len(rows[above]) if (above := header_at(rows)) is not None else 0
    return width > 1, Counter(map(len, rows))[width] - (above or 0), width
