"""Small piles from dumps in which an untracked column, such as the time of export, changes all the time.

Every row of such dumps is distinct. So one pass piles the tracked columns alone, and a second fetches the row at the
start of each run of bits, which then stands for its whole run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dayfold.engines import Engine
from dayfold.model.names import LOAD_COLUMNS, TableName, name_key
from dayfold.model.types import INTEGER, Column
from dayfold.reduce.distinct_rows import distinct_rows, total_of_bits
from dayfold.sql import Sql, all_of, func, internal, sql, values

_FEWEST_DUMPS = 5
_WORTH_FROM = 1.2  # distinct rows for each key in two dumps

RowsOf = Callable[[Sequence[int]], Sql]  # c0, c1, ... and `dump_mask`, of the dumps with these flags


@dataclass
class TwoPass:
    """For one read of dumps that follow each other in the history."""

    key: Sequence[str]
    tracks: Callable[[str], bool]
    bits: int = 0  # the dumps that were thinned; if one of them is then left out, the rest must be read again

    def untracked(self, names: Sequence[str]) -> list[int]:
        return [index for index, name in enumerate(names) if not self.tracks(name) or name_key(name) in LOAD_COLUMNS]

    def pile(self, engine: Engine, names: Sequence[str], flags: Sequence[int], rows_of: RowsOf) -> Sql | None:
        """A query for the thinned pile, unless the plain one would be as small. `names` are those of c0, c1, ..."""
        places = {name_key(name): index for index, name in enumerate(names)}
        key = [places.get(name_key(name), -1) for name in self.key]
        untracked = self.untracked(names)
        if len(flags) < _FEWEST_DUMPS or -1 in key or not untracked or not engine.fills_scratch:
            return None
        if not _is_restless(engine, rows_of(flags[-2:]), _cells(key), _cells(untracked)):
            return None
        tracked = [index for index in range(len(names)) if index not in untracked]
        groups = sql(
            "select :tracked, :dump_mask as dump_mask, :total as total from :rows as r group by :tracked",
            dump_mask=func("bit_or", internal("dump_mask", "r")),
            total=total_of_bits(internal("dump_mask", "r")),
            rows=rows_of(flags),
            tracked=_cells(tracked),
        )
        runs = engine.scratch(_runs(engine.scratch(groups), key, tracked, flags))
        # Where key and dump find one row, the second pass need not read the tracked columns again.
        known = [] if engine.fetch(sql("select 1 from :runs where repeats limit 1", runs=runs)) else tracked
        starts = sql(
            "select :cells, w.run as dump_mask from :rows as r join :runs as w on :same_key and r.dump_mask = w.flag",
            cells=[internal(f"c{index}", "w" if index in known else "r") for index in range(len(names))],
            rows=rows_of(flags),
            runs=runs,
            same_key=_same(key, "r", "w"),
        )
        self.bits |= sum(flags)
        return distinct_rows(starts, len(names))


def _is_restless(engine: Engine, rows: Sql, key: list[Sql], untracked: list[Sql]) -> bool:
    query = sql(
        """select sum(n), count(*)
           from (select count(*) as n from (select distinct :key, :untracked from :rows as r) as d
                 group by :key) as k""",
        key=key,
        untracked=untracked,
        rows=rows,
    )
    [(distinct, keys)] = engine.fetch(query)
    return bool(keys) and int(distinct) > keys * _WORTH_FROM


def _runs(groups: TableName, key: Sequence[int], tracked: Sequence[int], flags: Sequence[int]) -> Sql:
    """The first bit and all the bits of each run. A key that some dump repeats keeps every row, to be judged."""
    dump_mask, flag = internal("dump_mask", "g"), internal("flag", "f")
    firsts = func("bit_and", dump_mask, func("bit_not", func("shift_left", dump_mask, 1)))
    return sql(
        """select :tracked, k.repeats, f.flag, case when k.repeats then f.flag else :past_the_run - f.flag end as run
           from :groups as g
           join (select :key, sum(total) <> :any as repeats from :groups as a group by :key) as k on :same_key
           cross join :flags as f
           where :is_wanted <> 0""",
        tracked=_cells(tracked, "g"),
        past_the_run=func("bit_and", sql("g.dump_mask + f.flag"), func("bit_not", dump_mask)),
        groups=groups,
        key=_cells(key),
        any=func("bit_or", internal("dump_mask", "a")),
        same_key=_same(key, "g", "k"),
        flags=values((Column("flag", INTEGER),), [(each,) for each in flags]),
        is_wanted=func("bit_and", sql("case when k.repeats then g.dump_mask else :firsts end", firsts=firsts), flag),
    )


def _cells(indexes: Sequence[int], of: str | None = None) -> list[Sql]:
    return [internal(f"c{index}", of) for index in indexes]


def _same(key: Sequence[int], left: str, right: str) -> Sql:
    return all_of(func("same_key", *pair) for pair in zip(_cells(key, left), _cells(key, right), strict=True))
