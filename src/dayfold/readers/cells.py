"""Splitting lines of delimited text into cells, in Python, for the ends of a file and for files that need repair."""

import csv
import io
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dayfold.model.errors import Message, Option
from dayfold.readers.base import MOST_ROW_BYTES, UnreadableError, row_too_long

SEPARATORS = ",\t;|"
VALUE = re.compile(r"[-+]?[0-9][-0-9.,/: ]*")  # a number or a date, and so no heading
AMOUNT = re.compile(r"[^\w.,]{0,3}[0-9][0-9.,'\s]*(?:[eE][-+]?[0-9]+)?[\W円元]{0,2}")
NO_QUOTES = Message("If quotes are plain characters in these files, give ", Option("quote", "none"), ".")

Row = list[str]


@dataclass(frozen=True)
class Punctuation:
    """The characters that divide a line into cells."""

    separator: str = ","
    quote: str = '"'  # empty if there is none
    escape: str | None = None
    spaced: bool = False  # every separator has a space after it

    @property
    def csv_options(self) -> dict[str, Any]:
        quoting = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        return {"delimiter": self.separator, "quotechar": self.quote or None, "quoting": quoting}

    def rows(self, lines: Iterable[str], *, strict: bool = True, first: int = 1) -> Iterator[tuple[int, Row]]:
        """Each row with the line that it starts on. The lines are numbered from `first`."""
        csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_BYTES))
        lines = map(self._with_plain_escapes, lines) if self.escape else lines
        reader = csv.reader(
            lines, strict=strict, skipinitialspace=self.spaced, escapechar=self.escape, **self.csv_options
        )
        line = first
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + first
        except csv.Error as error:
            if "limit" in str(error):
                raise row_too_long(line) from None
            escaped = Message(" If a backslash stands before each quote in a cell, give ", Option("escape", "\\"), ".")
            why = "a quoted cell is not closed, or has a lone quote in it. "
            raise UnreadableError(why, NO_QUOTES, "" if self.escape else escaped, line=line) from None

    def parsed(self, text: bytes) -> list[Row]:
        """The rows of a piece of a file, which may start or end anywhere."""
        return [row for _, row in self.rows(io.StringIO(text.decode(errors="replace"), newline=""), strict=False)]

    def has_open_quote(self, text: str) -> bool:
        if self.escape:
            text = re.sub(f"{re.escape(self.escape)}.", "", text)
        return bool(self.quote and text.count(self.quote) % 2)

    def _with_plain_escapes(self, line: str) -> str:
        r"""Python drops the escape before any character, but in `C:\temp` and `\N` it is part of the value."""
        escape = self.escape or ""
        special = f"{escape}{self.quote}{self.separator}\r\n"
        return re.sub(
            f"(?s){re.escape(escape)}(.?)",
            lambda pair: pair[0] if pair[1] and pair[1] in special else escape + pair[0],
            line,
        )


def lines_of(path: Path) -> Generator[str, None, None]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(MOST_ROW_BYTES), ""), 1):
            if len(line) > MOST_ROW_BYTES // 4 and len(line.encode()) >= MOST_ROW_BYTES:
                raise row_too_long(number)
            yield line


def reach(row: Sequence[str]) -> int:
    """How many cells there are up to the last that is not blank."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip()), 0)


def filled(row: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]
