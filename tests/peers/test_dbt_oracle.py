"""Clean series replayed through real dbt and through dayfold give the same rows and ids."""

from collections import Counter
from itertools import product

import pytest

import dayfold
from tests.dbt_project import Project
from tests.lake import Lake, bag
from tests.series import day
from tests.snapshots import MEMBER, clean_series, make_shards

STRATEGIES = [
    {"strategy": "timestamp", "updated_at": "changed"},
    {"strategy": "check", "check_cols": "all"},
    {"strategy": "check", "check_cols": ["plan"]},
    {"strategy": "check", "check_cols": ["plan"], "updated_at": "changed"},
]
KEYS = ["code", ["id", "region"], "id || '-' || region"]
COLUMNS = {**MEMBER, "code": "text"}


def configs():
    """Each strategy with each delete mode and key form; every pair of the four options occurs."""
    for s, d, k in product(range(4), range(3), range(3)):
        if (s + d + k) % 3:
            config = {**STRATEGIES[s], "hard_deletes": ["ignore", "invalidate", "new_record"][d], "unique_key": KEYS[k]}
            if (s + d + k) % 3 == 1:
                config["dbt_valid_to_current"] = "cast('9999-12-31' as timestamp)"
            if k == d:
                config["snapshot_meta_column_names"] = {"dbt_valid_to": "ends", "dbt_scd_id": "version_id"}
            yield config


def coded(series):
    return {at: [(*row, f"{row[1]}{row[0]}") for row in rows] for at, rows in series.items()}


def fold(lake, table, config, **more):
    ours = {"unique_key": "key", "dbt_valid_to_current": "valid_to_current", "snapshot_meta_column_names": "meta_names"}
    options = {ours.get(option, option): value for option, value in config.items()}
    return dayfold.fold(f"table:{lake['m_*']}", db=lake.db, into=lake[table], **options, **more)


@pytest.mark.parametrize(
    ("engine", "every", "days"),
    [("duckdb", 1, 5), pytest.param("postgres", 5, 4, marks=pytest.mark.xdist_group("postgres"))],
)
def test_the_tables_are_equal(start, tmp_path, engine, every, days):
    with Lake(start(engine) if engine == "postgres" else str(tmp_path / "shop.duckdb")) as lake:
        project, chosen = Project(tmp_path, lake), list(configs())[::every]
        for number, config in enumerate(chosen):
            project.add(f"dbt_{number}", **config)
        series = coded(clean_series(engine, days))
        for moment, rows in series.items():
            lake.make(COLUMNS, live=rows)
            project.snapshot(now=moment)
        make_shards(lake, COLUMNS, series)

        for number, config in enumerate(chosen):
            for to in (day(3), None):
                fold(lake, f"ours_{number}", config, to=to)
            ours, theirs = lake.rows(f"ours_{number}"), lake.rows(f"dbt_{number}")
            assert ours == theirs and ours.total() > 12, config


def test_a_late_dump_goes_in_front_whoever_began_the_table(tmp_path):
    lake, chosen = Lake(str(tmp_path / "shop.duckdb")), list(configs())[::7]
    project, series = Project(tmp_path, lake), coded(clean_series("shared", 5))
    tables = {f"{by}_{number}": config for number, config in enumerate(chosen) for by in ("dbt", "dayfold")}
    for table, config in tables.items():
        project.add(table, **config)
    make_shards(lake, COLUMNS, {at: series[at] for at in (day(1), day(3))})
    for table in (table for table in tables if table.startswith("dayfold")):
        fold(lake, table, tables[table])
    for moment in (day(4), day(5)):
        lake.make(COLUMNS, live=series[moment])
        project.snapshot(now=moment)

    def plans(table, number):
        return bag(dayfold.asof(lake[table], day(number).isoformat(), db=lake.db), "code", "plan")

    make_shards(lake, COLUMNS, {day(2): series[day(2)]})
    for table, config in tables.items():
        assert day(2) in fold(lake, table, config, dbt_keeps=True).folded
        assert dayfold.verify(lake[table], db=lake.db).problems == [], config
        for number in range(1, 6):
            there = Counter((row[5], row[2]) for row in series[day(number)])
            # By `updated_at`, a key that left as dbt began lasts until its next row.
            is_exact = config["hard_deletes"] != "ignore" and "updated_at" not in config
            assert plans(table, number) == there if is_exact else plans(table, number) >= there, (table, config, number)
    spliced = {table: lake.rows(table) for table in tables}
    project.snapshot(now=day(6))
    assert {table: lake.rows(table) for table in tables} == spliced
