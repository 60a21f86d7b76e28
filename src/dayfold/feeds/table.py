"""A feed's table: its columns follow the days that it holds, and they widen but do not narrow by themselves."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

from dayfold.engines import Engine, Publication, ReplacePartitions, ReplaceTable
from dayfold.feeds.spec import FeedSpec
from dayfold.ledger import Entry, Record
from dayfold.model import types
from dayfold.model.errors import DayfoldError
from dayfold.model.names import LOAD_COLUMNS, TableName, name_key, repeated
from dayfold.model.types import (
    Column,
    Kind,
    Schema,
    position,
    schema_from_json,
    schema_to_json,
    widen_schemas,
)
from dayfold.reduce.distinct_rows import cells
from dayfold.sql import Sql, as_, by_name, name, sql

KIND = "feed"

_LOAD_SCHEMA = tuple(map(Column, LOAD_COLUMNS, (types.DATE, types.TEXT, types.TIMESTAMP)))


class UnfitError(DayfoldError):
    """Some of the days cannot go into the table."""


@dataclass(frozen=True)
class RawTable:
    engine: Engine
    name: TableName  # resolved
    schema: Schema = ()  # in the files' spellings and the table's order; none while there is no table
    is_scripted: bool = False  # it is so only in the SQL of a dry run

    @classmethod
    def claim(cls, engine: Engine, table: TableName, record: Record) -> "RawTable":
        """The table to go on with. Any other is left alone."""
        present = engine.describe(table)
        is_foreign = bool(present and (not record.kind or position(present, "_day") is None))
        record.check_owner(KIND, "Give the feed another `table`.", is_foreign)
        # An engine may store a type as a wider one, so the ledger's word counts.
        remembered = (*_LOAD_SCHEMA, *schema_from_json(record.settings.get("columns", [])))
        known = {name_key(engine.dialect.column_name(column.name)): column for column in remembered}
        return cls(engine, table, tuple(known.get(name_key(column.name), column) for column in present or ()))

    @property
    def settings(self) -> dict[str, Any]:
        return {"columns": schema_to_json(self.schema)}

    @property
    def stored(self) -> Schema:
        return self.engine.dialect.stored(self.schema)

    @property
    def day_column(self) -> str:
        return self.engine.dialect.column_name("_day")

    @property
    def day_index(self) -> int | None:
        return position(self.schema, "_day")

    def holding(self, spec: FeedSpec, new: Mapping[datetime, Schema], standing: Mapping[datetime, Entry]) -> "RawTable":
        """The table as it must be to take the `new` days."""
        arriving = widen_schemas(map(spec.reading.applied, dict.fromkeys(new.values())))
        schema = widen_schemas([self.schema, arriving, _LOAD_SCHEMA])
        if all(entry.detail.get("spec") == spec.digest for day, entry in standing.items() if day not in new):
            # No row is left of an earlier spec, so what this one declares or leaves out can take effect.
            schema = tuple(
                replace(column, type=spec.reading.types.get(name_key(column.name), column.type))
                for column in schema
                if name_key(column.name) in LOAD_COLUMNS
                or not (spec.leaves_out(column.name) and not column.type.native)
            )
        table = replace(self, schema=schema)
        if (twice := repeated(column.name for column in table.stored)) is not None:
            raise UnfitError(f"two columns would both be stored as {twice}. Give one another name with `rename`.")
        return table

    def become(self, new: "RawTable", replaced: Collection[date]) -> list[Publication]:
        """Make the table or add columns to it. Any other change takes a rewrite, which is returned."""
        engine, kept = self.engine, len(self.schema)
        if not self.schema:
            engine.create(self.name, new.stored, partition_by=self.day_column)
        elif engine.dialect.column_list(new.stored[:kept]) != engine.dialect.column_list(self.stored):
            rows = self._rows_as(new, replaced)
            copy = self._scripted_copy(rows) if self.is_scripted else engine.scratch(rows)
            return [Publication(self.name, new.stored, copy, ReplaceTable(), self.day_column)]
        elif len(new.schema) > kept:
            engine.add_columns(self.name, new.stored[kept:])
        return []

    def check_floats(self, new: "RawTable", replaced: Collection[date]) -> None:
        """Refuse to round the exact numbers of the days that stay."""
        for old, stored, column in () if self.is_scripted else self._changed(new):
            if column.type.kind is Kind.FLOAT and not old.type.fits_float:
                query = sql(
                    "select 1 from :table where abs(:column) >= :limit and not :replaced limit 1",
                    table=self.name,
                    column=name(stored.name),
                    limit=old.type.float_limit,
                    replaced=self._days(replaced).condition(),
                )
                if self.engine.fetch(query):
                    raise UnfitError(f"{old.name} holds floats, which would round other days' values. Declare it text.")

    def turned_to_text(self, new: "RawTable") -> set[str]:
        changed = self._changed(new)
        return {
            name_key(c.name) for old, _, c in changed if c.type.kind is Kind.TEXT and old.type.kind is not Kind.NULL
        }

    def replacing(self, days: Collection[date], rows: Sql | TableName) -> Publication:
        """`rows` has the columns c0, c1, ..."""
        named = [
            as_(cell, name(column.name)) for cell, column in zip(cells(len(self.schema)), self.stored, strict=True)
        ]
        content = sql("select :named from :rows as r", named=named, rows=rows)
        return Publication(self.name, self.stored, content, self._days(days), self.day_column)

    def _scripted_copy(self, rows: Sql) -> TableName:
        copy = replace(self.name, name=f"{self.name.name}_before")
        self.engine.drop(copy)
        self.engine.execute(sql("create table :copy as :rows", copy=copy, rows=rows))
        return copy

    def _days(self, days: Collection[date]) -> ReplacePartitions:
        return ReplacePartitions(self.day_column, tuple(days))

    def _changed(self, new: "RawTable") -> list[tuple[Column, Column, Column]]:
        """Each column whose kind changes: as it is, as it is stored, and as it will be."""
        after = {name_key(column.name): column for column in new.schema}
        triples = ((c, stored, after.get(name_key(c.name))) for c, stored in zip(self.schema, self.stored, strict=True))
        return [
            (old, stored, column) for old, stored, column in triples if column and column.type.kind != old.type.kind
        ]

    def _rows_as(self, new: "RawTable", replaced: Collection[date]) -> Sql:
        return sql(
            "select :values from :table as dayfold_feed where :day is null or not :replaced",
            values=by_name(self.stored, new.stored),
            table=self.name,
            day=name(self.day_column),
            replaced=self._days(replaced).condition(),
        )
