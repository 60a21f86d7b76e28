"""The file formats. A new one is a module with a subclass of `FileFormat`, and a line in this list."""

import re

from dayfold.readers.base import FileFormat, UnreadableError
from dayfold.readers.csv import Delimited
from dayfold.readers.json import Records
from dayfold.readers.parquet import Parquet
from dayfold.readers.xlsx import Workbook

# A file has the first format that recognises it. Binary formats come before text, and `Delimited` takes any text.
FORMATS: list[type[FileFormat]] = [
    Parquet,
    Workbook,
    Records,
    Delimited,
]

# Many of these would pass for text with a header and no rows. Each has the start of its files, and the next step.
_CONVERT = "Convert it to CSV, JSON or Parquet."
_UNREAD = {
    "an HTML page": (rb"(?is)\s*(<!--.*?-->\s*)?<(!doctype html|html|head|body|table)[\s>]", _CONVERT),
    "XML": (rb"(?s)\s*(<\?xml|<!--|<!DOCTYPE|<[A-Za-z_][^<>]*(/>|>\s*(<|[^<,;|\t]*</)))", _CONVERT),
    "encrypted or signed with PGP": (
        rb"(?s)\s*-----BEGIN PGP"
        rb"|(\x84.|\x85..|\xc1[\x00-\xbf]|\xc1[\xc0-\xdf].)[\x03\x06]|[\x8c\xc3].\x04[\x02-\x0d][\0-\3]",
        "Decrypt it first.",
    ),
    "PDF": (rb"%PDF-", _CONVERT),
    "Avro": (rb"Obj\x01", _CONVERT),
    "ORC": (rb"ORC.{0,8}[\x00-\x08]", _CONVERT),
    "Arrow or Feather": (rb"ARROW1\0", _CONVERT),
    "an SQLite database": (rb"SQLite format 3\0", _CONVERT),
    "an Access database": (rb"\0\x01\0\0Standard (Jet|ACE)", _CONVERT),
    "a 7z archive": (rb"7z\xbc\xaf\x27\x1c", "Unpack it first."),
    "a RAR archive": (rb"Rar!\x1a\x07", "Unpack it first."),
}


def refuse_unread(head: bytes) -> None:
    """Name a format that dayfold does not read."""
    for what, (signature, advice) in _UNREAD.items():
        if re.match(signature, head[:4_096]):
            raise UnreadableError(f"it is {what}, which dayfold does not read. {advice}")
