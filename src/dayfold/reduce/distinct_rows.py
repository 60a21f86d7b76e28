"""Piles: the distinct rows of many dumps, each with a bit for every dump that it stands in.

One hash aggregate over one scan makes a pile, so memory follows the distinct rows and nothing is sorted.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dayfold.engines import Engine
from dayfold.model.names import TableName, name_key
from dayfold.model.types import Schema
from dayfold.sql import Sql, as_, func, internal, matched, sql, union_all


def cells(count: int, of: str | None = None) -> list[Sql]:
    """The columns c0, c1, ... Numbering keeps users' names apart from ours."""
    return [internal(f"c{index}", of) for index in range(count)]


def numbered(values: Sequence[Sql]) -> list[Sql]:
    return [as_(value, cell) for value, cell in zip(values, cells(len(values)), strict=True)]


def renumbered(present: Schema, wanted: Schema, of: str | None = None) -> list[Sql]:
    """The cells of `wanted` from those of `present`, matched by name."""
    return numbered(matched(zip(present, cells(len(present), of), strict=True), wanted))


def mask(bits: Iterable[int]) -> int:
    return sum(1 << bit for bit in bits)


def total_of_bits(dump_mask: Sql) -> Sql:
    """Differs from their bitwise or exactly when two rows of the group share a dump, for then the sum carries."""
    return sql("sum(cast(:dump_mask as decimal(20, 0)))", dump_mask=dump_mask)


def distinct_rows(rows: Sql, width: int) -> Sql:
    """The distinct rows of a query for c0, c1, ... and `dump_mask`."""
    return sql(
        "select :cells, :dump_mask as dump_mask from :rows as r group by :cells",
        cells=cells(width),
        dump_mask=func("bit_or", internal("dump_mask")),
        rows=rows,
    )


@dataclass(frozen=True)
class DistinctRows:
    table: TableName
    schema: Schema  # what c0, c1, ... are, under their final names
    bits: int  # the dumps that went into it

    def rows(self, schema: Schema, only: int) -> Sql:
        return sql(
            "select :values, :dump_mask as dump_mask from :pile as p where :dump_mask <> 0",
            values=renumbered(self.schema, schema),
            dump_mask=func("bit_and", internal("dump_mask"), only),
            pile=self.table,
        )

    def is_already(self, schema: Schema, only: int) -> bool:
        def shape(columns: Schema) -> list[object]:
            return [(name_key(column.name), column.type) for column in columns]

        return not self.bits & ~only and shape(self.schema) == shape(schema)


def combine(engine: Engine, piles: Sequence[DistinctRows], schema: Schema, only: int) -> TableName:
    """One pile of `schema` from the rows that `piles` have in the dumps whose bits are in `only`."""
    wanted = [pile for pile in piles if pile.bits & only]
    if len(wanted) == 1 and wanted[0].is_already(schema, only):
        return wanted[0].table
    return engine.scratch(distinct_rows(union_all(pile.rows(schema, only) for pile in wanted), len(schema)))
