"""A source with more columns, each named by the SQL expression that computes it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from dayfold.engines import Engine
from dayfold.model.errors import DayfoldError, EngineError
from dayfold.model.names import TableName, name_key
from dayfold.model.types import NULL, Column, Schema, widen_schemas
from dayfold.sources.base import Batch, Dump, Reading
from dayfold.sources.piles import numbered
from dayfold.sources.selected import Derived, empty_row
from dayfold.sql import Sql, as_, name, own, sql, verbatim
from dayfold.sql.written import Written


@dataclass(frozen=True)
class Computed(Derived):
    expressions: tuple[str, ...]
    exact_names: bool = False  # rather than as the engine would name new columns

    def describe(self, dumps: Sequence[Dump]) -> Mapping[datetime, Schema | str]:
        added = tuple(Column(text, NULL) for text in self.expressions)
        return {
            at: found if isinstance(found, str) else found + added for at, found in self.inner.describe(dumps).items()
        }

    def read(self, dumps: Sequence[Dump], reading: Reading) -> "_ComputedBatch":
        keys = reading.keys | {name_key(column.name) for column in self.mentioned}
        return _ComputedBatch(self, self.inner.read(dumps, replace(reading, keys=keys, thinner=None)), reading)

    @property
    def mentioned(self) -> Schema:
        names = [column for text in self.expressions for column in Written(text, self.engine.dialect).columns]
        return tuple(Column(column, NULL) for column in names)

    def spelled(self, schema: Schema) -> Schema:
        return schema if self.exact_names else self.engine.dialect.stored(schema)


@dataclass(frozen=True)
class _ComputedBatch:
    source: Computed
    inner: Batch
    reading: Reading

    @cached_property
    def schemas(self) -> Mapping[datetime, Schema]:
        if not any(self.inner.schemas.values()):
            return self.inner.schemas
        source = self.source
        data = widen_schemas([*map(self.reading.applied, self.inner.schemas.values()), source.mentioned])
        added = computed_columns(source.engine, source.expressions, empty_row(source.spelled(data)))
        return {moment: schema and schema + added for moment, schema in self.inner.schemas.items()}

    @property
    def problems(self) -> Mapping[datetime, str]:
        return self.inner.problems

    def distinct_rows(self, schema: Schema, only: Collection[datetime]) -> TableName:
        """Computed from the final types, so that the stored columns give the same values."""
        expressions = self.source.expressions
        data = tuple(column for column in schema if column.name not in expressions)
        names = {column.name: name(its.name) for column, its in zip(data, self.source.spelled(data), strict=True)}
        query = sql(
            """select :cells, dayfold_seen as seen
               from (select :named, seen as dayfold_seen from :pile as p) as dayfold_rows""",
            cells=numbered([names.get(column.name) or expression(column.name) for column in schema]),
            named=[as_(own(f"c{index}", "p"), column) for index, column in enumerate(names.values())],
            pile=self.inner.distinct_rows(data, only),
        )
        return self.source.engine.scratch(query)


def expression(text: str) -> Sql:
    return verbatim(f"({text}\n)")


def computed_columns(engine: Engine, expressions: Sequence[str], rows: Sql | TableName) -> Schema:
    if not expressions:
        return ()
    query = sql(
        "select :cells from :rows as dayfold_rows",
        cells=numbered([expression(text) for text in expressions]),
        rows=rows,
    )
    try:
        return tuple(Column(text, c.type) for text, c in zip(expressions, engine.columns_of(query), strict=True))
    except EngineError as error:
        raise DayfoldError(f"{', '.join(expressions)} cannot be computed. Nothing was written.\n{error}") from error
