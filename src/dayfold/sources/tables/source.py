"""What the sources in the engine share."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime

from dayfold.engines import Engine
from dayfold.model.days import Span
from dayfold.model.names import TableName
from dayfold.model.types import Schema
from dayfold.sources.base import Dump, Reading, flags_of
from dayfold.sources.tables.batch import Scan, TableBatch
from dayfold.sql import Sql, name, phrase, sql, verbatim


class TableSource(ABC):
    name: str
    address: str

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._checksums: dict[Schema, Sql] = {}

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
        flags = flags_of(dumps)
        return TableBatch(self._engine, self.scans, flags, reading)

    def digest(self, dump: Dump) -> str:
        [scan] = self.scans({dump.moment: 1})
        query = sql("select count(*), :total from :rows as s", total=self._checksum(scan.schema), rows=scan.relation)
        return stamp(scan.schema, *self._engine.fetch(query)[0])

    def _total(self, table: TableName, schema: Schema) -> Sql:
        """An aggregate that changes whenever the rows do."""
        return self._engine.write_sum(table) or self._checksum(schema)

    def _checksum(self, schema: Schema) -> Sql:
        """Printed once, since a thousand shards may share it."""
        if schema not in self._checksums:
            checksum = phrase("checksum", *([name(column.name) for column in schema] or [verbatim("0")]))
            self._checksums[schema] = verbatim(self._engine.dialect.render(checksum))
        return self._checksums[schema]


def flag_value(flag: int) -> Sql:
    return sql("cast(:flag as bigint)", flag=flag)


def stamp(schema: Schema, rows: int, total: object) -> str:
    """A checksum sees values only, and renaming a column changes a dump too."""
    return f"{rows}:{total}:{zlib.crc32(repr([column.name for column in schema]).encode()):x}"
