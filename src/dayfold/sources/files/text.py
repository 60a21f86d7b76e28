"""From packed or encoded bytes to plain UTF-8 files."""

import codecs
import gzip
import shutil
import zlib
from itertools import islice
from pathlib import Path
from typing import IO, Any

from dayfold.sources.files.limits import UnreadableError, check_unpacked

HEAD = 2**16
_BLOCK = 2**20
# Left to choose among every encoding there is, detection takes short files for rare ones.
_NARROW = ["cp932", "cp1252", "cp950", "gb18030", "euc_jp", "cp949"]
# GB18030 reads nearly any bytes, so a wrong guess of it would never be noticed.
_AS_ON_WINDOWS = {"big5": "cp950", "big5hkscs": "cp950", "gb18030": "gbk"}
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def head_of(path: Path, size: int = HEAD) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def unpacked(path: Path, spare: Path) -> Path:
    """DuckDB could read packed files itself, but takes a damaged one for a shorter one."""
    magic = head_of(path, 4)
    packed: Any
    if magic.startswith(b"\x1f\x8b"):
        packed = gzip.open(path)  # noqa: SIM115
    elif magic == b"\x28\xb5\x2f\xfd":
        import pyarrow as pa

        packed = pa.input_stream(str(path), compression="zstd")
    else:
        return path
    size = path.stat().st_size
    try:
        with packed, spare.open("wb") as plain:
            while block := _next_block(packed):
                plain.write(block)
                check_unpacked(plain.tell(), size)
    except UnreadableError:
        spare.unlink()
        raise
    return spare


def _next_block(packed: IO[bytes]) -> bytes:
    try:
        return packed.read(_BLOCK)
    except (OSError, EOFError, zlib.error) as error:
        raise UnreadableError(f"it is damaged or cut short ({error}). Fetch it again.") from None


def looks_utf8(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return b"\0" not in head[:256]


def in_utf8(path: Path, spare: Path, given: str | None) -> Path:
    """The file itself if it starts as UTF-8. Should it go on otherwise, its scan fails and it is mended then."""
    head = head_of(path)
    # A mark, or sound UTF-8 beyond ASCII, is surer than an option that may be meant for the series' other files.
    if head.startswith(_WIDE_MARKS) or (looks_utf8(head) and not head.isascii()):
        given = None
    return as_utf8(path, spare, given) if given or not looks_utf8(head) else path


def wholly_utf8(path: Path, spare: Path) -> Path:
    """The file itself if it is UTF-8 to its end."""
    return path if is_utf8(path) else as_utf8(path, spare.with_suffix(".utf8"))


def as_utf8(path: Path, spare: Path, encoding: str | None = None) -> Path:
    encoding = encoding or _encoding_of(path)
    try:
        with path.open(encoding=encoding, newline="") as old, spare.open("w", encoding="utf-8", newline="") as new:
            new.write(old.read(1).removeprefix("\ufeff"))
            shutil.copyfileobj(old, new, _BLOCK)
    except UnicodeError:
        raise UnreadableError(f"it is not all {encoding} text. Name its encoding with --encoding.") from None
    return spare


def _encoding_of(path: Path) -> str:
    import chardet

    sample, choices = head_of(path, _BLOCK), _WIDE
    if b"\0" not in sample[:256] and not sample.startswith(_WIDE_MARKS):
        # Only the lines that are not ASCII tell encodings apart, and they may come late.
        with path.open("rb") as file:
            telling = list(islice((line for line in file if not line.isascii()), 2_000))
        if sum(map(looks_utf8, telling)) > len(telling) / 2:
            return "utf-8"  # and damaged, which any other reading would hide
        sample, choices = b"".join(telling), _NARROW
    found = chardet.detect(sample, include_encodings=choices, compat_names=False, no_match_encoding=None)["encoding"]
    if not found:
        raise UnreadableError("it is neither text in a usual encoding, Parquet nor xlsx. For text, give --encoding.")
    return _AS_ON_WINDOWS.get(found, found)


def is_utf8(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8") as file:
            while file.read(_BLOCK):
                pass
    except UnicodeDecodeError:
        return False
    return True
