"""What the reader refuses, so that a stray file cannot take the machine."""

from pathlib import Path

MOST_COLUMNS = 10_000
MOST_ROW_BYTES = 16 * 2**20
MOST_NESTING = 64
MOST_SHEET_CELLS = 50_000_000
# A packed file may always grow to the first, and beyond it to so many times its own size.
UNPACKED_BYTES = 2**30
UNPACKED_RATIO = 200


class UnreadableError(Exception):
    """A file cannot be read. Whoever catches this knows the file, and makes it the problem of its dump."""

    def __init__(self, why: str, line: int | None = None) -> None:
        super().__init__(why)
        self.line = line

    def at(self, place: str) -> str:
        return f"{place}, line {self.line}: {self}" if self.line else f"{place}: {self}"


def check_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise UnreadableError(f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}.")


def check_lines(path: Path) -> None:
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MOST_ROW_BYTES + 1), b""), 1):
            if len(line) > MOST_ROW_BYTES:
                raise row_too_long(number)


def check_nesting(depth: int, line: int | None = None) -> None:
    if depth > MOST_NESTING:
        raise UnreadableError(f"values are nested deeper than the limit of {MOST_NESTING} levels.", line)


def check_unpacked(size: int, packed: int) -> None:
    if size > max(UNPACKED_BYTES, packed * UNPACKED_RATIO):
        raise UnreadableError(
            f"it unpacks to over {UNPACKED_BYTES:,} bytes and {UNPACKED_RATIO} times its size, which is the limit. "
            "If that is right, unpack it first."
        )


def row_too_long(line: int | None) -> UnreadableError:
    return UnreadableError(f"a row is longer than the limit of {MOST_ROW_BYTES:,} bytes.", line)
