"""Dumps after their one scan."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from dayfold.engines import Engine
from dayfold.model import types
from dayfold.model.names import TableName, name_key
from dayfold.model.types import Column, Kind, Schema
from dayfold.readers import casts
from dayfold.readers.columns import Typed
from dayfold.readers.layouts import DIALECT, numbered
from dayfold.readers.scan import Scan
from dayfold.reduce.distinct_rows import distinct_rows, mask
from dayfold.sql import verbatim


@dataclass(frozen=True)
class FileBatch:
    engine: Engine
    moments: Sequence[datetime]
    scans: Sequence[Scan]
    columns: Mapping[int, Mapping[str, Typed]]  # of each sound dump, by its number
    problems: Mapping[datetime, str]

    @cached_property
    def schemas(self) -> Mapping[datetime, Schema]:
        return {self.moments[n]: tuple(t.column for t in typed.values()) for n, typed in self.columns.items()}

    def distinct_rows(self, schema: Schema, only: Collection[datetime]) -> TableName:
        numbers = [number for number in self.columns if self.moments[number] in only]
        recipes = [(scan, *recipe) for scan in self.scans for recipe in self._recipes(scan, schema, numbers).items()]
        cells = [Column(f"c{index}", column.type) for index, column in enumerate(schema)]
        if len(recipes) == 1 and self._is_already(*recipes[0]):
            table = recipes[0][0].table
        else:
            selects = [
                f"select {numbered(values)}, dump_mask & {bits} as dump_mask from {scan.spread.rows} "
                f"where dump_mask > 0 and dump_mask & {bits} <> 0"
                for scan, values, bits in recipes
            ]
            nothing = (
                f"select {numbered([casts.null(column.type) for column in schema])}, 0::bigint as dump_mask where false"
            )
            table = self.engine.local.scratch(
                distinct_rows(verbatim(" union all ".join(selects) or nothing), len(schema))
            )
        return self.engine.upload(table, (*cells, Column("dump_mask", types.INTEGER)))

    def _recipes(self, scan: Scan, schema: Schema, numbers: Sequence[int]) -> Mapping[tuple[str, ...], int]:
        """SQL for each column of `schema`, with the dumps that it serves. Most often one recipe serves them all."""
        keys = [name_key(column.name) for column in schema]
        alike: dict[int, list[int]] = defaultdict(list)
        for number in (number for number in numbers if scan.bits >> number & 1):
            alike[id(self.columns[number])].append(number)
        known: dict[object, str] = {}
        recipes: dict[tuple[str, ...], int] = defaultdict(int)
        for group in alike.values():
            values = []
            for key, column in zip(keys, schema, strict=True):
                typed = self.columns[group[0]].get(key)
                origin = typed.origin_in(scan) if typed else None
                if (question := (key, origin, typed and typed.spelling)) not in known:
                    known[question] = typed.value(origin, column.type) if typed and origin else casts.null(column.type)
                values.append(known[question])
            recipes[tuple(values)] |= mask(group)
        return recipes

    @staticmethod
    def _is_already(scan: Scan, values: Sequence[str], bits: int) -> bool:
        """Whether the scan's own table is the answer, which saves a second aggregate."""
        raw = [f"c{index}" for index in range(scan.layout.width)]
        as_stored = scan.spread.rows == DIALECT.table(scan.table) and not scan.files[0][1].scanned.labels
        is_exact = all(cell.type and cell.type.kind is not Kind.JSON for cell in scan.spread.cells)
        return as_stored and is_exact and not scan.has_samples and bits == scan.bits and list(values) == raw
