"""Telling whether a table's rows have changed, where the engine's metadata does not.

A part has a short stamp, which can miss a change, and a digest, which cannot. The stamp stays because ledgers hold
fingerprints that were made of it alone.
"""

import zlib
from dataclasses import dataclass
from typing import Any

from dayfold.engines import Engine
from dayfold.model.names import TableName
from dayfold.model.types import Schema
from dayfold.reduce.distinct_rows import cells, numbered
from dayfold.sources.base import Part, digest_of
from dayfold.sql import Sql, as_, checksum, func, internal, literal, name, printed_once, sql, verbatim


@dataclass(frozen=True)
class Totals:
    """What the engine summed over some rows. The totals of two sets of rows add up to those of both."""

    rows: int = 0
    quick: Any = None  # a number, which the stamp spells as it was fetched
    strong: int = 0

    @classmethod
    def fetched(cls, rows: Any, quick: Any, strong: Any) -> "Totals":
        return cls(int(rows), quick, int(strong or 0))

    def __add__(self, other: "Totals") -> "Totals":
        if not self.rows:
            return other
        return Totals(self.rows + other.rows, int(self.quick) + int(other.quick), self.strong + other.strong)

    def part(self, part_name: str, schema: Schema, size: int = 0) -> Part:
        digest = digest_of((_shape(schema), self.rows, self.strong))
        return Part(part_name, stamp(schema, self.rows, self.quick), size, digest)

    def text(self, schema: Schema) -> str:
        """The stamp and the digest in one, for `same_fingerprint` to compare."""
        part = self.part("", schema)
        return f"{part.stamp}.{part.digest}"


def stamp(schema: Schema, rows: int, total: object) -> str:
    return f"{rows}:{total}:{zlib.crc32(repr([column.name for column in schema]).encode()):x}"


def _shape(schema: Schema) -> list[object]:
    """A checksum sees only how values are stored, and a column's name and type say what they mean."""
    return [(column.name, column.type.kind.name, column.type.scale, _shape(column.type.fields)) for column in schema]


class TotalsQueries:
    """Each query gives a group, its earliest and latest instant, and the three figures of `Totals.fetched`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._checksums: dict[Schema, tuple[Sql, Sql]] = {}

    def counts(self, table: TableName, group: Sql, instant: Sql | None, where: Sql) -> Sql:
        """No column of data is read."""
        return _grouped(table, group, instant, where, literal(0), literal(0))

    def values(self, rows: Sql | TableName, schema: Schema) -> Sql:
        """One group, whose totals are the same for the same rows, however and whenever they were written."""
        return _grouped(rows, 0, None, True, *self._checksums_of(schema))

    def changes(
        self,
        table: TableName,
        schema: Schema,
        group: Sql | int,
        instant: Sql | None = None,
        where: Sql | bool = True,
        *,
        strong: bool = True,
    ) -> Sql:
        """Totals that change whenever the rows do. A number as `group` stands for all rows, if there are any."""
        quick, of_values = self._checksums_of(schema)
        quick, marks = self._engine.write_sum(table) or quick, self._engine.write_marks(table)
        if not (strong and marks):
            return _grouped(table, group, instant, where, quick, of_values if strong else literal(0))
        # Few writes made the rows, so there are few digests to compute.
        writes = sql(
            "select :marks, :figures from :table where :where group by :places",
            marks=numbered(marks),
            figures=_figures(group, instant, quick, literal(0)),
            table=table,
            where=where,
            places=list(range(1, len(marks) + 2)),
        )
        return sql(
            "select dayfold_part, min(dayfold_earliest), max(dayfold_latest), sum(dayfold_size), sum(dayfold_quick), "
            ":strong from :writes as w group by 1",
            strong=func("checksum", *cells(len(marks)), internal("dayfold_size")),
            writes=writes,
        )

    def _checksums_of(self, schema: Schema) -> tuple[Sql, Sql]:
        """They are printed once, since a thousand shards may share them."""
        if schema not in self._checksums:
            quick = func("quick_checksum", *([name(column.name) for column in schema] or [verbatim("0")]))
            self._checksums[schema] = printed_once(quick), printed_once(checksum(schema))
        return self._checksums[schema]


def _grouped(
    rows: Sql | TableName, group: Sql | int, instant: Sql | None, where: Sql | bool, quick: Sql, strong: Sql
) -> Sql:
    query = "select :figures from :rows as s" + ("" if where is True else " where :where")
    query += "" if isinstance(group, int) else " group by 1"
    return sql(query, figures=_figures(group, instant, quick, strong), rows=rows, where=where)


def _figures(group: Sql | int, instant: Sql | None, quick: Sql, strong: Sql) -> list[Sql]:
    figures = {
        "part": literal(group) if isinstance(group, int) else group,
        "earliest": sql("min(:instant)", instant=instant) if instant else literal(0),
        "latest": sql("max(:instant)", instant=instant) if instant else literal(0),
        "size": sql("count(*)"),
        "quick": quick,
        "strong": strong,
    }
    return [as_(value, internal(f"dayfold_{word}")) for word, value in figures.items()]
