"""The lines at the foot of delimited text that are not data: totals, trailer records and notes.

Any of them might yet be data, so a file that has one is refused until an option says what to do with it.
"""

import math
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice, takewhile
from pathlib import Path

from dayfold.model.errors import Message, Option
from dayfold.readers.base import MOST_ROW_BYTES, SourceSpec, UnreadableError, row_too_long
from dayfold.readers.cells import AMOUNT, VALUE, Row, filled, lines_of
from dayfold.readers.encoding import TAIL, head_of, line_at
from dayfold.readers.header import Header

_TOTAL_WORDS = (
    r"(?:grand |sub-?)?total(?:s|e|es)?(?: g[eé]n[eé]ral[e]?| geral)?|sum|suma|somme|(?:eind)?totaal|totalt|summa|итого"
    r"|(?:gesamt)?summe|(?:ins)?gesamt(?:ergebnis)?|[総總总]?\s?[合小]?\s?[計计]|합계|총계"
)
_TOTAL_WORD = re.compile(_TOTAL_WORDS)
_TOTAL_LABEL = re.compile(rf"\W*(?:{_TOTAL_WORDS})(?:\W+[0-9]+ ?\w*)?\W*", re.I)  # also `Total:` and `Total (12 rows)`
_LONGER_LABEL = re.compile(rf"(?<!\w)(?:{_TOTAL_WORDS})(?!\w)", re.I)  # `Orders total`, but also `Total Wine`
_TRAILER_WORD = re.compile(r"\W*(?:TRAILER|TRAIL|TRLR?|TLR|FOOTER|EOF|END OF (?:FILE|DATA))\W*|Trailer Record")
_TRAILER_LETTER = re.compile(r"[TFZE]|TR|END|(?i:trailer|footer)")
_LAST_LINES = 6  # notes may follow the totals
_ROUNDING = 0.005


@dataclass(frozen=True)
class Line:
    start: int  # its place in the file
    text: bytes
    row: Row
    stands_apart: bool  # the line above it is blank

    @cached_property
    def label(self) -> int | None:
        """Which of its cells has a word for totals."""
        if not _TOTAL_WORD.search(" ".join(self.row).lower()):
            return None
        words = _TOTAL_LABEL.fullmatch, _LONGER_LABEL.search
        return next((at for word in words for at, cell in enumerate(self.row) if word(cell)), None)


def without_footer(path: Path, header: Header, temp: Path, spec: SourceSpec) -> Path:
    """The file itself if it has only rows of data at its foot."""
    skipped = spec.skip_bottom or 0
    lines = last_lines(path, header, skipped + _LAST_LINES)
    end = lines[-skipped:][0].start if skipped and lines else None
    lines = _rows_among(lines[: max(len(lines) - skipped, 0)], header)
    totals = [] if spec.totals == "keep" else [line for line in lines if _is_totals(path, header, line, lines)]
    if totals and spec.totals != "skip":
        found = f"{totals[0].row[totals[0].label or 0].strip()!r} looks like a row of totals. Leave it out with "
        advice = Message(Option("totals", "skip"), " or, if it is data, read it with ", Option("totals", "keep"), ".")
        raise UnreadableError(found, advice, line=line_at(path, totals[0].start))
    if last := next((line for line in totals if _is_last(line, lines)), None):
        end = last.start
    elif spec.skip_bottom is None:
        _refuse_notes(path, header, lines)
    if end is None and not totals:
        return path
    os.truncate(shutil.copyfile(path, temp), path.stat().st_size if end is None else end)
    with temp.open("r+b") as file:
        for line in (line for line in totals if end is None or line.start < end):
            file.seek(line.start)
            file.write(b"\n" * len(line.text))
    return temp


def may_have_footer(tail: Path, header: Header, spec: SourceSpec) -> bool:
    """Whether the end of a file has a line that only a look at the rows above can tell from data."""
    lines = _rows_among(last_lines(tail, header, _LAST_LINES), header)
    is_marked = any(word.fullmatch(line.row[0].strip()) for word in (_TRAILER_WORD, _TRAILER_LETTER) for line in lines)
    has_note = any(len(filled(line.row)) == 1 < len(header.names) and _is_words(line) for line in lines)
    has_totals = spec.totals != "keep" and any(line.label is not None for line in lines)
    return has_totals or (spec.skip_bottom is None and (is_marked or has_note))


def left_out_lines(path: Path, header: Header, spec: SourceSpec) -> list[str]:
    """The lines above the header, and those that `skip_bottom` leaves out."""
    bottom = last_lines(path, header, spec.skip_bottom) if spec.skip_bottom else []
    return [*islice(lines_of(path), header.top), *(line.text.decode(errors="replace") for line in bottom)]


def last_lines(path: Path, header: Header, count: int) -> list[Line]:
    """So many of a file's last lines that are not blank, in their order."""
    size, span = path.stat().st_size, TAIL // 8
    blank = b" \t\r\n\x1a" + header.punctuation.separator.encode()
    while True:
        with path.open("rb") as file:
            file.seek(max(size - span, 0))
            texts, place = file.read().splitlines(keepends=True), file.tell()
        found: list[Line] = []
        # The first line of a part of the file may lack its start.
        for index in reversed(range(span < size, len(texts))):
            place -= len(text := texts[index])
            if len(text) >= MOST_ROW_BYTES:
                raise row_too_long(line_at(path, place))
            if text.strip(blank):
                text, stands_apart = text.rstrip(b"\r\n\x1a"), index > 1 and not texts[index - 1].strip(blank)
                found.append(Line(place, text, (header.punctuation.parsed(text) or [[""]])[0], stands_apart))
            if len(found) == count:
                break
        if len(found) == count or span >= size:
            return found[::-1]
        span *= 8


