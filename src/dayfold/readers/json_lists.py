"""Finding the lists of records in a JSON object by its brackets, since parsing a large file takes too much memory."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dayfold.readers.base import MOST_NESTING, MOST_ROW_BYTES, UnreadableError, check_nesting, row_too_long
from dayfold.readers.encoding import BLOCK, line_at

_STRING_BYTES = rb'"(?:[^"\\]++|\\.)*+"'
_UP_TO_BRACKET = re.compile(rb'(?:[^][{}"]++|%b)*+[][{}]' % _STRING_BYTES, re.S)


@dataclass(frozen=True)
class RecordList:
    key: str  # its path, such as data.items
    start: int
    end: int
    is_empty: bool


def brackets_in(path: Path, depth: int) -> Iterator[tuple[int, int, bytes]]:
    """The brackets down to those of the records at `depth`, found in little memory. Raises if a record is too long.

    Each comes with its own depth, its place and the text since the last bracket, which ends with it.
    """
    buffer, base, at, level, since = b"", 0, 0, 0, 0
    with path.open("rb") as file:
        while True:
            found = _UP_TO_BRACKET.match(buffer, at)
            if base + (found.end() if found else len(buffer)) - since > MOST_ROW_BYTES:
                raise UnreadableError(
                    f"{row_too_long(None)} Or a bracket or quote is left open.", line=line_at(path, since)
                )
            if not found:
                if not (more := file.read(max(BLOCK, len(buffer) - at))):
                    return
                buffer, base, at = buffer[at:] + more, base + at, 0
                continue
            at = found.end()
            opens = buffer[at - 1] in b"[{"
            level += 1 if opens else -1
            if level - depth > MOST_NESTING:
                check_nesting(level - depth, line_at(path, since))
            if level - opens <= depth:
                since = base + at - 1
                yield level - opens, since, found[0]


def record_lists(path: Path, depth: int) -> list[RecordList]:
    """The lists of records in a file that is one object, in objects down to `depth`. None for any other file."""
    lists: list[RecordList] = []
    keys: list[str] = []  # of the open objects, and then of the open list
    start, first, place = 0, b"", 0  # of the open list: its place, and the text up to the next bracket
    for level, place, text in brackets_in(path, depth + 1):
        if start:
            first = first or text.strip()
            if level == len(keys) - 1:
                if first in (b"{", b"]") and level <= depth:
                    lists.append(RecordList(".".join(keys[1:]), start, place + 1, first == b"]"))
                start, first = 0, b""
                keys.pop()
        elif text.endswith((b"{", b"[")):
            keys.append(_last_string(text))
            start = place if text.endswith(b"[") else 0
        elif level > 0 and keys:
            keys.pop()
        else:
            with path.open("rb") as file:
                file.seek(place + 1)
                return [] if any(map(bytes.strip, iter(partial(file.read, BLOCK), b""))) else lists
    if lists or start:
        raise UnreadableError("it is not JSON to its end, and may be cut short.", line=line_at(path, place))
    return []


def _last_string(text: bytes) -> str:
    written = b"".join(re.findall(_STRING_BYTES, text)[-1:]).decode(errors="replace")
    try:
        return str(json.loads(written))
    except ValueError:
        return written
