"""Interface design sheets: CSV or a workbook with a row for each column, under the headings that people give."""

import re
import tempfile
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from dayfold.model.errors import DayfoldError, UsageError, some_of
from dayfold.model.names import did_you_mean, name_key
from dayfold.model.types import parse_type
from dayfold.readers import csv as delimited
from dayfold.readers.base import UnreadableError
from dayfold.readers.encoding import as_utf8, head_of, in_utf8, is_utf8
from dayfold.readers.xlsx import Workbook, sheet_names, write_csv

MOST_BYTES = 64 * 2**20
_TITLE_ROWS = 50

# Without case, spaces or punctuation, and the surest first. A heading goes to the first role that wants it.
_HEADINGS = {
    "feed": "feed feedname フィード フィード名 テーブル物理名 テーブル名物理 物理テーブル名 テーブルid tablename table "
    "targettable テーブル名 テーブル filename file ファイル名 interface interfacename ifid if名",
    "name": "physicalname 物理名 カラム物理名 項目物理名 項目名物理 カラム名物理 物理項目名 物理カラム名 targetcolumn "
    "columnname column fieldname field カラム名 カラム 列名 フィールド名 項目id name 項目名 項目",
    "type": "datatype type columntype fieldtype データ型 型 データタイプ タイプ 属性",
    "size": "precision length size 桁数 桁 長さ サイズ 精度 全体桁",
    "scale": "scale decimals 小数桁 小数桁数 小数 小数部 小数点以下",
    "from": "from sourcecolumn sourcefield sourcename source 取得元 元項目名 元カラム名",
    "number": "position pos columnposition ordinal 位置 列番号 no # number seq order 項番 番号 順序 連番",
    "date_format": "dateformat format 日付形式 日付書式 書式 フォーマット 形式",
    "description": "logicalname 論理名 カラム論理名 項目論理名 項目名論理 カラム名論理 項目名 description 説明 "
    "comment comments notes remarks 備考",
}
_TYPES = {
    "text": "char character nchar varchar varchar2 nvarchar nvarchar2 charactervarying clob 文字 文字列 "
    "文字型 テキスト 半角 全角 英数 半角英数 半角英数字",
    "integer": "tinyint int2 int4 int8 整数",
    "decimal": "decimal numeric number 数値 数値型 数字 小数",
    "float": "doubleprecision float8 浮動小数点",
    "boolean": "真偽 真偽値 論理値",
    "date": "日付 日付型 年月日",
    "time": "時刻",
    "timestamp": "datetime2 timestampwithouttimezone 日時 日時型 タイムスタンプ",
    "timestamptz": "timestampwithtimezone timestampltz",
    "json": "jsonb variant",
}
_BLANKS = ("", "-", "－", "―", "ー", "—")
_DITTOS = ("〃", "同上", "↑")

Line = tuple[int, Sequence[str]]


@dataclass(frozen=True)
class Designed:
    """One column."""

    place: str
    name: str
    number: int | None
    options: Mapping[str, str]  # from, type, date_format and description, where given


def designs_in(path: Path, sheet: str | None, encoding: str | None) -> dict[str, list[Designed]]:
    """The columns of each feed, in order."""
    feeds: dict[str, list[Designed]] = {}
    try:
        for title, place, lines in _tables(path, sheet, encoding):
            for feed, column in _columns(title, place, lines):
                feeds.setdefault(next((known for known in feeds if known.lower() == feed.lower()), feed), []).append(
                    column
                )
    except UnreadableError as error:
        raise DayfoldError(error.at(str(path))) from None
    if not feeds:
        raise DayfoldError(
            f"{path}: no columns were found. It needs a row of headings such as `column` and `type` (or 物理名 and "
            "データ型), and under it a row for each column. Nothing was written."
        )
    return {feed: _in_order(feed, columns) for feed, columns in feeds.items()}


def _tables(path: Path, sheet: str | None, encoding: str | None) -> Iterator[tuple[str, str, Sequence[Line]]]:
    """Each sheet with a name for it, its place for messages, and its rows."""
    if path.stat().st_size > MOST_BYTES:
        raise UnreadableError(f"it is larger than the limit of {MOST_BYTES:,} bytes.")
    with tempfile.TemporaryDirectory(prefix="dayfold-") as folder:
        temp = Path(folder, "sheet")
        if not re.match(Workbook.signature, head_of(path, 4)):
            text = in_utf8(path, temp, encoding) if encoding or is_utf8(path) else as_utf8(path, temp)
            readings = [delimited.rows_in(text, separator) for separator in delimited.SEPARATORS]
            yield path.stem, f"{path}, line", max(readings, key=lambda lines: len(_heading(lines)[1]))
            return
        for name in sheet_names(path, sheet):
            write_csv(path, temp, name)
            rows = [row for _, row in delimited.rows_in(temp, ",")]
            title = path.stem if re.fullmatch("(?i)(sheet|シート) ?[0-9]*", name) else name
            yield title, f"{path}, sheet {name}, row", list(enumerate(rows, 1))


