"""Where things stand in a JSON file, found in little memory. Parsed, a record takes many times its size."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dayfold.readers.encoding import BLOCK, line_at
from dayfold.readers.limits import MOST_NESTING, MOST_ROW_BYTES, UnreadableError, check_nesting, row_too_long

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_UP_TO_BRACKET = re.compile(rb'(?:[^][{}"]++|%b)*+[][{}]' % _STRING, re.S)


@dataclass(frozen=True)
class RecordList:
    key: str
    start: int
    end: int
    is_empty: bool


def _brackets(path: Path, depth: int) -> Iterator[tuple[int, int, bytes]]:
    """Those above the records, which stand at `depth`, and the records' own. Raises if a record is too long.

    Each comes with its own depth, its place and the text since the last bracket, which ends with it.
    """
    buffer, base, at, level, since = b"", 0, 0, 0, 0
    with path.open("rb") as file:
        while True:
            found = _UP_TO_BRACKET.match(buffer, at)
            if base + (found.end() if found else len(buffer)) - since > MOST_ROW_BYTES:
                raise UnreadableError(f"{row_too_long(None)} Or a bracket or quote is left open.", line_at(path, since))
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


def check_array(path: Path) -> None:
    for _ in _brackets(path, depth=1):
        pass


def wrapped_lists(path: Path) -> list[RecordList]:
    """The lists of records in a file that is one object."""
    lists: list[RecordList] = []
    key, start, before = b"", 0, (0, 0, b"")
    for depth, place, text in _brackets(path, depth=2):
        if depth == 0 and text.endswith(b"}"):
            with path.open("rb") as file:
                file.seek(place + 1)
                return [] if any(map(bytes.strip, iter(partial(file.read, BLOCK), b""))) else lists
        if before[0] == 1 and before[2].endswith(b"[") and text.strip() in (b"{", b"]"):
            key, start = b"".join(re.findall(_STRING, before[2])[-1:]), before[1]
        if depth == 1 and start:
            lists.append(RecordList(key[1:-1].decode(errors="replace"), start, place + 1, start == before[1]))
            start = 0
        before = depth, place, text
    if lists or start:
        raise UnreadableError("it is not JSON to its end, and may be cut short.", line_at(path, before[1]))
    return []
