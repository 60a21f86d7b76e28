"""A chunk of dumps, whose bits are places on the history's timeline."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from dayfold.model.names import TableName
from dayfold.model.types import INTEGER, TIMESTAMP, Column
from dayfold.sql import Sql, case, func, sql, values


@dataclass(frozen=True)
class Chunk:
    """The distinct rows of up to 62 dumps: c0, c1, ... and `dump_mask`."""

    table: TableName
    flags: Mapping[datetime, int]  # each dump's bit as a number, oldest first
    is_thinned: bool = False  # most of its runs are whole versions already

    def slots(self, following: Mapping[datetime, datetime]) -> Sql:
        """For each dump, its flag and the time that it speaks for."""
        columns = (Column("flag", INTEGER), Column("valid_from", TIMESTAMP), Column("valid_to", TIMESTAMP))
        return values(columns, [(flag, moment, following.get(moment)) for moment, flag in self.flags.items()])

    def by_dump(self, rows: Sql | TableName) -> Sql:
        """Rows with `dump_mask`, once for each dump that they stand in, with its `flag`."""
        return sql(
            "select r.*, f.flag from :rows as r cross join :flags as f where :is_in",
            rows=rows,
            flags=values((Column("flag", INTEGER),), [(flag,) for flag in self.flags.values()]),
            is_in=sql(":common <> 0", common=func("bit_and", sql("r.dump_mask"), sql("f.flag"))),
        )

    def moment_of(self, flag: int) -> datetime:
        return next(moment for moment, its_flag in self.flags.items() if its_flag == flag)

    def links(self, following: Mapping[datetime, datetime]) -> int:
        """The bits whose next higher bit is the very next dump of the history."""
        return sum(
            flag
            for (moment, flag), (later, higher) in pairwise(self.flags.items())
            if following.get(moment) == later and higher == flag * 2
        )

    def flags_from(self, time: Sql) -> Sql:
        """The bits of the dumps at or after a time; none if it is NULL."""
        flags = list(self.flags.values())
        branches = [(sql(":time <= :at", time=time, at=at), sum(flags[n:])) for n, at in enumerate(self.flags)]
        return sql("cast(:flags as bigint)", flags=case(branches, otherwise=0))
