"""Finding the separator and the header in the first lines of delimited text."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import dropwhile, islice, zip_longest
from pathlib import Path

from dayfold.model.errors import Message, Option
from dayfold.model.names import name_key
from dayfold.readers.base import SourceSpec, UnreadableError, check_columns
from dayfold.readers.cells import AMOUNT, SEPARATORS, VALUE, Punctuation, Row, filled, lines_of, reach

_FIRST_ROWS = 30
_PERIOD = re.compile(r"(19|20)[0-9]{2}([01][0-9]([0-3][0-9])?|[-/][0-9].*)?|[0-9]+([-/.])[0-9]+\4[0-9].*")
_NOTE_LABEL = re.compile(r"#.+|.*[:：]")
_NOTE = re.compile(rf"{_NOTE_LABEL.pattern}|.*[0-9][-/.:年][0-9].*")
_HEADER_RECORD = re.compile(r"H|HD|(?i:hdr|head|header)")

Table = Sequence[tuple[int, Row]]  # the first rows, each with its line


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    punctuation: Punctuation
    top: int = 0  # the lines before it
    rows: int = 1  # with none, the names are made up


def find_header(path: Path, spec: SourceSpec) -> Header | None:
    """None for a file with nothing in it."""
    given = _punctuation(spec)
    top, lines = spec.skip_top or 0, _first_lines(path, given, spec.skip_top or 0)
    separator = spec.separator and given.separator
    if lines and (named := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])) and named[1] not in (given.quote, given.escape):
        separator, lines[0] = separator or named[1], "\n"

    def table(punctuation: Punctuation) -> Table:
        return list(islice(punctuation.rows(lines, strict=False, first=top + 1), _FIRST_ROWS))

    present = [s for s in SEPARATORS if s not in (given.quote, given.escape) and any(s in line for line in lines)]
    candidates = [separator] if separator else present or [given.separator]
    tables = {s: table(replace(given, separator=s)) for s in candidates}
    if not (chosen := _chosen({s: [row for _, row in rows] for s, rows in tables.items()}, spec)):
        return None
    punctuation, at = replace(given, separator=chosen[0]), chosen[1]
    numbered = tables.get(punctuation.separator) or table(punctuation)
    rows, top = [row for _, row in numbered[at:]], numbered[at][0] - 1
    check_columns(len(rows[0]))
    if spec.header is False:
        return Header(tuple(f"column{place + 1}" for place in range(len(rows[0]))), punctuation, top, rows=0)
    # Quoted cells tend to go without the space.
    spaces = [cell.startswith(" ") for row in rows[1:] for cell in row[1:] if cell]
    if sum(spaces) > len(spaces) / 2 and all(name.startswith(" ") for name in rows[0][1:]):
        punctuation = replace(punctuation, spaced=True)
        rows = [row for line, row in table(punctuation) if line > top] or rows
    return Header(_joined(rows[: spec.header_rows or 1]), punctuation, top, spec.header_rows or 1)


def _punctuation(spec: SourceSpec) -> Punctuation:
    quote = {None: '"', "none": ""}.get(spec.quote, spec.quote or "")
    escape = None if spec.escape == quote else spec.escape  # a doubled quote is always read
    return Punctuation((spec.separator or ",").replace("\\t", "\t"), quote, escape)


def _first_lines(path: Path, punctuation: Punctuation, skipped: int) -> list[str]:
    with closing(lines_of(path)) as every:
        lines = list(islice(every, skipped, skipped + _FIRST_ROWS))
        while punctuation.has_open_quote("".join(lines)) and len(lines) < 1_000 and (more := list(islice(every, 97))):
            lines += more
    return lines


def _chosen(tables: Mapping[str, Sequence[Row]], spec: SourceSpec) -> tuple[str, int] | None:
    """The separator, and which row is the header. `tables` has the first rows as each separator splits them."""
    is_first = spec.skip_top is not None or spec.header is False or (spec.header_rows or 1) > 1
    if not is_first and (known := _known_header(tables, spec.settled.get("header", ()))):
        return known
    places = {separator: _first_filled(rows) if is_first else _header_at(rows) for separator, rows in tables.items()}
    separator = max(tables, key=lambda candidate: _evenness(tables[candidate], places[candidate]))
    if (at := places[separator]) is None:
        return None
    rows = tables[separator]
    if spec.skip_top is None:
        _refuse_header_record(rows, at)
    if is_first:
        return separator, at
    is_known = len(rows[0]) == 1 and [name_key(rows[0][0])] == list(spec.settled.get("header", ()))
    if (is_known or _is_one_column(rows, at)) and "," not in tables and not spec.separator:
        return ",", 0
    _check_header(rows, at)
    return separator, at


def _known_header(tables: Mapping[str, Sequence[Row]], names: Sequence[str]) -> tuple[str, int] | None:
    """Where a file has the header that its series has, unless what stands above it may be a table."""
    known = set(names)
    for separator, rows in tables.items() if len(known) > 1 else ():
        for at, row in enumerate(rows):
            if cells := known.intersection(map(name_key, row)):
                is_alone = sum(len(filled(above)) >= len(known) for above in rows[:at]) < 2
                if is_alone and cells == known and len(filled(row)) == len(known):
                    return separator, at
                break
    return None


def _first_filled(rows: Sequence[Row]) -> int | None:
    return next((index for index, row in enumerate(rows) if reach(row)), None)


def _header_at(rows: Sequence[Row]) -> int | None:
    """Which of a table's first rows is its header: the first that is mostly filled and is no note."""
    if under_pairs := _under_pairs(rows):
        return under_pairs
    values = {index: cells for index, row in enumerate(rows) if (cells := filled(row))}
    most = max(map(len, values.values()), default=0)
    for index, cells in values.items():
        stands_apart = index + 1 not in values and any(len(values.get(index + n, ())) == most for n in (2, 3, 4))
        if not stands_apart and _has_unnamed_index(rows[index], most):
            return index
        is_note = len(cells) < most and (stands_apart or any(map(_NOTE.fullmatch, cells)))
        if len(cells) > most / 2 and not is_note:
            # If this row is data already, what stood above it was no title.
            return min(values) if VALUE.fullmatch(cells[0]) else index
    return None


