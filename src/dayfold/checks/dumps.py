"""Checks on a history's dumps, whose distinct rows are staged once, each with a bit for every dump that has it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dayfold.checks.rows import StagedDays
from dayfold.engines import Engine
from dayfold.model.checks import ColumnRule, Unique
from dayfold.model.names import TableName
from dayfold.reduce.distinct_rows import total_of_bits
from dayfold.sql import Sql, internal, sql


@dataclass(frozen=True)
class StagedDumps(StagedDays):
    """`rows` also has the column `dump_mask`."""

    bits: Mapping[datetime, int] = field(default_factory=dict)

    @property
    def _part(self) -> list[Sql]:
        return [internal("dump_mask")]

    def _days_of(self, part: Sequence[object]) -> list[datetime]:
        return [day for day in self.days if int(str(part[0])) & self.bits[day]]

    def _in(self, days: Sequence[datetime]) -> Sql:
        return sql("(dump_mask & :bits) <> 0", bits=sum(self.bits[day] for day in days))

    def _total(self, rule: ColumnRule) -> Sql | None:
        """Rows with different masks can repeat a value, so one mask's rows tell nothing of a unique rule."""
        return None if isinstance(rule, Unique) else super()._total(rule)

    def _repeats(self, rule: Unique) -> Counter[datetime]:
        """The masks of a value's rows overlap only if some dump repeats it. Only then are the dumps counted."""
        query = """select bit_or(masks) from (select bit_or(dump_mask) as masks from :rows as r where :has_value
                                              group by :values having :total <> bit_or(dump_mask)) as repeated"""
        total, values = total_of_bits(internal("dump_mask")), self._values(rule)
        [(masks,)] = self.engine.fetch(
            sql(query, rows=self.rows, has_value=self._has_value(rule), values=values, total=total)
        )
        counts: Counter[datetime] = Counter()
        for day in self._days_of([masks or 0]):
            counts += StagedDays(self.engine, self.of_day(day), self.schema, [day]).count([rule])[rule]
        return counts


@dataclass(frozen=True)
class Presence:
    """For each mask, how many keys have it, and how many combinations of a key and its tracked values."""

    keys: Mapping[int, int]
    values: Mapping[int, int]

    @classmethod
    def of(cls, engine: Engine, rows: Sql | TableName, key: Sequence[Sql], tracked: Sequence[Sql]) -> "Presence":
        def by_mask(cells: Sequence[Sql]) -> dict[int, int]:
            query = """select masks, count(*)
                       from (select bit_or(dump_mask) as masks from :rows as r group by :cells) as m group by masks"""
            return {int(mask): int(count) for mask, count in engine.fetch(sql(query, rows=rows, cells=cells))}

        return cls(by_mask(key), by_mask(tracked))

    def shared_and_changed(self, bits: int) -> tuple[int, int]:
        """How many keys both of two dumps have, and how many of those have other values in the second."""
        shared, same = (sum(n for mask, n in its.items() if mask & bits == bits) for its in (self.keys, self.values))
        return shared, shared - same
