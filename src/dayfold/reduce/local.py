"""Two further ways to find distinct rows in the local DuckDB: in slices to save memory, and by lines to save time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil

from dayfold.engines import LocalEngine
from dayfold.sql import verbatim

# An aggregate that is short of memory spills repeated rows too, and fails at about 15 times DuckDB's memory limit.
_MOST_MEMORIES = 7


def slices_for(local: LocalEngine, weight: float) -> int:
    """How many scans it takes to aggregate rows that would fill so many bytes of memory."""
    return max(ceil(weight / (_MOST_MEMORIES * local.memory_limit)), 1)


@contextmanager
def in_slices(local: LocalEngine, rows: str, columns: Sequence[str], count: int) -> Iterator[str]:
    """A query for the distinct rows. Equal rows have equal hashes, so each slice is aggregated on its own."""
    names = ", ".join(columns)

    def distinct(condition: str) -> str:
        return f"""with dump_rows as ({rows})
            select {names}, bit_or(dump_mask) as dump_mask from dump_rows where {condition} group by {names}"""

    if count == 1:
        yield distinct("true")
        return
    slices = [
        local.scratch(verbatim(distinct(f"hash({names}) % {count} = {n}")), "slice", "Reduce a slice of the files.")
        for n in range(count)
    ]
    yield " union all ".join(f"from {local.dialect.table(table)}" for table in slices)
    for table in slices:
        local.drop(table)


def by_lines(lines: str, separator: str, dump_mask: str, width: int) -> str:
    """A query that finds the distinct lines of CSV files and splits only those, which takes under half the time.

    `lines` has each line as c0. The query fails on a line that is not exactly one row.
    """
    literal, code = "'" + separator.replace("'", "''") + "'", f"\\x{{{ord(separator):x}}}"
    cell = f'(?:"(?:[^"]|"")*"|(?: *[^" {code}][^{code}]*| *)){code}'
    ended = f"line || {literal}"
    bare = """if(prefix(cell, '"'), replace(cell[2:-3], '""', '"'), cell[:-2])"""
    cells = ", ".join(f"nullif(cells[{index + 1}], '') as c{index}" for index in range(width))
    return f"""
        with lines as (select c0 as line, bit_or({dump_mask}) as dump_mask from {lines} group by c0),
        split as (
            select dump_mask, case when not contains(line, '"') then string_split(line, {literal})
                when regexp_full_match({ended}, '(?:{cell})+')
                then list_transform(regexp_extract_all({ended}, '{cell}'), lambda cell: {bare}) end as cells
            from lines where line is not null
        )
        select {cells}, if(len(cells) = {width}, dump_mask, error('a line is not one row')) as dump_mask from split"""
