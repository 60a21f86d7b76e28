"""Dumps in the engine's own tables, piled by one statement. Their types are known, so nothing is read beforehand."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from dayfold.engines import Engine
from dayfold.model.names import TableName, name_key
from dayfold.model.types import TEXT, Column, Schema
from dayfold.sources.base import Reading
from dayfold.sources.piles import Pile, combine, condensed, numbered
from dayfold.sources.tables.declared import Declaration
from dayfold.sql import Sql, convert, matched, name, sql, union_all, verbatim


@dataclass(frozen=True)
class Scan:
    """The rows of one or more dumps."""

    place: str  # for messages
    moments: Collection[datetime]
    relation: Sql | TableName
    schema: Schema  # its data columns
    seen: Sql  # the bit of the dump that a row belongs to


class TableBatch:
    def __init__(
        self,
        engine: Engine,
        scans: Callable[[Mapping[datetime, int]], Sequence[Scan]],
        flags: Mapping[datetime, int],
        reading: Reading,
    ) -> None:
        self._engine, self._scans_for, self._flags, self._reading = engine, scans, flags, reading
        self._scans = scans(flags)
        self._pile: Pile | None = None

    @cached_property
    def schemas(self) -> Mapping[datetime, Schema]:
        typed = {
            shape: tuple(replace(column, type=self._declaration(column).type) for column in shape)
            for shape in {scan.schema for scan in self._scans}
        }
        return {at: typed[scan.schema] for scan in self._scans for at in scan.moments if at not in self.problems}

    @cached_property
    def problems(self) -> Mapping[datetime, str]:
        return {**self._misfits(), **{at: why for s in self._scans if (why := self._clash(s)) for at in s.moments}}

    def distinct_rows(self, schema: Schema, only: Collection[datetime]) -> TableName:
        flags = {moment: flag for moment, flag in self._flags.items() if moment in only}
        bits = sum(flags.values())
        if not self._pile or self._pile.schema != schema or bits & ~self._pile.bits:
            self._pile = Pile(self._piled(flags, schema), schema, bits)
        return combine(self._engine, [self._pile], schema, bits)

    def _piled(self, flags: Mapping[datetime, int], schema: Schema) -> TableName:
        def rows_of(some: Sequence[int]) -> Sql:
            return self._rows(self._scans_for({at: flag for at, flag in flags.items() if flag in some}), schema)

        thinner, every = self._reading.thinner, list(flags.values())
        thinned = thinner.pile(self._engine, [column.name for column in schema], every, rows_of) if thinner else None
        return self._engine.scratch(thinned or condensed(rows_of(every), len(schema)))

    def _rows(self, scans: Sequence[Scan], schema: Schema) -> Sql:
        cells = {shape: self._cells(shape, schema) for shape in {scan.schema for scan in scans}}
        return union_all(
            sql("select :cells, :seen as seen from :rows as s", cells=cells[s.schema], seen=s.seen, rows=s.relation)
            for s in scans
        )

    def _key(self, column: Column) -> str:
        return name_key(self._reading.renamed(column.name))

    def _declaration(self, column: Column) -> Declaration:
        dialect = self._engine.dialect
        return Declaration(column, self._reading.types.get(self._key(column), dialect.groupable(column.type)), dialect)

    def _cells(self, present: Schema, wanted: Schema) -> Sql:
        """Printed at once, since every shard of a shape repeats them."""
        declared = {self._key(column): self._declaration(column) for column in present}
        values = matched(((Column(key, given.type), given.value()) for key, given in declared.items()), wanted)
        return verbatim(", ".join(map(self._engine.dialect.render, numbered(values))))

    def _clash(self, scan: Scan) -> str | None:
        first: dict[str, Column] = {}
        for column in scan.schema:
            if (other := first.setdefault(self._key(column), column)) is not column:
                return (
                    f"{other.name} and {column.name} in {scan.place} would be one column. "
                    "Check --rename, or read through a view that names them apart."
                )
        return None

    def _misfits(self) -> dict[datetime, str]:
        """One statement, and only if a declared type may not hold a column's values. A dry run reads no rows."""
        declared = [(scan, self._declaration(column)) for scan in self._scans for column in scan.schema]
        doubtful = [(scan, declaration) for scan, declaration in declared if not declaration.is_safe]
        if not doubtful or not self._engine.fills_scratch:
            return {}
        checks = union_all(
            sql(
                "select :n as n, seen, min(spelled) as spelled from "
                "(select :seen as seen, :spelled as spelled from :rows as s where :misfit) as m group by seen",
                n=n,
                seen=scan.seen,
                spelled=convert(name(declaration.column.name), declaration.column.type, TEXT),
                rows=scan.relation,
                misfit=declaration.misfit(),
            )
            for n, (scan, declaration) in enumerate(doubtful)
        )
        moments = {flag: moment for moment, flag in self._flags.items()}
        return {
            moments[flag]: f"{doubtful[n][1].refusal(example)}\n  in {doubtful[n][0].place}"
            for n, flag, example in sorted(self._engine.fetch(checks), reverse=True)
        }
