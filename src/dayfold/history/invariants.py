"""What is true of every sound type-2 table, whoever wrote it."""

from dataclasses import dataclass

from dayfold.engines import Engine
from dayfold.history.table import Layout
from dayfold.history.versions import same_as_before
from dayfold.model.names import TableName
from dayfold.model.types import TEXT
from dayfold.sql import Sql, all_of, as_, convert, internal, sql

_EXAMPLES = 5


@dataclass(frozen=True)
class Problem:
    check: str
    count: int
    examples: tuple[str, ...] = ()  # keys

    def __str__(self) -> str:
        more = ", ..." if self.count > len(self.examples) >= _EXAMPLES else ""
        return f"{self.check}: {self.count:,}" + (f" ({', '.join(self.examples)}{more})" if self.examples else "")


def broken_invariants(engine: Engine, layout: Layout, table: TableName, *, is_ours: bool) -> list[Problem]:
    """One pass counts the rows that break each rule; only a broken rule costs another, for examples."""
    rules = {
        "rows without a key": all_of(sql(":part is null", part=part) for part in layout.key_cells()),
        "rows without an id or a start": sql("scd_id is null or valid_from is null"),
        "rows with a repeated id": sql("scd_id is not null and sharing_id > 1"),
        "inverted versions": sql("valid_to < valid_from"),
        "double open rows": sql("valid_to is null and open_before > 0"),
        "overlapping versions": sql("valid_from < latest_end or (valid_to is not null and open_before > 0)"),
    }
    if is_ours and not layout.spec.updated_at:
        rules["versions that repeat the one before"] = sql(
            "latest_end = valid_from and unchanged and is_deleted = was_deleted"
        )
    order = [
        internal("valid_from"),
        sql("coalesce(valid_to, valid_from)"),
        sql("case when valid_to is null then 1 end"),
    ]
    rows = sql(
        """select :key, scd_id, valid_from, valid_to, is_deleted, :unchanged as unchanged,
                  count(*) over (partition by scd_id) as sharing_id,
                  lag(is_deleted) over (partition by :key order by :by) as was_deleted,
                  max(valid_to) over (partition by :key order by :by
                                      rows between unbounded preceding and 1 preceding) as latest_end,
                  sum(case when valid_to is null then 1 else 0 end) over (partition by :key order by :by
                                      rows between unbounded preceding and 1 preceding) as open_before
           from :rows as s""",
        key=layout.key_cells(),
        by=order,
        unchanged=same_as_before(layout, order),
        rows=layout.stored_rows(table),
    )
    counts = [sql("count(case when :broken then 1 end)", broken=broken) for broken in rules.values()]
    [found] = engine.fetch(sql("select :counts from :rows as r", counts=counts, rows=rows))
    return [
        Problem(check, count, example_keys(engine, layout, sql("select * from :r as r where :b", r=rows, b=broken)))
        for (check, broken), count in zip(rules.items(), found, strict=True)
        if count
    ]


def example_keys(engine: Engine, layout: Layout, rows: Sql | TableName) -> tuple[str, ...]:
    shown = [as_(convert(internal(f"c{n}"), layout.schema[n].type, TEXT), internal(f"k{n}")) for n in layout.key]
    query = sql(
        "select :shown from (select distinct :key from :rows as r order by :key limit :most) as k",
        shown=shown,
        key=layout.key_cells(),
        rows=rows,
        most=_EXAMPLES,
    )
    return tuple(sorted(" / ".join("NULL" if part is None else part for part in key) for key in engine.fetch(query)))
