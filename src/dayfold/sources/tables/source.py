"""What the sources in the engine share."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime

from dayfold.engines import Engine
from dayfold.model.days import Span
from dayfold.model.names import TableName
from dayfold.model.types import Schema
from dayfold.sources.base import Dump, Reading
from dayfold.sources.tables.batch import Scan, TableBatch
from dayfold.sql import Dialect, Sql, name, phrase, sql, verbatim


class TableSource(ABC):
    name: str
    address: str

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @abstractmethod
    def dumps(self, within: Span = Span()) -> list[Dump]:
        """Where the engine keeps no stamps, this reads the dumps to tell whether they have changed."""

    @abstractmethod
    def scans(self, flags: Mapping[datetime, int]) -> list[Scan]:
        """How to read listed dumps, each given with its bit as a number."""

    @abstractmethod
    def includes(self, table: TableName) -> bool: ...

    def describe(self, dumps: Sequence[Dump]) -> Mapping[datetime, Schema]:
        scans = self.scans({dump.moment: 1 for dump in dumps})
        return {moment: scan.schema for scan in scans for moment in scan.moments}

    def read(self, dumps: Sequence[Dump], reading: Reading) -> TableBatch:
        flags = {dump.moment: 1 << bit for bit, dump in enumerate(dumps)}
        return TableBatch(self._engine, self.scans, flags, reading)

    def digest(self, dump: Dump) -> str:
        return dump.fingerprint


def flag_value(flag: int) -> Sql:
    return sql("cast(:flag as bigint)", flag=flag)


def checksum(schema: Schema, dialect: Dialect) -> Sql:
    """Printed at once, since a thousand shards may share it."""
    return verbatim(dialect.render(phrase("checksum", *(name(column.name) for column in schema))))


def stamp(schema: Schema, rows: int, total: object) -> str:
    """A checksum sees values only, and renaming a column changes a dump too."""
    return f"{rows}:{total}:{zlib.crc32(repr([column.name for column in schema]).encode()):x}"
