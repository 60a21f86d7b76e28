"""One table a dump, with the date at the end of its name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property

from dayfold.engines import Engine, TableInfo
from dayfold.model.days import Span, label
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName, name_key
from dayfold.model.types import Schema, widen_schemas
from dayfold.sources.base import CHUNK, Dump, Part
from dayfold.sources.dates import shard_moment
from dayfold.sources.stamps import Totals
from dayfold.sources.tables import TableScan, TableSource, bit_value
from dayfold.sql import Sql, by_name, sql, union_all, verbatim


class Shards(TableSource):
    def __init__(self, engine: Engine, pattern: TableName, day_column: str | None = None) -> None:
        super().__init__(engine)
        self._prefix = replace(engine.resolve(pattern), name=pattern.name.rstrip("*").lower())
        self._day_column = day_column
        self._schemas: dict[TableName, Schema] = {}
        self.name = pattern.name.rstrip("*").rstrip("_-") or self._prefix.schema or "shards"
        self.address = f"table:{replace(self._prefix, name=self._prefix.name + '*')}"

    @cached_property
    def entries(self) -> Mapping[datetime, TableInfo]:
        """The shards, oldest first, from metadata alone. Names of months count only where there are none of days."""
        listed = self._engine.tables(self._prefix)
        found: dict[datetime, TableInfo] = {}
        for monthly in (False, True):
            for entry in listed:
                moment = shard_moment(entry.table.name, self._prefix.name, monthly=monthly)
                if moment and (other := found.setdefault(moment, entry)) is not entry:
                    raise DayfoldError(
                        f"{other.table} and {entry.table} are both the shard for {label(moment)}. "
                        "Nothing was written. Rename or drop one of them."
                    )
            if found:
                break
        return dict(sorted(found.items()))

    def dumps(self, within: Span = Span()) -> list[Dump]:
        entries = {moment: entry for moment, entry in self.entries.items() if moment in within}
        parts = self._parts([entry for entry in entries.values() if entry.content.stamp is None])
        return [
            Dump(at, (parts.get(e.table) or Part(e.table.name, e.content.stamp or "", e.content.size),), str(e.table))
            for at, e in entries.items()
        ]

    def listed_again(self, moment: datetime) -> list[Dump]:
        """One shard as it is now."""
        again, table = Shards(self._engine, self._prefix, self._day_column), self.entries[moment].table
        found = next((entry for entry in self._engine.tables(table) if entry.table == table), None)
        again.entries = {moment: found} if found else {}
        return again.dumps()

    def scans(self, dump_bits: Mapping[datetime, int]) -> list[TableScan]:
        tables = {moment: self.entries[moment].table for moment in dump_bits}
        schemas = self._described(list(tables.values()))
        return [TableScan(str(t), [at], t, schemas[t], bit_value(dump_bits[at])) for at, t in tables.items()]

    def rows(self, moments: Sequence[datetime]) -> Sql:
        """A query for all the rows of these shards, with their columns matched by name."""
        scans = self.scans(dict.fromkeys(moments, 1))
        widest = widen_schemas(scan.schema for scan in scans)
        dialect = self._engine.dialect
        # Most shards are alike, so each shape's select list is printed once.
        cells = cache(lambda schema: verbatim(", ".join(map(dialect.render, by_name(schema, widest)))))
        return union_all(sql("select :cells from :shard", cells=cells(s.schema), shard=s.relation) for s in scans)

    def includes(self, table: TableName) -> bool:
        beside = str(replace(table, name="")).lower() == str(replace(self._prefix, name="")).lower()
        return beside and any(shard_moment(table.name, self._prefix.name, monthly=each) for each in (False, True))

    def _described(self, tables: Sequence[TableName]) -> Mapping[TableName, Schema]:
        if unknown := [table for table in tables if table not in self._schemas]:
            described = self._engine.describe_all(unknown)
            if gone := [table for table in unknown if table not in described]:
                raise DayfoldError(f"{gone[0]} was dropped while it was read. Nothing was written. Run this again.")
            day = name_key(self._day_column or "")
            # Shards that are alike go on sharing one object, which spares comparing and hashing each.
            shapes = {id(schema): schema for schema in described.values()}
            data = {shape: tuple(c for c in schema if name_key(c.name) != day) for shape, schema in shapes.items()}
            self._schemas |= {table: data[id(schema)] for table, schema in described.items()}
        return self._schemas

    def _parts(self, shards: Sequence[TableInfo]) -> dict[TableName, Part]:
        """Read the shards that metadata has no stamp for."""
        schemas = self._described([shard.table for shard in shards])
        queries = [self._totals.changes(s.table, schemas[s.table], index) for index, s in enumerate(shards)]
        totals = {
            index: Totals.fetched(*figures)
            for start in range(0, len(queries), CHUNK)
            for index, _, _, *figures in self._engine.fetch(union_all(queries[start : start + CHUNK]))
        }
        return {
            shard.table: totals.get(index, Totals()).part(shard.table.name, schemas[shard.table], shard.content.size)
            for index, shard in enumerate(shards)
        }
