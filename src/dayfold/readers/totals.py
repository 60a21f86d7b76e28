"""The row of totals at the foot of a table. Only a file's two ends are read to find it."""

import csv
import io
import math
import os
import re
import shutil
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from dayfold.readers.csv import VALUE, Delimited, Row
from dayfold.readers.encoding import TAIL, head_of, line_at, tail_of
from dayfold.readers.limits import UnreadableError

_WORDS = (
    r"(?:grand |sub-?)?total(?:s|e|es)?(?: g[eé]n[eé]ral[e]?| geral)?|sum|suma|somme|(?:eind)?totaal|totalt|summa|итого"
    r"|(?:gesamt)?summe|(?:ins)?gesamt(?:ergebnis)?|[総總总]?\s?[合小]?\s?[計计]|합계|총계"
)
_ANYWHERE = re.compile(_WORDS)
_LABEL = re.compile(rf"\W*(?:{_WORDS})(?:\W+[0-9]+ ?\w*)?\W*", re.I)  # also `Total:` and `Total (12 rows)`
_NUMBER = re.compile(r"[^\w.,]{0,3}[0-9][0-9.,'\s]*(?:[eE][-+]?[0-9]+)?[\W円元]{0,2}")
_LAST_LINES = 6  # notes may follow the totals
_ROUNDING = 0.005


def without_totals(path: Path, layout: Delimited, spare: Path, wanted: str | None) -> Path:
    """The file itself if it has no such row. The row might yet be data, so it is left out only if that is `wanted`."""
    if wanted == "keep":
        return path
    tail = tail_of(path)
    for place, label, row in labelled_rows(tail, layout):
        start = path.stat().st_size - len(tail) + place
        if not _is_totals(row, label, *_rows_above(path, layout, start)):
            continue
        if wanted != "skip":
            advice = "Leave it out with --totals skip or, if it is data, read it with --totals keep."
            raise UnreadableError(f"{row[label].strip()!r} looks like a row of totals. {advice}", line_at(path, start))
        os.truncate(shutil.copyfile(path, spare), start)
        return spare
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
        label = next((index for index, cell in enumerate(row) if _LABEL.fullmatch(cell)), None)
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
    plain = [not _ANYWHERE.search(cell.lower()) for cell in columns[label]]
    names = list(filter(None, compress(columns[label], plain)))
    if (names and all(map(VALUE.fullmatch, names))) or (not filled and len(columns) > 1):
        return True
    numbers = [place for place in filled if place > label and _NUMBER.fullmatch(row[place].strip())]
    sums = 0
    for place in numbers:
        for cells in {tuple(columns[place]), tuple(compress(columns[place], plain))}:
            if addends := _addends(row[place], cells, is_whole):
                # One addend may be a flag or a year, and 3 after 1 and 2 a rank.
                if addends > 1 and row[place].strip() != str(len(above) + 1):
                    return True
                sums += 1
                break
    return 0 < sums == len(numbers)


def _addends(total: str, cells: Sequence[str], is_whole: bool) -> int:
    """How many cells other than zeros `total` is, or in a long file may be, the sum of. 0 if it is not."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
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
