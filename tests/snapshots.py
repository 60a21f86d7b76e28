"""Series for the tests about dbt, and tables as it would leave them."""

import random
from datetime import timedelta

from tests.series import day

MEMBER = {"id": "integer", "region": "text", "plan": "text", "note": "text", "changed": "timestamp"}


def dumps_of(columns, rows_by_moment):
    return {at: [dict(zip(columns, row, strict=True)) for row in rows] for at, rows in rows_by_moment.items()}


def make_shards(lake, columns, rows_by_moment):
    lake.make(columns, **{f"m_{at:%Y%m%d}": rows for at, rows in rows_by_moment.items()})
    return dumps_of(columns, rows_by_moment)


def write_as_dbt(lake, table, columns, versions, *, deletion_rows=False):
    """`versions` are the model's."""
    times = dict.fromkeys(("dbt_updated_at", "dbt_valid_from", "dbt_valid_to"), "timestamp")
    metas = {"dbt_scd_id": "text", **times, **({"dbt_is_deleted": "text"} if deletion_rows else {})}
    rows = [
        (*map(row.get, columns), id_, since, since, until, str(deleted))[: len(columns) + len(metas)]
        for id_, since, until, deleted, row in versions
    ]
    lake.make(columns | metas, **{table: rows})


def without_ids(versions):
    return sorted((version[1:] for version in versions), key=lambda v: repr((*v[:3], sorted(v[3].items()))))


def clean_series(seed, days, keys=12):
    """Rows of MEMBER for each day. Keys come, go and return, and `changed` moves on with every change or return."""
    chance, rows, series = random.Random(seed), {}, {}
    for number in range(1, days + 1):
        for key in range(keys):
            roll = chance.random()
            if roll < 0.2 and key:
                rows.pop(key, None)
            elif roll < 0.55 or key not in rows:
                changed = day(number) - timedelta(seconds=chance.randrange(1, 80_000))
                values = chance.choice(["free", "paid", None]), chance.choice(["a", "b"])
                rows[key] = (key // 2, "ew"[key % 2], *values, changed)
        series[day(number)] = list(rows.values())
    return series
