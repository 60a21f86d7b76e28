"""From packed or encoded bytes to plain UTF-8 files."""

import codecs
import gzip
import shutil
import zlib
from pathlib import Path
from typing import IO, Any

from dayfold.sources.files.limits import UnreadableError, check_unpacked

HEAD = 2**16
_BLOCK = 2**20
# Left to choose among every encoding there is, detection takes short files for rare ones.
_ORDINARY = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp932", "cp950", "gb18030", "cp1252"]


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
    from charset_normalizer import from_bytes

    sample = head_of(path, _BLOCK)
    if b"\0" not in sample:
        # Only the lines that are not ASCII tell encodings apart, and they may come late.
        with path.open("rb") as file:
            telling = (line for line in file if not line.isascii())
            sample = b"".join(line for line, _ in zip(telling, range(2_000), strict=False))
    if not (best := from_bytes(sample, cp_isolation=_ORDINARY).best()):
        raise UnreadableError("it is neither text in a usual encoding, Parquet nor xlsx. For text, give --encoding.")
    return best.encoding


def lines_of(path: Path) -> IO[str]:
    return path.open(encoding="utf-8-sig", newline="")


def is_utf8(path: Path) -> bool:
    try:
        with lines_of(path) as file:
            while file.read(_BLOCK):
                pass
    except UnicodeDecodeError:
        return False
    return True
