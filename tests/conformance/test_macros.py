"""The macros for histories, as steps on every engine."""

import pytest

from tests.shop import Shop, day
from tests.steps.macro_cases import Histories, zoned_case


def check(lake, folder, cases):
    shop = Shop(folder, lake.db, lake.schema)
    for name, (query, _) in cases.items():
        shop.step(name, query, "table")
    shop.ran()
    for name, (_, rows) in cases.items():
        assert rows and lake.rows(name) == rows, name


def test_each_macro_runs(lake, tmp_path):
    histories = Histories(seed=0, length=6)
    histories.fold(lake)
    cases = histories.cases(lake)
    read = f"select * from {{{{ get_external_table({lake['members']!r}, 'partition_list', partitions='{day(4)}') }}}}"
    cases["copy"] = (read, {(*row, day(4)): 1 for row in histories.rows(4)})
    check(lake, tmp_path, {name: cases[name] for name in ("on_a_day", "priced", "joined_full", "moves", "copy")})


@pytest.mark.engines("duckdb", "postgres", "spark", "bigquery", "account")
def test_an_instant_is_read_in_the_zone_of_the_history(lake, tmp_path):
    """Snowflake's emulator is left out, since its TYPEOF calls every variant JSON."""
    check(lake, tmp_path, {"zoned": zoned_case(lake)})


@pytest.mark.engines("duckdb", "postgres")
@pytest.mark.parametrize("seed", range(1, 4))
def test_the_macros_agree_with_a_join_of_each_day(lake, tmp_path, seed):
    histories = Histories(seed)
    histories.fold(lake)
    check(lake, tmp_path, histories.cases(lake))
