"""Pieces: stretches of time over which a row stood, from new dumps and from the stored history alike.

A piece is c0, c1, ..., `valid_from`, `valid_to`. One key's pieces never overlap, but may touch and be the same.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from itertools import groupby, zip_longest

from dayfold.history.chunk import Chunk
from dayfold.history.table import Layout
from dayfold.model.names import TableName
from dayfold.model.types import TIMESTAMP, Column
from dayfold.sql import Sql, all_of, as_, func, internal, sql, union_all, values

Segment = tuple[datetime, datetime, datetime | None]


def runs(layout: Layout, chunk: Chunk, rows: Sql | TableName, following: Mapping[datetime, datetime]) -> Sql:
    """Each run of set bits as a piece. Few patterns of bits are distinct, so runs are worked out once for each."""
    dump_mask, links = internal("dump_mask"), chunk.links(following)
    continued = func("shift_left", func("bit_and", dump_mask, links), 1)
    continuing = func("bit_and", func("shift_right", dump_mask, 1), links)
    edges = sql(
        "select dump_mask, :firsts as firsts, :lasts as lasts from (select distinct dump_mask from :rows as r) as d",
        firsts=func("bit_and", dump_mask, func("bit_not", continued)),
        lasts=func("bit_and", dump_mask, func("bit_not", continuing)),
        rows=rows,
    )
    starts = sql(
        "select e.dump_mask, s.valid_from, :later as later from :edges as e cross join :slots as s where :starts_here <> 0",
        later=func("bit_and", sql("e.lasts"), sql("0 - s.flag")),
        starts_here=func("bit_and", sql("e.firsts"), sql("s.flag")),
        edges=edges,
        slots=chunk.slots(following),
    )
    return sql(
        """select :cells, t.valid_from, t.valid_to
           from :rows as p
           join (select a.dump_mask, a.valid_from, z.valid_to from :starts as a join :slots as z on z.flag = :lowest) as t
             on p.dump_mask = t.dump_mask""",
        cells=layout.cells("p"),
        rows=rows,
        starts=starts,
        slots=chunk.slots(following),
        lowest=func("bit_and", sql("a.later"), sql("0 - a.later")),
    )


def touching(layout: Layout, chunk: Chunk) -> Sql:
    """A row if some run is followed at once by another with the same tracked values."""
    dump_mask = internal("dump_mask")
    just_after = func("bit_and", func("shift_left", dump_mask, 1), func("bit_not", dump_mask))
    return sql(
        "select 1 from :pile as p group by :tracked having :both <> 0 limit 1",
        pile=chunk.table,
        tracked=layout.tracked_cells(),
        both=func("bit_and", func("bit_or", just_after), func("bit_or", dump_mask)),
    )


def kept_segments(
    before: Collection[datetime], timeline: Sequence[datetime], read: Collection[datetime]
) -> list[Segment]:
    """The unbroken stretches of dumps that only the stored history speaks for: first, last and the dump after."""
    following = dict(zip_longest(timeline, timeline[1:]))
    stretches = groupby(sorted({*before, *timeline}), lambda moment: moment in following and moment not in read)
    kept = (list(moments) for is_kept, moments in stretches if is_kept)
    return [(moments[0], moments[-1], following[moments[-1]]) for moments in kept]


def clipped(layout: Layout, old: Layout, stored: Sql, segments: Sequence[Segment]) -> Sql:
    """Stored versions cut down to the segments."""
    columns = tuple(Column(name, TIMESTAMP) for name in ("first_dump", "last_dump", "next_dump"))
    return sql(
        """select :cells, greatest(s.valid_from, g.first_dump) as valid_from,
                  case when s.valid_to <= g.last_dump then s.valid_to else g.next_dump end as valid_to
           from :stored as s cross join :segments as g
           where s.valid_from <= g.last_dump and (s.valid_to is null or s.valid_to > g.first_dump)""",
        cells=layout.cells_from(old, "s"),
        stored=stored,
        segments=values(columns, segments),
    )


def changed_since(layout: Layout, chunk: Chunk, stored: Sql) -> Sql:
    """The keys on which one dump and the open versions disagree. A join on the key takes half an aggregate's time."""
    same = all_of(func("same", internal(f"c{index}", "p"), internal(f"c{index}", "s")) for index in layout.compared)
    key = [
        as_(sql("coalesce(:a, :b)", a=internal(f"c{n}", "p"), b=internal(f"c{n}", "s")), internal(f"c{n}"))
        for n in layout.key
    ]
    return sql(
        """select distinct :key
           from :pile as p full join (select * from :stored as a where valid_to is null) as s on :same_key
           where case when p.dump_mask is null then :records_deletes else s.valid_from is null or not :same end""",
        key=key,
        pile=chunk.table,
        stored=stored,
        same_key=layout.same_key("p", "s"),
        records_deletes=layout.records_deletes,
        same=same,
    )


def disagreements(layout: Layout, chunk: Chunk, stored: Sql) -> Sql:
    """The keys on which a chunk and the stored versions disagree, with the dumps concerned in `dump_mask`."""
    moments = list(chunk.flags)
    tracked = layout.tracked_cells()
    claimed = sql(":a - :b", a=chunk.flags_from(internal("valid_from")), b=chunk.flags_from(internal("valid_to")))
    both = union_all(
        [
            sql("select :tracked, dump_mask, 0 as claimed from :pile as p", tracked=tracked, pile=chunk.table),
            sql(
                """select :tracked, 0 as dump_mask, :claimed as claimed from :stored as s
                   where valid_from <= :last and (valid_to is null or valid_to > :first)""",
                tracked=tracked,
                claimed=claimed,
                stored=stored,
                first=moments[0],
                last=moments[-1],
            ),
        ]
    )
    dump_mask, claimed = func("bit_or", internal("dump_mask", "b")), func("bit_or", internal("claimed", "b"))
    differing = func("bit_and", dump_mask, func("bit_not", claimed))
    if layout.records_deletes:
        differing = sql(":new + :gone", new=differing, gone=func("bit_and", claimed, func("bit_not", dump_mask)))
    return sql(
        """select * from (select :key, :differing as dump_mask from :both as b group by :tracked) as g where dump_mask <> 0""",
        key=layout.key_cells(),
        differing=differing,
        both=both,
        tracked=tracked,
    )
