"""A result as an xlsx workbook, in which no text is a formula and no value is rounded."""

import io
import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import pyarrow as pa
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from dayfold.model.errors import DayfoldError

# These are the limits of the format.
MOST_ROWS = 2**20 - 1
MOST_CHARACTERS = 2**15 - 1

_MOST_DIGITS = 15  # a spreadsheet rounds a longer number
# A spreadsheet has no early dates, and it keeps times only to the millisecond.
_DAY = re.compile(r"(19(?!00)|[2-9][0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}")
_MOMENT = re.compile(rf"{_DAY.pattern} [0-9:]{{8}}(\.[0-9]{{1,3}})?")
# The format writes as _x0001_ what XML cannot hold, so it must escape text that looks like this too.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def workbook_of(schema: pa.Schema, rows: Sequence[Sequence[str | None]]) -> bytes:
    """`rows` has the values as DuckDB spells them."""
    _check_fits(schema.names, rows)
    book, types = Workbook(write_only=True), schema.types
    sheet = book.create_sheet("dayfold")
    sheet.append([_text_cell(sheet, name) for name in schema.names])
    for row in rows:
        sheet.append([None if text is None else _cell(sheet, text, t) for text, t in zip(row, types, strict=True)])
    book.save(file := io.BytesIO())
    return file.getvalue()


def _check_fits(names: Sequence[str], rows: Sequence[Sequence[str | None]]) -> None:
    if len(rows) > MOST_ROWS:
        raise DayfoldError(f"The result has {len(rows):,} rows, and a sheet holds {MOST_ROWS:,}. Use --format csv.")
    for row in rows:
        for name, text in zip(names, row, strict=True):
            if text and len(_escaped(text)) > MOST_CHARACTERS:
                limit = f"the {MOST_CHARACTERS:,} characters that a cell holds"
                raise DayfoldError(f"A value of {name} is longer than {limit}. Use --format csv.")


def _cell(sheet: Any, text: str, type_: pa.DataType) -> object:
    """A value of its own type where a spreadsheet keeps that exactly, and otherwise text."""
    if pa.types.is_boolean(type_):
        return text == "true"
    if pa.types.is_date(type_) and _DAY.fullmatch(text):
        return date.fromisoformat(text)
    if pa.types.is_timestamp(type_) and _MOMENT.fullmatch(text):
        return datetime.fromisoformat(text)
    is_exact = pa.types.is_integer(type_) or pa.types.is_decimal(type_)
    is_short = is_exact and len(text.replace(".", "").strip("-0")) <= _MOST_DIGITS
    if is_short or (pa.types.is_floating(type_) and text[-1].isdigit()):
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "n"  # given a float, the library would drop its last digit
        return cell
    return _text_cell(sheet, text)


def _text_cell(sheet: Any, text: str) -> object:
    cell = WriteOnlyCell(sheet, _escaped(text))
    cell.data_type = "s"
    if text.startswith(("=", "+", "-", "@")):
        cell.quotePrefix = True  # it then stays text when someone edits the cell
    return cell


def _escaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