def _under_pairs(rows: Sequence[Row]) -> int | None:
    """The header of a wider table under lines such as `Account,44`. Read from its top, such a file would be ragged."""
    at = next((index for index, row in enumerate(rows) if len(row) > 2), None)
    if not at or any(row and VALUE.fullmatch(row[0]) for row in rows[:at]):
        return None
    names, below = rows[at], [row for row in rows[at + 1 :] if reach(row)]
    are_names = len(set(filled(names))) == len(names) and not any(map(AMOUNT.fullmatch, filled(names)))
    if not are_names or {len(row) for row in below} != {len(names)}:
        return None
    return at if any(all(map(VALUE.fullmatch, column)) for column in zip(*below, strict=True)) else None


def _has_unnamed_index(row: Row, width: int) -> bool:
    """Whether a row is a header that lacks only its first names, as pandas writes it: `,2024-01-01,2024-01-02`."""
    names = list(dropwhile(lambda cell: not cell, map(str.strip, row[: reach(row)])))
    if reach(row) != width or not all(names) or any(map(_NOTE_LABEL.fullmatch, names)):
        return False
    return len(names) == width - 1 or (len(names) > 1 and all(map(VALUE.fullmatch, names)))


def _evenness(rows: Sequence[Row], at: int | None) -> tuple[bool, int, int]:
    """How much like a table the rows are: a header that splits, and many rows as wide as it is."""
    width = 0 if at is None else len(rows[at])
    return width > 1, Counter(map(len, rows))[width] - (at or 0), width


def _is_one_column(rows: Sequence[Row], at: int) -> bool:
    """Whether the supposed header is the only line that splits, with other lines right above it."""
    return at > 0 and len(rows) > 2 and all(len(row) == 1 for row in (*rows[:at], *filter(None, rows[at + 1 :])))


def _refuse_header_record(rows: Sequence[Row], at: int) -> None:
    """A line such as `H|20240101|VENDOR` describes the file, and would give other columns every day."""
    first, *others = filled(rows[at])
    is_repeated = any(filled(row)[:1] == [first] for row in rows[at + 1 :])
    if _HEADER_RECORD.fullmatch(first) and any(map(_PERIOD.fullmatch, others)) and not is_repeated:
        raise UnreadableError(f"the line that starts with {first} looks like a header record. ", _skipping(at + 1, at))


def _check_header(rows: Sequence[Row], at: int) -> None:
    """Refuse to skip lines down to a row that looks like data, because one of those lines may be the header."""
    header, skipped = rows[at], [row for row in rows[:at] if reach(row)]
    below = next(filter(reach, rows[at + 1 :]), [])
    stands_apart = not reach(rows[at - 1])
    doubtful = header[:1] if skipped and not (below or stands_apart) else []
    # A title fills one cell, and it is shorter than a row or has a blank line under it.
    if not all(reach(row) == 1 and (len(row) < len(header) - 1 or stands_apart) for row in skipped):
        for name, value in zip_longest(map(str.strip, header), map(str.strip, below), fillvalue=""):
            # Years and dates may head columns, but not columns of years or dates.
            is_value = AMOUNT.fullmatch(name) or VALUE.fullmatch(name)
            doubtful += [name] if is_value and (not _PERIOD.fullmatch(name) or _PERIOD.fullmatch(value)) else []
    if doubtful:
        raise UnreadableError(
            f"it is not clear which row is the header: the one with {doubtful[0][:80]!r} may be data. ",
            _skipping(at, _first_filled(rows) or 0),
        )


def _skipping(likely: int, otherwise: int) -> Message:
    first, second = (Option("skip_top", str(lines)) for lines in (likely, otherwise))
    return Message(
        f"If the table starts on line {likely + 1}, give ", first, f", or for line {otherwise + 1}, ", second, "."
    )


def _joined(rows: Sequence[Row]) -> tuple[str, ...]:
    """The names from a header of several rows. A merged cell has its text only in its first column."""
    if len(rows) == 1:
        return tuple(rows[0])
    names: list[str] = []
    previous = [""] * len(rows)
    for column in zip_longest(*rows, fillvalue=""):
        parts = [part.strip() for part in column]
        own = next((level for level, part in enumerate(parts) if part), 0)
        previous = [*previous[:own], *parts[own:]]
        names.append(" ".join(dict.fromkeys(filled(previous))))
    return tuple(names)
