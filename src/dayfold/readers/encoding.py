"""From packed or encoded bytes to plain UTF-8 files."""

import codecs
import gzip
import lzma
import re
import shutil
import zlib
from itertools import islice
from pathlib import Path
from typing import IO, Any

from dayfold.model.errors import Option
from dayfold.readers.base import UnreadableError, check_unpacked

HEAD = 2**16
TAIL = 2**15
BLOCK = 2**20
# The library weighs all its encodings, but it takes short files for rare ones. So a rare one is never taken unasked.
_USUAL = ("cp932", "cp1252", "cp950", "gbk", "euc_jp", "cp949", "utf-8", "utf-16", "utf-32", "utf-16-le", "utf-16-be")
# The likeliest reading must have so many times the confidence of any other. Western text always has close rivals.
_LEAD = 2
_WESTERN_LEAD = 1.2
_CONTROL = re.compile(r"[\x80-\x9f]")  # ISO 8859 has these where Windows has quotes and the euro, and no text uses them
_WORD_BEYOND_ASCII = re.compile(rb"(?<![@-\xff])[@-\x7f]*+[\x80-\xff][@-\xff]*")
# The library names variants that differ from a usual encoding in a few signs. GB18030 reads nearly any bytes, so a
# wrong guess of it would never be noticed.
_READ_AS = {"big5": "cp950", "big5hkscs": "cp950", "gb18030": "gbk", "ascii": "utf-8"}
_READ_AS |= {"shift_jis_2004": "cp932", "euc_jis_2004": "euc_jp", "euc_kr": "cp949"}
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def head_of(path: Path, size: int = HEAD) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def tail_of(path: Path, end: int | None = None) -> bytes:
    end = path.stat().st_size if end is None else end
    with path.open("rb") as file:
        return file.read(end - file.seek(max(end - TAIL, 0)))


def line_at(path: Path, place: int) -> int:
    """The line that a byte of a file is on."""
    with path.open(encoding="latin-1", newline="") as file:
        line = 1
        while place > 0 and (text := file.readline(min(place, BLOCK))):
            line, place = line + text.endswith(("\n", "\r")), place - len(text)
    return line


def unpacking(file: IO[bytes]) -> Any:
    """A stream of the plain bytes of a file that may be packed. If it is not, that is the file itself."""
    magic = file.read(10)
    file.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.open(file)
    if (is_zstd := magic.startswith(b"\x28\xb5\x2f\xfd")) or re.match(rb"BZh[1-9](1AY&SY|\x17rE8P)", magic):
        import pyarrow as pa

        return pa.input_stream(file, compression="zstd" if is_zstd else "bz2")
    return file


def unpacked(path: Path, temp: Path) -> Path:
    """DuckDB could read packed files itself, but takes a damaged one for a shorter one."""
    with path.open("rb") as file, unpacking(file) as stream:
        if stream is file:
            return path
        size = path.stat().st_size
        try:
            with temp.open("wb") as plain:
                while block := read_packed(stream, BLOCK):
                    plain.write(block)
                    check_unpacked(plain.tell(), size)
        except UnreadableError:
            temp.unlink()
            raise
    return temp


def read_packed(stream: IO[bytes], size: int) -> bytes:
    try:
        return stream.read(size)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise damaged(error) from None


def damaged(why: object) -> UnreadableError:
    return UnreadableError(f"it is damaged or cut short ({why}). Fetch it again.")


def closed_archive(kind: str) -> UnreadableError:
    return UnreadableError(
        f"it is a {kind} archive. One is read if its name ends in .{kind} and it is not inside another."
    )


def looks_utf8(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return b"\0" not in head[:256]


def in_utf8(path: Path, temp: Path, given: str | None) -> Path:
    """The file itself if it starts and ends as UTF-8. Should the rest not be, its scan fails and it is repaired."""
    if (head := head_of(path))[257:].startswith((b"ustar\0", b"ustar  \0")):
        raise closed_archive("tar")
    # A mark, or sound UTF-8 beyond ASCII, is surer than an option that may be meant for the series' other files.
    if head.startswith(_WIDE_MARKS) or (looks_utf8(head) and not head.isascii()):
        given = None
    if given or not looks_utf8(head):
        return as_utf8(path, temp, given)
    return path if len(head) < HEAD or looks_utf8(tail_of(path).partition(b"\n")[2]) else wholly_utf8(path, temp)


def wholly_utf8(path: Path, temp: Path) -> Path:
    """The file itself if it is UTF-8 to its end."""
    return path if is_utf8(path) else as_utf8(path, temp.with_suffix(".utf8"))


def as_utf8(path: Path, temp: Path, encoding: str | None = None) -> Path:
    encoding = encoding or _encoding_of(path)
    try:
        with path.open(encoding=encoding, newline="") as old, temp.open("w", encoding="utf-8", newline="") as new:
            new.write(old.read(1).removeprefix("\ufeff"))
            shutil.copyfileobj(old, new, BLOCK)
    except UnicodeError:
        raise _not_all(encoding) from None
    return temp


def _encoding_of(path: Path) -> str:
    import chardet

    sample = _sample(path)
    found = chardet.detect_all(sample, ignore_threshold=True, compat_names=False, no_match_encoding=None)
    scores = [(_READ_AS.get(name, name), each["confidence"]) for each in found if (name := each["encoding"])]
    if not scores:
        why = "it is neither text in a usual encoding, Parquet nor a workbook."
        raise UnreadableError(f"{why} For text, give ", Option("encoding"), ".")
    likeliest, confidence = scores[0]
    texts = {name: sample.decode(name, "replace") for name, _ in scores}
    alike = [name for name, text in texts.items() if text == texts[likeliest]]
    rival = max((score for name, score in scores if name not in alike and not _CONTROL.search(texts[name])), default=0)
    usual = next((name for name in alike if name in _USUAL), None)
    if not usual or confidence <= rival * (_WESTERN_LEAD if usual == "cp1252" else _LEAD):
        raise UnreadableError(
            "it is not UTF-8, and its text does not show which encoding it has. Name that with ",
            Option("encoding"),
            ", such as cp1252 for Western Windows, cp850 for DOS or cp932 for Japanese.",
        )
    return usual


def _sample(path: Path) -> bytes:
    """The distinct words beyond ASCII, which may come late. ASCII and repeats would drown what they tell."""
    head = head_of(path)
    if b"\0" in head[:256] or head.startswith(_WIDE_MARKS):
        return head
    with path.open("rb") as file:
        lines = (line for line in file if not line.isascii())
        words = list(islice((word[0] for line in lines for word in _WORD_BEYOND_ASCII.finditer(line)), 4_000))
    # Any other reading would hide the damage.
    if sum(word.decode(errors="ignore").encode() == word for word in words) > len(words) / 2:
        raise _not_all("utf-8")
    return b" " + b" ".join(dict.fromkeys(words)) + b" "


def _not_all(encoding: str) -> UnreadableError:
    return UnreadableError(f"it is not all {encoding} text. Name its encoding with ", Option("encoding"), ".")


def is_utf8(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8") as file:
            while file.read(BLOCK):
                pass
    except UnicodeDecodeError:
        return False
    return True
