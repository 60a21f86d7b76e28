"""CSV and other delimited text.

DuckDB reads the rows with its sniffing off. Python finds the header and any row of totals, for which it reads only the
two ends of a file, and it goes through a file that DuckDB fails on.
"""

import csv
import io
import math
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, dropwhile, islice, zip_longest
from pathlib import Path
from typing import ClassVar

from dayfold.engines import Engine
from dayfold.model.errors import Option, counted
from dayfold.readers.base import (
    MOST_ROW_BYTES,
    FileFormat,
    Projection,
    SourceSpec,
    UnreadableError,
    check_columns,
    listed,
    quoted,
    row_too_long,
)
from dayfold.readers.encoding import TAIL, head_of, line_at, tail_of, wholly_utf8

SEPARATORS = ",\t;|"
_FIRST_ROWS = 30
# DuckDB's default is four times this, and with a buffer hardly longer than a row may be it refuses large files.
_ROWS_A_BUFFER = 4
_USUAL_ROW_BYTES = 2**20
VALUE = re.compile(r"[-+]?[0-9][-0-9.,/: ]*")  # a number or a date, and so no heading
_PERIOD = re.compile(r"(19|20)[0-9]{2}([01][0-9]([0-3][0-9])?|[-/][0-9].*)?|[0-9]+([-/.])[0-9]+\4[0-9].*")
_NOTE_LABEL = re.compile(r"#.+|.*[:：]")
_NOTE = re.compile(rf"{_NOTE_LABEL.pattern}|.*[0-9][-/.:年][0-9].*")

_TOTAL_WORDS = (
    r"(?:grand |sub-?)?total(?:s|e|es)?(?: g[eé]n[eé]ral[e]?| geral)?|sum|suma|somme|(?:eind)?totaal|totalt|summa|итого"
    r"|(?:gesamt)?summe|(?:ins)?gesamt(?:ergebnis)?|[総總总]?\s?[合小]?\s?[計计]|합계|총계"
)
_TOTAL_WORD = re.compile(_TOTAL_WORDS)
_TOTAL_LABEL = re.compile(rf"\W*(?:{_TOTAL_WORDS})(?:\W+[0-9]+ ?\w*)?\W*", re.I)  # also `Total:` and `Total (12 rows)`
_AMOUNT = re.compile(r"[^\w.,]{0,3}[0-9][0-9.,'\s]*(?:[eE][-+]?[0-9]+)?[\W円元]{0,2}")
_LAST_LINES = 6  # notes may follow the totals
_ROUNDING = 0.005


Row = list[str]


@dataclass(frozen=True)
class Delimited(FileFormat):
    header: tuple[str, ...]
    separator: str = ","
    above: int = 0  # rows before the header
    spaced: bool = False  # every separator has a space after it
    headed: bool = True  # if not, `header` is made up

    suffixes: ClassVar[Sequence[str]] = ("csv", "tsv", "psv")

    @classmethod
    def open(cls, name: str, path: Path, temp: Path, spec: SourceSpec) -> "tuple[Path, Delimited] | None":
        layout = layout_of(path, spec.separator, headed=spec.header is not False)
        return (_without_totals(path, layout, temp.with_suffix(".body"), spec.totals), layout) if layout else None

    @property
    def mark(self) -> str | None:
        return {",": ".", ";": ","}.get(self.separator)

    @property
    def names(self) -> Sequence[str]:
        return self.header

    @property
    def is_plain(self) -> bool:
        """Whether DuckDB can read it as it is. DuckDB takes the first line break in a file for the end of every row."""
        return not (self.above or self.spaced or any("\n" in name or "\r" in name for name in self.header))

    def relation(self, paths: Sequence[Path], *, quick: bool = False) -> str:
        longest = _USUAL_ROW_BYTES if quick else MOST_ROW_BYTES
        return _read_csv(paths, self.width, self.separator, '"', self.headed, longest)

    def lines(self, paths: Sequence[Path]) -> tuple[str, str] | None:
        if any(line.count(b'"') % 2 for line in head_of(paths[0]).splitlines()[:-1]):
            return None
        return _read_csv(paths, 1, "", "", self.headed, MOST_ROW_BYTES), self.separator

    def project(self, local: Engine, rows: str) -> Projection:
        cells = super().project(local, rows).cells
        filled = " ".join(f"when ltrim({cell.value}) <> '' then true" for cell in cells)
        again = ""
        if self.headed and self.width > 1:
            # Files that were joined end to end repeat their header, with or without a byte order mark.
            rest = (f"coalesce({cell.value}, '') = {quoted(cell.name)}" for cell in cells[1:])
            first = f"c0 in ({quoted(self.header[0])}, {quoted(chr(0xFEFF) + self.header[0])})"
            again = f"when {first} and {' and '.join(rest)} then false"
        return Projection(f"(from {rows} where case {again} when c0 >= '!' then true {filled} end)", cells)

    def prepared(self, path: Path, temp: Path) -> tuple[Path, FileFormat]:
        if self.is_plain:
            return path, self
        return self.repaired(path, temp), replace(self, above=0, spaced=False)

    def repaired(self, path: Path, temp: Path) -> Path:
        path = wholly_utf8(path, temp)
        with temp.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.separator)
            if self.headed:
                writer.writerow(f"c{index}" for index in range(self.width))
            writer.writerows(row for _, row in self._body(path))
        return temp

    def line_of(self, local: Engine, path: Path, name: str, value: str) -> int | None:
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
                        f"the row has {counted(len(row), 'cell')} and {first}. Correct the file.", line=line
                    )
                yield line, (row + [""] * (self.width - len(row)))[: self.width]


