"""From pieces to versions dated by the source's own `updated_at`.

A source's clock can stand still, go back or be NULL. A version then starts at its dump, and always after the version
before it. Pieces have `fresh`: 0 for stored versions, which stand as they are, and 1 for what is added after them.
Times are reckoned in microseconds.
"""

from datetime import datetime

from dayfold.history.spec import Strategy
from dayfold.history.table import Layout
from dayfold.history.versions import same_as_before
from dayfold.model.types import DATE, TIMESTAMP, Kind, Type
from dayfold.sql import Fill, Sql, convert, func, internal, literal, sql, union_all

_ORDER = [internal("fresh"), internal("since")]
_DAY = 86_400_000_000


def timed_versions(layout: Layout, fresh: Sql, stored: tuple[Sql, datetime] | None) -> Sql:
    """`stored` is the versions so far, in the same layout, and the moment of the first fresh dump."""
    parts = [_in_micros(layout, fresh, None)]
    if stored:
        parts.append(_in_micros(layout, *stored))
    return _ended(layout, _started(layout, _openers(layout, union_all(parts))))


def _query(layout: Layout, template: str, **fills: Fill) -> Sql:
    return sql(template, cells=layout.cells(), key=layout.key_cells(), by=_ORDER, **fills)


def _tick(layout: Layout) -> int:
    return _DAY if layout.time_type.kind is Kind.DATE else 1


def _micros(value: Sql, type_: Type = TIMESTAMP) -> Sql:
    return func("to_micros", convert(value, type_, TIMESTAMP))


def _in_micros(layout: Layout, pieces: Sql, open_until: datetime | None) -> Sql:
    index = layout.index(layout.spec.updated_at or "")
    return _query(
        layout,
        """select :cells, :fresh as fresh, :since as since, :until as till, :updated as updated,
                  case when valid_to is null then 0 else :is_stored end as was_closed
           from :pieces as p""",
        fresh=int(not open_until),
        is_stored=int(bool(open_until)),
        since=_micros(internal("valid_from")),
        until=_micros(sql("coalesce(valid_to, :end)", end=open_until) if open_until else internal("valid_to")),
        updated=_micros(internal(f"c{index}"), layout.schema[index].type),
        pieces=pieces,
    )


def _openers(layout: Layout, pieces: Sql) -> Sql:
    """The pieces that start a version. `resumes` marks a key's first, and its returns after a deletion."""
    after_gap = sql("previous_end <> since or (fresh = 1 and after_closed = 1)")
    marked = _query(
        layout,
        """select m.*, case when previous_end is null or :after_gap then 1 else 0 end as resumes
           from (select p.*, :unchanged as unchanged,
                        lag(till) over (partition by :key order by :by) as previous_end,
                        lag(was_closed) over (partition by :key order by :by) as after_closed,
                        lag(updated) over (partition by :key order by :by) as previous_updated,
                        last_value(till) over (partition by :key order by :by
                                               rows between unbounded preceding and unbounded following) as final_end
                 from :pieces as p) as m""",
        after_gap=after_gap if layout.records_deletes else literal(False),
        unchanged=same_as_before(layout, _ORDER),
        pieces=pieces,
    )
    if layout.spec.strategy is Strategy.CHECK:
        return sql("select * from :marked as o where fresh = 0 or resumes = 1 or not unchanged", marked=marked)
    # Within a stint `updated_at` is always NULL, and the values decide, or never, and only a new highest counts.
    return _query(
        layout,
        """select * from (
             select s.*, max(updated) over (partition by :key, stint order by :by
                                            rows between unbounded preceding and 1 preceding) as highest,
                    row_number() over (partition by :key, stint order by :by) as place
             from (select k.*,
                          sum(case when fresh = 0 or resumes = 1 or (updated is null) <> (previous_updated is null)
                                   then 1 else 0 end)
                            over (partition by :key order by :by rows between unbounded preceding and current row)
                            as stint
                   from :marked as k) as s) as o
           where fresh = 0 or place = 1 or updated > highest or (updated is null and not unchanged)""",
        marked=marked,
    )


def _started(layout: Layout, openers: Sql) -> Sql:
    """Each start is the later of the wanted one and a step after the one before: a running maximum, less the steps."""
    tick = _tick(layout)
    return_step = 2 * tick if layout.has_deletion_rows else tick
    wanted = _query(
        layout,
        """select :cells, fresh, since, previous_end, final_end, resumes,
                  case when fresh = 1
                        and updated > coalesce(max(updated) over (partition by :key order by :by
                                               rows between unbounded preceding and 1 preceding), updated - 1)
                        and (resumes = 0 or previous_end is null or updated >= previous_end + :margin)
                       then updated else since end as wanted,
                  cast(sum(case when fresh = 0 then 0 when resumes = 1 then :return_step else :tick end)
                       over (partition by :key order by :by rows between unbounded preceding and current row)
                       as bigint) as steps
           from :openers as o""",
        margin=return_step - tick,
        return_step=return_step,
        tick=tick,
        openers=openers,
    )
    return _query(
        layout,
        """select w.*, steps + max(wanted - steps) over (partition by :key order by :by
                                                         rows between unbounded preceding and current row) as start_at
           from :wanted as w""",
        wanted=wanted,
    )


def _ended(layout: Layout, started: Sql) -> Sql:
    ends = _query(
        layout,
        """select :cells, start_at,
                  lead(start_at) over (partition by :key order by :by) as next_start,
                  lead(resumes) over (partition by :key order by :by) as next_resumes,
                  coalesce(lead(previous_end) over (partition by :key order by :by), final_end) as gone_at
           from :started as s""",
        started=started,
    )
    end = sql(
        """case when next_resumes = 0 then next_start
                when gone_at is not null then greatest(gone_at, start_at + :tick) end""",
        tick=_tick(layout),
    )

    def moment(micros: Sql) -> Sql:
        time = func("from_micros", micros)
        return convert(convert(time, TIMESTAMP, DATE), DATE, TIMESTAMP) if _tick(layout) == _DAY else time

    return _query(
        layout,
        "select :cells, :since as valid_from, :until as valid_to from :ends as e",
        since=moment(internal("start_at")),
        until=moment(end if layout.records_deletes else internal("next_start")),
        ends=ends,
    )
