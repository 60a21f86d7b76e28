"""The timestamp strategy: from intervals to versions that are dated by the source's own `updated_at`.

A source's clock can stand still, go back or be NULL. A version then starts at its dump, and always after the version
before it. Intervals have `fresh`, which is 0 for the stored versions, which stay as they are, and 1 for what is added
after them. Times are counted in microseconds.
"""

from datetime import datetime

from dayfold.history.spec import Strategy
from dayfold.history.table import Layout
from dayfold.history.versions import same_as_before
from dayfold.model.types import DATE, TIMESTAMP, Kind, Type
from dayfold.sql import Fill, Sql, convert, cte, func, internal, literal, sql, union_all

_ORDER = [internal("fresh"), internal("since")]
_DAY = 86_400_000_000


def versions_by_timestamp(layout: Layout, fresh: Sql, stored: tuple[Sql, datetime] | None) -> Sql:
    """`stored` has the versions so far, in the same layout, and the moment of the first fresh dump."""
    parts = [_in_micros(layout, fresh, None), *([_in_micros(layout, *stored)] if stored else [])]
    firsts = cte("first_intervals", _first_intervals(layout, cte("in_micros", union_all(parts))))
    return _with_ends(layout, cte("starts", _with_starts(layout, firsts)))


def _query(layout: Layout, template: str, **fills: Fill) -> Sql:
    return sql(template, cells=layout.cells(), key=layout.key_cells(), by=_ORDER, **fills)


def _step(layout: Layout) -> int:
    return _DAY if layout.time_type.kind is Kind.DATE else 1


def _micros(value: Sql, type_: Type = TIMESTAMP) -> Sql:
    return func("to_micros", convert(value, type_, TIMESTAMP))


def _in_micros(layout: Layout, intervals: Sql, open_until: datetime | None) -> Sql:
    index = layout.index(layout.spec.updated_at or "")
    return _query(
        layout,
        """select :cells, :fresh as fresh, :since as since, :until as till, :updated as updated,
                  case when valid_to is null then 0 else :is_stored end as was_closed
           from :intervals""",
        fresh=int(not open_until),
        is_stored=int(bool(open_until)),
        since=_micros(internal("valid_from")),
        until=_micros(sql("coalesce(valid_to, :end)", end=open_until) if open_until else internal("valid_to")),
        updated=_micros(internal(f"c{index}"), layout.schema[index].type),
        intervals=intervals,
    )


def _first_intervals(layout: Layout, intervals: Sql) -> Sql:
    """The intervals that start a version. `resumes` marks a key's first one, and its returns after a deletion."""
    compared = _query(
        layout,
        """select i.*, :unchanged as unchanged,
                  lag(till) over (partition by :key order by :by) as previous_end,
                  lag(was_closed) over (partition by :key order by :by) as after_closed,
                  lag(updated) over (partition by :key order by :by) as previous_updated,
                  last_value(till) over (partition by :key order by :by
                                         rows between unbounded preceding and unbounded following) as final_end
           from :intervals as i""",
        unchanged=same_as_before(layout, _ORDER),
        intervals=intervals,
    )
    after_gap = sql("previous_end <> since or (fresh = 1 and after_closed = 1)")
    marked = sql(
        "select c.*, case when previous_end is null or :after_gap then 1 else 0 end as resumes from :compared as c",
        after_gap=after_gap if layout.records_deletes else literal(False),
        compared=cte("compared", compared),
    )
    marked = cte("marked", marked)
    if layout.spec.strategy is Strategy.CHECK:
        return sql("select * from :marked where fresh = 0 or resumes = 1 or not unchanged", marked=marked)
    # Within a period `updated_at` is always NULL, and the values decide; or it never is, and a new highest counts.
    periods = _query(
        layout,
        """select m.*, sum(case when fresh = 0 or resumes = 1 or (updated is null) <> (previous_updated is null)
                                then 1 else 0 end)
                         over (partition by :key order by :by rows between unbounded preceding and current row)
                         as period_number
           from :marked as m""",
        marked=marked,
    )
    ranked = _query(
        layout,
        """select p.*, row_number() over (partition by :key, period_number order by :by) as place,
                  max(updated) over (partition by :key, period_number order by :by
                                     rows between unbounded preceding and 1 preceding) as highest
           from :periods as p""",
        periods=cte("periods", periods),
    )
    query = """select * from :ranked
               where fresh = 0 or place = 1 or updated > highest or (updated is null and not unchanged)"""
    return sql(query, ranked=cte("ranked", ranked))


def _with_starts(layout: Layout, firsts: Sql) -> Sql:
    """Each start is the later of the wanted one and a step after the one before: a running maximum, less the steps."""
    step = _step(layout)
    return_step = 2 * step if layout.has_deletion_rows else step
    wanted = _query(
        layout,
        """select :cells, fresh, since, previous_end, final_end, resumes,
                  case when fresh = 1
                        and updated > coalesce(max(updated) over (partition by :key order by :by
                                               rows between unbounded preceding and 1 preceding), updated - 1)
                        and (resumes = 0 or previous_end is null or updated >= previous_end + :margin)
                       then updated else since end as wanted,
                  cast(sum(case when fresh = 0 then 0 when resumes = 1 then :return_step else :step end)
                       over (partition by :key order by :by rows between unbounded preceding and current row)
                       as bigint) as steps
           from :firsts""",
        margin=return_step - step,
        return_step=return_step,
        step=step,
        firsts=firsts,
    )
    return _query(
        layout,
        """select w.*, steps + max(wanted - steps) over (partition by :key order by :by
                                                         rows between unbounded preceding and current row) as start_at
           from :wanted as w""",
        wanted=cte("wanted_starts", wanted),
    )


def _with_ends(layout: Layout, starts: Sql) -> Sql:
    ends = _query(
        layout,
        """select :cells, start_at,
                  lead(start_at) over (partition by :key order by :by) as next_start,
                  lead(resumes) over (partition by :key order by :by) as next_resumes,
                  coalesce(lead(previous_end) over (partition by :key order by :by), final_end) as gone_at
           from :starts""",
        starts=starts,
    )
    end = sql(
        """case when next_resumes = 0 then next_start
                when gone_at is not null then greatest(gone_at, start_at + :step) end""",
        step=_step(layout),
    )

    def moment(micros: Sql) -> Sql:
        time = func("from_micros", micros)
        return convert(convert(time, TIMESTAMP, DATE), DATE, TIMESTAMP) if _step(layout) == _DAY else time

    return _query(
        layout,
        "select :cells, :since as valid_from, :until as valid_to from :ends",
        since=moment(internal("start_at")),
        until=moment(end if layout.records_deletes else internal("next_start")),
        ends=cte("ends", ends),
    )