def _read_csv(paths: Sequence[Path], width: int, separator: str, quote: str, headed: bool, longest: int) -> str:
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
            "a quoted cell is not closed, or has a lone quote in it. Correct the file.", line=line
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
        if not stands_apart and _has_unnamed_index(rows[index], most):
            return index
        is_note = len(cells) < most and (stands_apart or any(map(_NOTE.fullmatch, cells)))
        if len(cells) > most / 2 and not is_note:
            # If this row is data already, what stood above it was no title.
            return min(filled) if VALUE.fullmatch(cells[0]) else index
    return None


def _has_unnamed_index(row: Row, width: int) -> bool:
    """Whether a row is a header that lacks only its first names, as pandas writes it: `,2024-01-01,2024-01-02`."""
    names = list(dropwhile(lambda cell: not cell, map(str.strip, row[: _reach(row)])))
    if _reach(row) != width or not all(names) or any(map(_NOTE_LABEL.fullmatch, names)):
        return False
    return len(names) == width - 1 or (len(names) > 1 and all(map(VALUE.fullmatch, names)))


def _check_header(rows: Sequence[Row], above: int) -> None:
    """Refuse to skip lines down to a row that looks like data, because one of those lines may be the header."""
    header, skipped = rows[above], [row for row in rows[:above] if _reach(row)]
    # A title fills one cell, and it is shorter than a row or has a blank line under it.
    stands_apart = not _reach(rows[above - 1])
    if all(_reach(row) == 1 and (len(row) < len(header) - 1 or stands_apart) for row in skipped):
        return
    below = next(filter(_reach, rows[above + 1 :]), [])
    for name, value in zip_longest(map(str.strip, header), map(str.strip, below), fillvalue=""):
        # Years and dates may head columns, but not columns of years or dates.
        is_value = _AMOUNT.fullmatch(name) or VALUE.fullmatch(name)
        if is_value and (not _PERIOD.fullmatch(name) or _PERIOD.fullmatch(value)):
            raise UnreadableError(
                f"it is not clear which row is the header: the one with {name[:80]!r} may be data. "
                "Give every column a name in the header, or remove the lines above it."
            )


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
    _check_header(rows, above)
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


def _without_totals(path: Path, layout: Delimited, temp: Path, wanted: str | None) -> Path:
    """The file itself if it has no such row. The row might yet be data, so it is left out only if that is `wanted`."""
    if wanted == "keep":
        return path
    tail = tail_of(path)
    for place, label, row in labelled_rows(tail, layout):
        start = path.stat().st_size - len(tail) + place
        if not _is_totals(row, label, *_rows_above(path, layout, start)):
            continue
        if wanted != "skip":
            found = f"{row[label].strip()!r} looks like a row of totals. Leave it out with "
            skip, keep = Option("totals", "skip"), Option("totals", "keep")
            raise UnreadableError(
                found, skip, " or, if it is data, read it with ", keep, ".", line=line_at(path, start)
            )
        os.truncate(shutil.copyfile(path, temp), start)
        return temp
    return path