def _word(text: str) -> str:
    return re.sub(r"[^\w#]|_", "", unicodedata.normalize("NFKC", text).lower())


def _heading(lines: Sequence[Line]) -> tuple[int, dict[str, int]]:
    """Which row has the headings, and which cell each role."""
    found = [(index, roles) for index, (_, row) in enumerate(lines[:_TITLE_ROWS]) if (roles := _roles(row))]
    return max(found, key=lambda pair: len(pair[1]), default=(0, {}))


def _roles(row: Sequence[str]) -> dict[str, int]:
    places = {_word(cell): place for place, cell in reversed(list(enumerate(row)))}
    roles = {}
    for role, words in _HEADINGS.items():
        if word := next((word for word in words.split() if word in places), None):
            roles[role] = places.pop(word)
    return roles if "name" in roles and roles.keys() & {"feed", "type", "from", "number"} else {}


def _columns(title: str, place: str, lines: Sequence[Line]) -> Iterator[tuple[str, Designed]]:
    at, roles = _heading(lines)
    feed = _named_above(lines[:at]) or title
    above: dict[str, str] = {}
    for line, row in lines[at + 1 :] if roles else ():
        cells = {role: "".join(row[index : index + 1]).strip() for role, index in roles.items()}
        cells = {role: above.get(role, "") if cell in _DITTOS else cell for role, cell in cells.items()}
        cells = above = {role: cell for role, cell in cells.items() if cell not in _BLANKS}
        if _roles(row) == roles:  # the headings again, as on each printed page
            continue
        feed = cells.get("feed", feed)  # a merged cell has its value in its first row
        try:
            if "name" in cells:
                yield _file_name(feed), _designed(f"{place} {line}", cells)
            elif "type" in cells:
                raise UsageError("the column has a type and no name.")
        except UsageError as error:
            raise DayfoldError(f"{place} {line}: {error} Nothing was written.") from None


def _named_above(lines: Sequence[Line]) -> str | None:
    """A sheet for one table names it in a box above the headings."""
    labelled: dict[str, str] = {}
    for _, row in lines:
        cells = [part.strip() for cell in row for part in re.split("[:：]", cell) if part.strip()]
        labelled |= {_word(label): value for label, value in pairwise(cells)}
    labels = [*_HEADINGS["feed"].split()[:8], "物理名", *_HEADINGS["feed"].split()]
    return next((labelled[label] for label in labels if label in labelled), None)


def _file_name(feed: str) -> str:
    name = unicodedata.normalize("NFKC", feed)
    name = re.sub(r"(?i)\.(csv|tsv|txt|dat|json|jsonl|parquet|xlsx)(\.gz)?$|[-_]?yyyy[-_]?mm[-_]?dd|^raw\.", "", name)
    if not re.fullmatch(r"\w[-\w]{0,99}", name):
        raise UsageError(f"{feed!r} cannot be a feed's name. Give one of letters, digits and _ in a column `feed`.")
    return name


def _designed(place: str, cells: Mapping[str, str]) -> Designed:
    options = {role: cells[role] for role in ("from", "description") if role in cells}
    if "type" in cells and (type_ := _type(cells)):
        options["type"] = type_
        if type_.startswith(("date", "timestamp")) and "date_format" in cells:
            options["date_format"] = unicodedata.normalize("NFKC", cells["date_format"])
    number = re.fullmatch(r"\$?(\d{1,6})(\.0*)?", cells.get("number", ""))
    return Designed(place, cells["name"], int(number[1]) if number else None, options)


def _type(cells: Mapping[str, str]) -> str | None:
    """None for a number of no stated size, which the values will settle."""
    text = unicodedata.normalize("NFKC", cells["type"]).lower()
    inside = re.search(r"\((.*)\)", text)
    bare = re.sub(r"\(.*\)", "", text).strip()
    kind = next((kind for kind, words in _TYPES.items() if _word(bare) in words.split()), bare)
    if kind != "decimal":
        try:
            return str(parse_type(kind))
        except UsageError as error:
            raise UsageError(f"{error}{did_you_mean(bare, ' '.join([*_TYPES, *_TYPES.values()]).split())}") from None
    given = inside[1] if inside else f"{cells.get('size', '')} {cells.get('scale', '')}"
    sizes = re.findall(r"(\d{1,9})(?:\.0+\b)?", given)
    if not sizes or not (inside or "size" in cells):
        return None
    precision, scale = map(int, [*sizes, "0"][:2])
    return "integer" if precision <= 18 and not scale else str(parse_type(f"decimal({precision},{scale})"))


def _in_order(feed: str, columns: list[Designed]) -> list[Designed]:
    first: dict[str, Designed] = {}
    for column in columns:
        if (other := first.setdefault(name_key(column.name), column)) is not column:
            places = some_of([other.place, column.place.rpartition(", ")[2]])
            raise DayfoldError(f"{places}: {feed} has the column {column.name} twice. Nothing was written.")
    is_numbered = all(column.number for column in columns)
    return sorted(columns, key=lambda column: column.number or 0) if is_numbered else columns
