"""Spreadsheets, written out as CSV row for row and then read like any other."""

import csv
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from math import prod
from pathlib import Path
from xml.etree import ElementTree

from dayfold.model.errors import Option, some_of
from dayfold.model.names import name_key
from dayfold.readers.base import MOST_SHEET_CELLS, SourceSpec, UnreadableError, check_unpacked
from dayfold.readers.csv import Delimited

Place = tuple[int, int]


class Workbook(Delimited):
    suffixes = ("xls", "xlsx", "xlsm", "xlsb", "ods")
    signature = b"PK\x03\x04"
    is_text = False

    @classmethod
    def open(cls, name: str, path: Path, temp: Path, spec: SourceSpec) -> tuple[Path, Delimited] | None:
        text = as_csv(path, temp.with_suffix(".sheet"), spec.sheet)
        return Delimited.open(name, text, temp, replace(spec, separator=","))


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    from python_calamine import CalamineError

    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
            yield archive
    except (CalamineError, zipfile.BadZipFile, zlib.error, KeyError, ElementTree.ParseError) as error:
        raise UnreadableError(f"it is damaged or is no xlsx workbook ({error}). Unpack a zip archive first.") from None


def visible_sheets(path: Path) -> list[str]:
    with _opened(path) as archive:
        return [sheet.attrib["name"] for sheet in _sheets(archive) if sheet.get("state", "visible") == "visible"]


def _sheets(archive: zipfile.ZipFile) -> list[ElementTree.Element]:
    return ElementTree.fromstring(archive.read("xl/workbook.xml")).findall(".//{*}sheet")


def as_csv(path: Path, temp: Path, wanted: str | None) -> Path:
    from python_calamine import CalamineWorkbook

    with _opened(path) as archive, path.open("rb") as file:
        name, xml = _chosen(archive, wanted)
        sheet = CalamineWorkbook.from_filelike(file).get_sheet_by_name(name, load_merged_cells=False)
        rows = sheet.to_python(skip_empty_area=False) if sheet.end else []
        exact = _lost_values(xml)
    with temp.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows(
            [exact.get((r, c)) or _spelled(value) for c, value in enumerate(row)] for r, row in enumerate(rows)
        )
    return temp


def _chosen(archive: zipfile.ZipFile, wanted: str | None) -> tuple[str, bytes]:
    """The name and XML of the wanted sheet, or else of the only visible one that holds a table."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): posixpath.join("/xl", link.attrib["Target"])[1:] for link in links}
    every = _sheets(archive)
    sheets = {
        sheet.attrib["name"]: archive.read(targets[link])
        for sheet in every
        if (
            name_key(sheet.attrib["name"]) == name_key(wanted) if wanted else sheet.get("state", "visible") == "visible"
        )
        for attribute, link in sheet.attrib.items()
        if attribute.endswith("}id")
    }
    if not sheets:
        raise UnreadableError(f"it has no sheet {wanted}, only {some_of(sheet.get('name') for sheet in every)}.")
    extents = {name: _extent(xml) for name, xml in sheets.items()}
    # A single row or column beside a table is a note.
    tables = [name for name, extent in extents.items() if min(extent) > 1]
    filled = tables or [name for name, extent in extents.items() if min(extent)] or list(sheets)[:1]
    if len(filled) > 1:
        raise UnreadableError(f"it has the sheets {some_of(filled)}. Choose one with ", Option("sheet"), ".")
    # The library lays out the whole rectangle, however little is in it.
    if (cells := prod(extents[filled[0]])) > MOST_SHEET_CELLS:
        raise UnreadableError(f"its sheet spans {cells:,} cells, and the limit is {MOST_SHEET_CELLS:,}.")
    return filled[0], sheets[filled[0]]


def _extent(xml: bytes) -> tuple[int, int]:
    """The last row and column with a value, counting from 1."""
    rows = map(int, set(re.findall(rb'c r="[A-Z]+([0-9]{1,9})[^>]*[^/>]>', xml)))
    columns = {_column(letters.decode()) + 1 for letters in set(re.findall(rb'c r="([A-Z]{1,9})[^>]*[^/>]>', xml))}
    # Cells need not say where they are.
    least = 2 if not columns and re.search(rb"</(\w+:)?(v|is)>", xml) else 0
    return max(rows, default=least), max(columns, default=least)


def _column(letters: str) -> int:
    return int(sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters)))) - 1


def _lost_values(xml: bytes) -> Mapping[Place, str]:
    """What the library does not hand over: it blanks errors such as #N/A, and rounds long whole numbers."""
    lost = {}
    if re.search(rb't="e"|v>-?[0-9]{16,}<|f>(</|<v ?/>|<v></)', xml):
        for cell in ElementTree.fromstring(xml).iterfind(".//{*}c"):
            value, kind = cell.findtext("{*}v") or "", cell.get("t", "n")
            if kind == "n" and not value and cell.find("{*}f") is not None:
                raise UnreadableError(f"the formula in {cell.get('r')} has no result. Open the workbook and save it.")
            place = re.fullmatch("([A-Z]+)([0-9]+)", cell.get("r", ""))
            if place and (kind == "e" or (kind == "n" and re.fullmatch("-?[0-9]{16,}", value))):
                lost[int(place[2]) - 1, _column(place[1])] = value
    return lost


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
