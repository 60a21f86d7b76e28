"""The cases that get_external_table passes both as a Python function and as a dbt macro."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, datetime

# Days 1, 2 and 4 of January 2024 are there. Each row's id begins with its day.
ROWS = {
    10: datetime(2024, 1, 1),
    11: datetime(2024, 1, 1, 23, 59, 59, 999999),
    20: datetime(2024, 1, 2),
    21: datetime(2024, 1, 2, 14, 59, 59, 999999),
    22: datetime(2024, 1, 2, 15),
    40: datetime(2024, 1, 4, 12),
}


def make_tables(lake):
    lake.make({"id": "integer", "plan": "text"}, ev_20240101=[(10, "a"), (11, "b")], ev_intraday_20240103=[(30, "x")])
    lake.make(
        {"extra": "integer", "PLAN": "text", "id": "integer"}, ev_20240102=[(7, "c", 20), (8, "d", 21), (9, "e", 22)]
    )
    lake.make({"id": "integer", "plan": "integer"}, ev_20240104=[(40, 5)])
    lake.make(
        {"id": "integer"}, late_20240101=[(10,), (11,)], late_20240102=[], late_20240104=[(40,)], late_20240105=[]
    )
    columns = {"id": "integer", "dt": "date", "ts": "timestamp", "tz": "timestamptz", "txt": "text", "num": "integer"}
    rows = [(id_, at.date(), at, at, f"{at:%Y%m%d}", int(f"{at:%Y%m%d}")) for id_, at in ROWS.items()]
    lake.make(columns, parts=rows, bare=[])


@dataclass(frozen=True)
class Case:
    table: str
    day: int
    options: dict
    days: tuple = ()  # those read
    refusal: str = ""  # part of the message
    exit_status: int = 75
    columns: tuple = ("id",)
    given_rows: list = field(default_factory=list)

    @property
    def arguments(self):
        return {**self.options, "day": f"202401{self.day:02}"}

    @property
    def dates(self):
        return [date(2024, 1, day) for day in self.days]

    @property
    def rows(self):
        return Counter(self.given_rows or [(id_,) for id_ in ROWS if id_ // 10 in self.days])


def _operations(table, empty, **layout):
    def case(day, operation, *days, on=table, refusal="", exit_status=75, **options):
        return Case(on, day, {"operation": operation, **layout, **options}, days, refusal, exit_status)

    return [
        case(2, "partition_run_id", 2),
        case(3, "partition_run_id", refusal="lacks 2024-01-03."),
        case(2, "partition_list", 1, 2, days_back=2),
        case(6, "partition_list", days_back=5, refusal="lacks 2024-01-03, 2024-01-05 to 2024-01-06."),
        case(9, "partition_list", 1, 4, partitions=[20240104, "2024-01-01", "20240104"]),
        case(9, "partition_list", partitions=[20240102, 20240103], refusal="lacks 2024-01-03."),
        case(1, "most_recent", 4),
        case(6, "most_recent", 4, max_age_days=2),
        case(7, "most_recent", max_age_days=2, refusal="2024-01-04 is 3 days older than 2024-01-07."),
        case(1, "most_recent", on=empty, refusal="has no days yet."),
        case(3, "as_of", 2),
        case(4, "as_of", 4, max_age_days=0),
        case(3, "as_of", max_age_days=0, refusal="2024-01-02 is 1 day older than 2024-01-03."),
        case(1, "as_of", on=empty, refusal="has no day up to 2024-01-01 yet."),
        case(1, "all_partitions", 1, 2, 4),
        case(1, "all_partitions", on=empty, refusal="has no days at all.", exit_status=1),
    ]


def _by(column, day, *days, rows=(), refusal="", **options):
    return Case("parts", day, {"partition_column": column, **options}, days, refusal, given_rows=[(r,) for r in rows])


CASES = [
    *_operations("ev", "unsharded", layout="sharded"),
    *_operations("parts", "bare", layout="partitioned", partition_column="dt"),
    *(_by(column, 2, 2) for column in ("ts", "tz", "txt", "NUM")),
    *(_by(column, 3, refusal="lacks 2024-01-03.") for column in ("ts", "tz", "txt")),
    _by("ts", 3, 2, operation="as_of", timezone="Asia/Tokyo"),
    _by("tz", 2, 1, 2, operation="partition_list", days_back=2),
    # In Tokyo a day begins at 15:00 UTC of the day before, and in Kolkata at 18:30.
    _by("tz", 2, 2, rows=[11, 20, 21], timezone="Asia/Tokyo"),
    _by("tz", 3, 3, rows=[22], timezone="Asia/Tokyo", operation="as_of"),
    _by("tz", 3, refusal="lacks 2024-01-03.", timezone="Asia/Kolkata"),
    Case(
        "ev_*",
        4,
        {"operation": "all_partitions"},
        (1, 2, 4),
        columns=("id", "plan", "extra"),
        given_rows=[(10, "a", None), (11, "b", None), (20, "c", 7), (21, "d", 8), (22, "e", 9), (40, "5", None)],
    ),
    Case("late", 2, {}, refusal="has an empty shard for 2024-01-02."),
    Case("late", 2, {"operation": "partition_list", "days_back": 2}, refusal="has an empty shard for 2024-01-02."),
    Case("late", 4, {"operation": "as_of"}, (4,)),
    Case("late", 4, {"operation": "most_recent"}, refusal="has an empty shard for 2024-01-05."),
    Case("late", 4, {"operation": "all_partitions"}, refusal="has an empty shard for 2024-01-05."),
    Case("late", 5, {"operation": "partition_list", "days_back": 2, "allow_empty": True}, (4, 5)),
    Case("late", 5, {"allow_empty": "no"}, refusal="allow_empty is true or false", exit_status=2),
    Case("absent", 2, {"partition_column": "dt"}, refusal="lacks 2024-01-02."),
    Case("parts", 2, {"partition_column": "dy"}, refusal="has no column dy.", exit_status=1),
    Case("ev", 2, {"operation": "latest"}, refusal="operation is one of partition_run_id,", exit_status=2),
    Case("ev", 2, {"operation": "partition_list"}, refusal="either partitions=[...] or days_back=N", exit_status=2),
    Case("ev", 2, {"days_back": 2}, refusal="are for partition_list", exit_status=2),
    Case("ev", 2, {"operation": "partition_list", "days_back": 0}, refusal="whole number from 1", exit_status=2),
    Case("ev", 2, {"operation": "partition_list", "partitions": ["20240230"]}, refusal="is not a day", exit_status=2),
]
