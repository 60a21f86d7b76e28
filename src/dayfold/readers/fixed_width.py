"""Fixed-width records, written out as delimited text line for line and then read like any other.

Widths count bytes, as in files from mainframes, so a record is cut before it is decoded.
"""

import codecs
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from dayfold.model.errors import Message, Option
from dayfold.readers.base import MOST_ROW_BYTES, SourceSpec, UnreadableError, check_columns, row_too_long
from dayfold.readers.csv import Delimited
from dayfold.readers.encoding import head_of

_SEPARATOR = "\x1f"  # it is the same byte in EBCDIC, and no part of a character in CP932, Big5 or GBK
_PADDING = " \u3000"


class FixedWidth(Delimited):
    @classmethod
    def open(cls, name: str, path: Path, temp: Path, spec: SourceSpec) -> tuple[Path, Delimited] | None:
        names, _, sizes = zip(*(width.rpartition(":") for width in spec.widths or ()), strict=True)
        check_columns(len(sizes))
        text = temp.with_suffix(".cut")
        with text.open("w", encoding="utf-8", newline="") as file:
            file.writelines(_lines(path, [int(size) for size in sizes], spec))
        header = False if any(names) and spec.header is None else spec.header
        opened = Delimited.open(
            name, text, temp, replace(spec, separator=_SEPARATOR, quote="none", escape=None, header=header)
        )
        if not opened:
            return None
        path, layout = opened
        named = tuple(given.strip() or found for given, found in zip(names, layout.names, strict=False))
        if len(named) != layout.width or len(named) != len(names):
            raise UnreadableError("its first record does not have the columns of ", Option("widths"), ".")
        return path, replace(layout, header=replace(layout.header, names=named))


def _records(path: Path, size: int) -> Iterator[bytes]:
    """A file without line breaks has one record right after another."""
    if size > MOST_ROW_BYTES:
        raise row_too_long(None)
    head = head_of(path, max(4 * size, 4_096))
    with path.open("rb") as file:
        file.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
        if b"\n" not in head and b"\r" not in head and len(head) > size:
            yield from iter(partial(file.read, size), b"")
            return
        for number, line in enumerate(iter(partial(file.readline, MOST_ROW_BYTES), b""), 1):
            if len(line) >= MOST_ROW_BYTES:
                raise row_too_long(number)
            yield from line.splitlines()


def _lines_with_rows(records: Iterator[bytes], space: bytes, spec: SourceSpec) -> tuple[int, int]:
    """The first and the last line that are neither blank nor left out."""
    blank, top, bottom = space + b"\r\n\x1a", spec.skip_top or 0, spec.skip_bottom or 0
    numbers = (number for number, record in enumerate(records, 1) if number > top and record.strip(blank))
    first = list(islice(numbers, 1))
    last = deque(chain(first, numbers), maxlen=bottom + 1)
    return (first[0], last[0]) if len(last) > bottom else (1, 0)


def _lines(path: Path, sizes: list[int], spec: SourceSpec) -> Iterator[str]:
    encoding, size = spec.encoding or "utf-8", sum(sizes)
    space, cut = " ".encode(encoding)[-1:], struct.Struct("".join(f"{each}s" for each in sizes)).unpack
    first, last = _lines_with_rows(_records(path, size), space, spec)
    # Many writers drop the spaces at the end of a line, but a short line at either end may be a record of another kind.
    unsure = {first: "skip_top"} if spec.skip_top is None else {}
    unsure |= {last: "skip_bottom"} if spec.skip_bottom is None else {}
    for number, record in enumerate(_records(path, size), 1):
        if not first <= number <= last:
            yield " ".join(record.decode(encoding, "replace").strip("\x1a").splitlines()) + "\n"
            continue
        if len(record) != size:
            if record[size:].strip(space) or (number in unsure and len(record) <= size - sizes[-1]):
                raise _misfit(len(record), size, number, unsure.get(number))
            record = record[:size].ljust(size, space)
        try:
            text = _SEPARATOR.encode().join(cut(record)).decode(encoding)
        except UnicodeError:
            why = f"it is not {encoding} text, or a column ends inside a character. Name the encoding with "
            raise UnreadableError(
                why, Option("encoding"), ", and count bytes in ", Option("widths"), ".", line=number
            ) from None
        cells = text.split(_SEPARATOR)
        if len(cells) != len(sizes) or "\n" in text or "\r" in text:
            raise UnreadableError("the record has a control character in it.", line=number)
        yield _SEPARATOR.join([cell.strip(_PADDING) for cell in cells]) + "\n"


def _misfit(length: int, size: int, line: int, skip: str | None) -> UnreadableError:
    why = Message(f"the record has {length:,} bytes, and ", Option("widths"), f" adds up to {size:,}.")
    if skip:
        why += Message(" If it is not data, give ", Option(skip, str(line if skip == "skip_top" else 1)), ".")
    if skip and length < size:
        why += Message(" If it only lacks spaces at its end, give ", Option(skip, "0"), ".")
    return UnreadableError(why, line=line)