def labelled_rows(tail: bytes, layout: Delimited) -> list[tuple[int, int, Row]]:
    """The rows of a file's foot that have a word for totals: where each starts, which cell has it, and its cells."""
    tail = tail.rstrip(b" \t\r\n\x1a" + layout.separator.encode())
    lines = tail.replace(b"\r\n", b" \n").replace(b"\r", b"\n").rsplit(b"\n", _LAST_LINES)[1:]
    found: list[tuple[int, int, Row]] = []
    place = len(tail) + 1
    for line in reversed(lines):
        place -= len(line) + 1
        (row,) = _parsed(line.rstrip() + b"\n", layout)
        label = next((index for index, cell in enumerate(row) if _TOTAL_LABEL.fullmatch(cell)), None)
        # With an odd quote, the line is the end of a cell of several.
        if line.count(b'"') % 2 or (label is None and sum(bool(cell.strip()) for cell in row) > 1):
            break
        if label is not None and tuple(row) != layout.header:
            found.insert(0, (place, label, row))
    return found


def _parsed(text: bytes, layout: Delimited) -> list[Row]:
    lines = io.StringIO(text.decode(errors="replace"), newline="")
    return list(csv.reader(lines, delimiter=layout.separator, skipinitialspace=layout.separator != " "))


def _rows_above(path: Path, layout: Delimited, end: int) -> tuple[list[Row], bool]:
    """The rows before a place, and whether these are all of them. Of many, the first and the last."""
    is_whole = end <= 2 * TAIL
    rows = _parsed(head_of(path, end if is_whole else TAIL), layout)[layout.above + layout.headed :]
    if not is_whole:
        rows[-1:] = _parsed(tail_of(path, end), layout)[1:]
    return [row + [""] * (layout.width - len(row)) for row in rows if "".join(row).strip()], is_whole


def _is_totals(row: Row, label: int, above: Sequence[Row], is_whole: bool) -> bool:
    columns = [[cell.strip() for cell in column] for column in zip(*above, strict=False)]
    filled = [place for place, cell in enumerate(row[: len(columns)]) if cell.strip() and place != label]
    if label >= len(columns):
        return False
    # Subtotals are no part of the sum, but a name such as Total Wine is.
    plain = [not _TOTAL_WORD.search(cell.lower()) for cell in columns[label]]
    names = list(filter(None, compress(columns[label], plain)))
    if (names and all(map(VALUE.fullmatch, names))) or (not filled and len(columns) > 1):
        return True
    numbers = [place for place in filled if place > label and _AMOUNT.fullmatch(row[place].strip())]
    sums = 0
    for place in numbers:
        for cells in {tuple(columns[place]), tuple(compress(columns[place], plain))}:
            if addends := _addends(row[place], cells, is_whole):
                # One addend may be a 0 or 1 or a year, and 3 after 1 and 2 a rank.
                if addends > 1 and row[place].strip() != str(len(above) + 1):
                    return True
                sums += 1
                break
    return 0 < sums == len(numbers)


def _addends(total: str, cells: Sequence[str], is_whole: bool) -> int:
    """How many cells other than zeros `total` is, or in a long file may be, the sum of. 0 if it is not."""
    numbers = [cell for cell in cells if _AMOUNT.fullmatch(cell)]
    if not numbers:  # under text, a count
        count = _value(total, ".")
        return len(cells) if any(cells) and (count == len(cells) if is_whole else count >= len(cells)) else 0
    for mark in ".," if re.search("[.,]", total + "".join(numbers)) else ".":
        wanted, values = _value(total, mark), [_value(number, mark) for number in numbers]
        if not any(values) or math.isnan(wanted + sum(values)):
            continue
        if is_whole:
            fits = math.isclose(wanted, sum(values), rel_tol=_ROUNDING, abs_tol=1e-6)
        else:
            fits = abs(wanted) >= sum(map(abs, values))
        if fits:
            return sum(map(bool, values))
        if not is_whole and min(values) < 0 < max(values):
            return 1  # these may add up to anything
    return 0


def _value(number: str, mark: str) -> float:
    """NaN if that is not its decimal mark."""
    if number.replace(mark, "", 1).isdecimal():
        return float(number.replace(",", "."))
    figures = re.sub(r"^\D+|\D+$|['\s]", "", number)
    plain = re.sub(rf"(?![{mark}])[.,](?=[0-9]{{2,3}}[.,]|[0-9]{{3}}$)", "", figures)
    if not re.fullmatch(rf"[0-9]+([{mark}][0-9]+)?([eE][-+]?[0-9]+)?", plain):
        return math.nan
    return float(plain.replace(",", ".")) * (-1 if re.search(r"(?<![eE])[-−(△▲]", number) else 1)
