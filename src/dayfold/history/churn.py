"""How much a history changes, by day and by column. It is counted from the table when asked, never by a fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from dayfold.engines import Engine
from dayfold.history.layout import Layout
from dayfold.history.stored import History
from dayfold.sql import Sql, own, phrase, sql


@dataclass(frozen=True)
class DayChurn:
    """A key that changes in several dumps of a day counts each time."""

    day: date
    added: int = 0
    changed: int = 0
    removed: int = 0


@dataclass(frozen=True)
class Churn:
    key: Sequence[str]
    days: Sequence[DayChurn]  # each day with a dump or a change, oldest first
    columns: Mapping[str, int]  # each tracked column with its number of changes, most first
    dumps: int
    rows_in_dumps: int
    bytes_in_dumps: int  # 0 where the source does not tell
    versions: int  # without the rows that only mark a deletion
    open_versions: int
    is_current: bool = True  # False for an earlier count, given while a run has the database

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "days": [{**vars(each), "day": str(each.day)} for each in self.days]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Churn":
        days = [DayChurn(**{**each, "day": date.fromisoformat(each["day"])}) for each in stored["days"]]
        return cls(**{**stored, "key": tuple(stored["key"]), "days": days})


def churn(engine: Engine, history: History) -> Churn:
    layout, dumps = history.layout, history.record.standing
    rows = layout.live_rows(history.table)
    tracked = [index for index in layout.compared if index in layout.data]
    started, ended = _by_day(engine, rows, "valid_from"), _by_day(engine, rows, "valid_to")
    successions = engine.fetch(_successions(layout, rows, tracked))
    changed = {day: count for day, count, *_ in successions}

    def on(day: date) -> DayChurn:
        both = changed.get(day, 0)
        return DayChurn(day, started.get(day, 0) - both, both, ended.get(day, 0) - both)

    columns = {layout.schema[index].name: sum(row[n] for row in successions) for n, index in enumerate(tracked, 2)}
    return Churn(
        key=tuple(layout.spec.key),
        days=[on(day) for day in sorted({*started, *ended, *(moment.date() for moment in dumps)})],
        columns=dict(sorted(columns.items(), key=lambda pair: -pair[1])),
        dumps=len(dumps),
        rows_in_dumps=sum(entry.rows for entry in dumps.values()),
        bytes_in_dumps=sum(entry.size for entry in dumps.values()),
        versions=sum(started.values()),
        open_versions=sum(started.values()) - sum(ended.values()),
    )


def _by_day(engine: Engine, rows: Sql, edge: str) -> dict[date, int]:
    query = "select cast(:edge as date), count(*) from :rows as v where :edge is not null group by 1"
    return dict(engine.fetch(sql(query, edge=own(edge), rows=rows)))


def _successions(layout: Layout, rows: Sql, tracked: Sequence[int]) -> Sql:
    """By day: the versions that start where another of their key ends, and how many of them differ in each column."""
    differs = "count(case when not :same then 1 end)"
    return sql(
        """select cast(later.valid_from as date), count(*), :differing
           from :rows as later join :closed as earlier on :same_key and earlier.valid_to = later.valid_from
           group by 1""",
        differing=[sql(differs, same=phrase("same", own(f"c{n}", "later"), own(f"c{n}", "earlier"))) for n in tracked],
        rows=rows,
        closed=sql("select * from :rows as v where valid_to is not null", rows=rows),
        same_key=layout.same_key("later", "earlier"),
    )
