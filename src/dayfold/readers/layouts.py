"""What the readers of all formats have in common. The SQL here and in them is for the workbench alone."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from dayfold.engines.duckdb import DuckDB
from dayfold.engines.duckdb.dialect import DuckDBDialect
from dayfold.model.names import TableName
from dayfold.model.types import Type

DIALECT = DuckDBDialect()
EVERY_DUMP = -1


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def listed(paths: Iterable[Path]) -> str:
    """Paths for one of DuckDB's readers, which take each for a glob."""
    return "[" + ", ".join(quoted(re.sub(r"[*?\[]", r"[\g<0>]", str(path))) for path in paths) + "]"


@dataclass(frozen=True)
class ColumnExpr:
    """One column of a layout's rows."""

    name: str  # as the file has it
    value: str  # SQL
    type: Type | None = None  # None for text whose type is still to be found
    sample: str | None = None  # SQL for text to infer from, where the format says more than the value does
    bits: int = EVERY_DUMP  # the dumps that have this column
    nullable: bool = True
    whole: "ColumnExpr | None" = None  # the file's own column, where this was made from it
    shown: str | None = None  # SQL for the value as messages give it, where that is not `value`


@dataclass(frozen=True)
class Projection:
    """Rows as cells, with `dump_mask` beside them."""

    rows: str  # SQL for a table or subquery
    cells: Sequence[ColumnExpr]
    faulty: int = 0  # the dumps in which some file needs a closer look
    tables: Sequence[TableName] = ()  # scratch that `rows` reads
    layers: Sequence[Sequence[str]] = ()  # the columns that `rows` has beyond the layout's own, for `extended`


def extended(rows: str, layers: Iterable[Sequence[str]]) -> str:
    """`rows` with further columns. Those of each layer may use the layers before it."""
    for columns in filter(None, layers):
        rows = f"(select *, {', '.join(columns)} from {rows})"
    return rows


class FileFormat(ABC):
    """All that a scan must know of a file. Files of equal layouts are read by one statement."""

    has_fixed_columns: ClassVar[bool] = True  # so that a file's first rows show them all

    @property
    def mark(self) -> str | None:
        """The decimal mark that such files tend to have, if they tend to either."""
        return "."

    @property
    def names(self) -> Sequence[str]:
        """Those of c0, c1, ..., where each is a column."""
        return ()

    @property
    def is_typed(self) -> bool:
        """Whether the columns' types are known without looking at their values."""
        return False

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def relation(self, paths: Sequence[Path]) -> str:
        """A table function with the raw columns c0, c1, ... and `file_index`. It fails on a file that is amiss."""

    @abstractmethod
    def spread(self, bench: DuckDB, rows: str) -> Projection:
        """The cells of a table that has the raw columns and `dump_mask`."""

    @abstractmethod
    def mended(self, path: Path, spare: Path) -> Path:
        """A file that the scan failed on, written so that it will not. Raises UnreadableError if it is truly bad."""

    @abstractmethod
    def line_of(self, bench: DuckDB, path: Path, name: str, value: str) -> int | None:
        """The line, or in a file without lines the row, where a column first has a value."""

    def hasty_relation(self, paths: Sequence[Path]) -> str:
        """A `relation` that is quicker, above all to give its first rows. It may fail on sound files."""
        return self.relation(paths)

    def shortcut(self, paths: Sequence[Path], dump_mask: str) -> str | None:
        """A faster query for the distinct raw rows, with the `bit_or` of `dump_mask`. It may fail on sound files."""
        return None

    def weight(self, bench: DuckDB, paths: Sequence[Path]) -> float:
        """About how many bytes all the rows would take in memory."""
        return 2 * sum(path.stat().st_size for path in paths)

    def kept(self, index: int) -> str:
        """A raw column as it is stored."""
        return f"c{index}"


@dataclass(frozen=True)
class Opened:
    """A file that is ready to scan."""

    place: str
    path: Path
    layout: FileFormat
    labels: tuple[tuple[str, str | None], ...] = ()  # columns that its folders give it, as in `country=JP/`


def numbered(values: Iterable[str]) -> str:
    """A select list that names them c0, c1, ..."""
    return ", ".join(f"{value} as c{index}" for index, value in enumerate(values))
