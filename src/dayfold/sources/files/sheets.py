"""Spreadsheets, written out as CSV row for row and then read like any other."""

import csv
import re
import zipfile
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from xml.etree import ElementTree

from dayfold.model.errors import some_of
from dayfold.model.names import name_key
from dayfold.sources.files.limits import UnreadableError, check_unpacked


Place = tuple[int, int]


def as_csv(path: Path, spare: Path, wanted: str | None) -> Path:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            check_unpacked(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
            book = CalamineWorkbook.from_filelike(file)
            shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            names = [name for name in book.sheet_names if name_key(name) == name_key(wanted)] if wanted else shown
            if not names:
                raise UnreadableError(f"it has no sheet {wanted}, only {some_of(book.sheet_names)}.")
            filled = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.end]
            if len(filled) > 1:
                raise UnreadableError(f"it has the sheets {some_of(s.name for s in filled)}. Choose one with --sheet.")
            rows = filled[0].to_python(skip_empty_area=False) if filled else []
            exact = _lost_values(_xml_of(archive, filled[0].name)) if filled else {}
    except (CalamineError, zipfile.BadZipFile, KeyError, ElementTree.ParseError) as error:
        raise UnreadableError(f"it is damaged or is no xlsx workbook ({error}). Unpack a zip archive first.") from None
    with spare.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows(
            [exact.get((r, c)) or _spelled(value) for c, value in enumerate(row)] for r, row in enumerate(rows)
        )
    return spare


def _xml_of(archive: zipfile.ZipFile, name: str) -> bytes:
    sheet = next(s for s in ElementTree.fromstring(archive.read("xl/workbook.xml")).iter() if s.get("name") == name)
    link = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
    targets = {
        r.get("Id"): r.attrib["Target"] for r in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    }
    return archive.read(targets[link][1:] if targets[link].startswith("/") else f"xl/{targets[link]}")


def _lost_values(xml: bytes) -> Mapping[Place, str]:
    """What the library does not hand over: it blanks errors such as #N/A, and rounds long whole numbers."""
    lost = {}
    if re.search(rb't="e"|v>-?[0-9]{16,}<', xml):
        for cell in ElementTree.fromstring(xml).iterfind(".//{*}c"):
            value, kind = cell.findtext("{*}v") or "", cell.get("t", "n")
            place = re.fullmatch("([A-Z]+)([0-9]+)", cell.get("r", ""))
            if place and (kind == "e" or (kind == "n" and re.fullmatch("-?[0-9]{16,}", value))):
                column = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(place[1])))
                lost[int(place[2]) - 1, column - 1] = value
    return lost


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
