"""What makes a dump bad, found from its chunk's bits without a second scan of the source."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime

from dayfold.engines import Engine
from dayfold.history.chunk import Chunk
from dayfold.history.table import Layout
from dayfold.model.errors import counted
from dayfold.model.types import TEXT
from dayfold.reduce.distinct_rows import distinct_rows, total_of_bits
from dayfold.sql import Sql, all_of, convert, func, internal, sql, union_all

_EXAMPLES = 3


@dataclass(frozen=True)
class Census:
    """What one dump's rows come to."""

    keys: int = 0
    lacks_key: bool = False
    repeated_keys: str = ""  # said as a sentence


def examine(engine: Engine, layout: Layout, chunk: Chunk) -> tuple[Chunk, dict[datetime, Census]]:
    """Count each dump of a chunk, having settled repeated keys where the spec says how."""
    census, clashes = _count(engine, layout, chunk)
    if clashes and layout.spec.keep_latest_by:
        chunk = replace(chunk, table=engine.scratch(_latest_only(layout, chunk)))
        census, clashes = _count(engine, layout, chunk)
    if clashes:
        for moment, sentence in _repeated_keys(engine, layout, chunk).items():
            census[moment] = replace(census[moment], repeated_keys=sentence)
    return chunk, census


def _per_key(layout: Layout, chunk: Chunk) -> Sql:
    return sql(
        """select :key, :dump_mask as dump_mask, case when :total <> :dump_mask then 1 else 0 end as clash
           from :pile as p group by :key""",
        total=total_of_bits(internal("dump_mask", "p")),
        key=layout.key_cells(),
        dump_mask=func("bit_or", internal("dump_mask", "p")),
        pile=chunk.table,
    )


def _count(engine: Engine, layout: Layout, chunk: Chunk) -> tuple[dict[datetime, Census], bool]:
    patterns = sql(
        """select dump_mask, count(*) as n, max(clash) as clash, max(case when :keyless then 1 else 0 end) as keyless
           from :per_key as k group by dump_mask""",
        keyless=all_of(sql(":part is null", part=part) for part in layout.key_cells()),
        per_key=_per_key(layout, chunk),
    )
    counts = engine.fetch(
        sql("select flag, sum(n), max(keyless), max(clash) from :rows as d group by flag", rows=chunk.by_dump(patterns))
    )
    census = dict.fromkeys(chunk.flags, Census())
    census.update({chunk.moment_of(flag): Census(int(keys), bool(keyless)) for flag, keys, keyless, _ in counts})
    return census, any(clash for *_, clash in counts)


def _clashing(layout: Layout, chunk: Chunk) -> Sql:
    return sql(
        "select p.* from :pile as p join :per_key as k on :same_key where k.clash = 1",
        pile=chunk.table,
        per_key=_per_key(layout, chunk),
        same_key=layout.same_key("p", "k"),
    )


def _latest_only(layout: Layout, chunk: Chunk) -> Sql:
    """Different rows that tie for latest all stay, so that their dump is still bad."""
    ranked = sql(
        """select :cells, flag, rank() over (partition by :key, flag order by :latest desc) as place
           from :rows as d""",
        cells=layout.cells(),
        key=layout.key_cells(),
        latest=layout.cells()[layout.index(layout.spec.keep_latest_by or "")],
        rows=chunk.by_dump(_clashing(layout, chunk)),
    )
    winners = sql(
        "select :cells, flag as dump_mask from :ranked as r where place = 1", cells=layout.cells(), ranked=ranked
    )
    others = sql(
        """select :cells, p.dump_mask from :pile as p
           left join (select * from :per_key as a where clash = 1) as k on :same_key where k.clash is null""",
        cells=layout.cells("p"),
        pile=chunk.table,
        per_key=_per_key(layout, chunk),
        same_key=layout.same_key("p", "k"),
    )
    return union_all([others, distinct_rows(winners, len(layout.schema))])


def _repeated_keys(engine: Engine, layout: Layout, chunk: Chunk) -> dict[datetime, str]:
    repeated = sql(
        """select flag, :key, count(*) over (partition by flag) as total,
                  row_number() over (partition by flag order by :key) as place
           from (select flag, :key from :rows as d group by flag, :key having count(*) > 1) as k""",
        key=layout.key_cells(),
        rows=chunk.by_dump(_clashing(layout, chunk)),
    )
    shown = [convert(internal(f"c{index}"), layout.schema[index].type, TEXT) for index in layout.key]
    query = sql(
        "select flag, total, place, :shown from :r as r where place <= :n", shown=shown, r=repeated, n=_EXAMPLES
    )
    examples: dict[tuple[int, int], list[str]] = defaultdict(list)
    for flag, total, _, *parts in sorted(engine.fetch(query), key=lambda row: row[:3]):
        examples[flag, total].append(" / ".join("NULL" if part is None else part for part in parts))
    return {
        chunk.moment_of(flag): (
            f"{counted(total, 'value')} of {', '.join(layout.spec.key)} {'has' if total == 1 else 'have'} "
            f"more than one row ({', '.join(keys)}{', ...' if total > _EXAMPLES else ''})."
        )
        for (flag, total), keys in examples.items()
    }
