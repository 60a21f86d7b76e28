"""Clean series replayed through real dbt and through dayfold give the same rows and ids."""

from itertools import product

import pytest

import dayfold
from tests.dbt_project import Project
from tests.lake import Lake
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


@pytest.mark.parametrize(
    ("engine", "every", "days"),
    [("duckdb", 1, 5), pytest.param("postgres", 5, 4, marks=pytest.mark.xdist_group("postgres"))],
)
def test_the_tables_are_equal(start, tmp_path, engine, every, days):
    with Lake(start(engine) if engine == "postgres" else str(tmp_path / "shop.duckdb")) as lake:
        project, chosen = Project(tmp_path, lake), list(configs())[::every]
        for number, config in enumerate(chosen):
            project.add(f"dbt_{number}", **config)
        series = {at: [(*row, f"{row[1]}{row[0]}") for row in rows] for at, rows in clean_series(engine, days).items()}
        for moment, rows in series.items():
            lake.make(COLUMNS, live=rows)
            project.snapshot(now=moment)
        make_shards(lake, COLUMNS, series)

        for number, config in enumerate(chosen):
            names = {"unique_key": "key", "dbt_valid_to_current": "valid_to_current"}
            names["snapshot_meta_column_names"] = "meta_names"
            options = {names.get(option, option): value for option, value in config.items()}
            for to in (list(series)[2], None):
                dayfold.fold(f"table:{lake['m_*']}", db=lake.db, into=lake[f"ours_{number}"], to=to, **options)
            ours, theirs = lake.rows(f"ours_{number}"), lake.rows(f"dbt_{number}")
            assert ours == theirs and ours.total() > 12, config