def _rows_among(lines: Sequence[Line], header: Header) -> list[Line]:
    """The last lines that are whole rows under the header. With an odd quote, a line is part of a cell of several."""

    def is_row(line: Line) -> bool:
        is_open = header.punctuation.has_open_quote(line.text.decode(errors="replace"))
        return not is_open and line.start > 0 and tuple(line.row) != header.names

    return list(takewhile(is_row, reversed(lines)))[::-1]


def _is_last(line: Line, lines: Sequence[Line]) -> bool:
    """Whether only notes and other totals follow it."""
    below = (other for other in lines if other.start > line.start)
    return all(len(filled(other.row)) < 2 or any(map(_TOTAL_LABEL.fullmatch, other.row)) for other in below)


def _columns_above(path: Path, header: Header, end: int) -> tuple[list[Row], bool]:
    """The cells before a place by their columns, and whether these are all of them. Of many, the first and last."""
    is_whole, parsed = end <= 2 * TAIL, header.punctuation.parsed
    rows = parsed(b"".join(head_of(path, end if is_whole else TAIL).splitlines(keepends=True)[header.top :]))
    rows = rows[header.rows :]
    if not is_whole:
        with path.open("rb") as file:
            rows[-1:] = parsed(file.read(end - file.seek(end - TAIL)))[1:]
    padded = (row + [""] * (len(header.names) - len(row)) for row in rows if filled(row))
    return [[cell.strip() for cell in column] for column in zip(*padded, strict=False)], is_whole


def _refuse_notes(path: Path, header: Header, lines: Sequence[Line]) -> None:
    """Trailer records and notes that are padded to the table's width would pass for rows."""
    if not lines or (len(header.names) == 1 and not _TRAILER_WORD.fullmatch(lines[-1].row[0])):
        return
    notes = list(takewhile(lambda line: len(filled(line.row)) == 1 and line.label is None, reversed(lines)))[::-1]
    start = next((at for at, line in enumerate(notes) if _is_note(path, header, line)), None)
    if _is_trailer(path, header, lines[-1]):
        first, count, what = lines[-1], 1, "a trailer record"
    elif start is not None:
        first, count, what = notes[start], len(notes) - start, "a note"
    else:
        return
    skip, keep = Option("skip_bottom", str(count)), Option("skip_bottom", "0")
    raise UnreadableError(
        f"{filled(first.row)[0][:80]!r} looks like {what}. ",
        Message("Leave it out with ", skip, " or, if it is data, read it with ", keep, "."),
        line=line_at(path, first.start),
    )


def _first_column(path: Path, header: Header, line: Line) -> list[str]:
    columns, _ = _columns_above(path, header, line.start)
    return columns[0] if columns else []


def _is_trailer(path: Path, header: Header, line: Line) -> bool:
    first = line.row[0].strip()
    is_word = bool(_TRAILER_WORD.fullmatch(first))
    if not (is_word or (_TRAILER_LETTER.fullmatch(first) and any(cell.isdigit() for cell in filled(line.row)))):
        return False
    # A letter is a record's type only under numbers, or under rows that all have the type D.
    above = _first_column(path, header, line)
    is_set_off = bool(above) and (set(above) <= {"D", "DTL", "DETAIL"} or all(map(VALUE.fullmatch, above)))
    return first not in above and (is_word or is_set_off)


def _is_words(line: Line) -> bool:
    first = line.row[0].strip()
    return bool(re.search("[ :：※]", first)) and not VALUE.fullmatch(first)


def _is_note(path: Path, header: Header, line: Line) -> bool:
    """A note is words in the first cell alone, after a blank line or under a column of numbers or dates."""
    above = _first_column(path, header, line) if _is_words(line) else []
    return bool(above) and (line.stands_apart or all(map(VALUE.fullmatch, above)))


def _is_totals(path: Path, header: Header, line: Line, lines: Sequence[Line]) -> bool:
    if (label := line.label) is None:
        return False
    row, (columns, is_whole) = line.row, _columns_above(path, header, line.start)
    if label >= len(columns):
        return False
    others = [place for place, cell in enumerate(row[: len(columns)]) if cell.strip() and place != label]
    # Subtotals are no part of the sum, but a name such as Total Wine is.
    plain = [not _TOTAL_WORD.search(cell.lower()) for cell in columns[label]]
    names = list(filter(None, compress(columns[label], plain)))
    is_under_values = bool(names) and all(map(VALUE.fullmatch, names))
    if _TOTAL_LABEL.fullmatch(row[label]) and _is_last(line, lines):
        if is_under_values or (not others and len(columns) > 1):
            return True
    elif not is_under_values:
        return False
    numbers = [place for place in others if place > label and AMOUNT.fullmatch(row[place].strip())]
    sums = 0
    for place in numbers:
        for cells in {tuple(columns[place]), tuple(compress(columns[place], plain))}:
            if addends := _addends(row[place], cells, is_whole):
                # One addend may be a 0 or 1 or a year, and 3 after 1 and 2 a rank.
                if addends > 1 and row[place].strip() != str(len(plain) + 1):
                    return True
                sums += 1
                break
    return 0 < sums == len(numbers)


def _addends(total: str, cells: Sequence[str], is_whole: bool) -> int:
    """How many cells other than zeros `total` is, or in a long file may be, the sum of. 0 if it is not."""
    numbers = [cell for cell in cells if AMOUNT.fullmatch(cell)]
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
