"""Saying when dbt first wrote a snapshot that is dated by `updated_at`."""

from datetime import datetime

import duckdb
import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main

# dbt first ran on 10 January. Its next run found a change that was dated back to the 2nd.
SNAPSHOT = """
create table h as select id::bigint as id, plan, since::timestamp as changed, md5(plan) as dbt_scd_id,
    changed as dbt_updated_at, changed as dbt_valid_from, until::timestamp as dbt_valid_to
from (values (1, 'a', '2023-12-01', '2024-01-02'), (1, 'b', '2024-01-02', null), (2, 'z', '2024-01-08', null))
    as t (id, plan, since, until)"""
DUMPS = {1: "x,2023-12-20", 5: "y,2024-01-04", 12: "z,2024-01-08"}


@pytest.fixture(autouse=True)
def snapshot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with duckdb.connect("dayfold.duckdb") as db:
        db.execute(SNAPSHOT)
    for number, second in DUMPS.items():
        text = f"id,plan,changed\n1,a,2023-12-01 00:00:00\n2,{second} 00:00:00\n"
        (tmp_path / f"m_202401{number:02}.csv").write_text(text)


def plans(key):
    return dayfold.trace("h", key)["plan"].to_pylist()


def test_it_lets_in_the_dumps_that_a_backdated_row_would_keep_out():
    options = {"into": "h", "updated_at": "changed", "hard_deletes": "ignore", "dbt_keeps": True}
    guessed = dayfold.fold("m_*.csv", "id", **options)
    assert (guessed.dbt_since, [moment.day for moment in guessed.left_to_dbt]) == (datetime(2024, 1, 2), [5, 12])
    assert plans(2) == ["x", "z"]

    told = CliRunner().invoke(main, ["fold", "m_*.csv", "--into", "h", "--dbt-since", "2024-01-10"])
    assert told.exit_code == 0, told.output
    assert (plans(1), plans(2)) == (["a", "b"], ["x", "y", "z"])
    later = dayfold.fold("m_*.csv", into="h")
    assert (later.dbt_since, later.left_to_dbt) == (datetime(2024, 1, 10), [datetime(2024, 1, 12)])
    assert dayfold.verify("h").problems == []


def test_it_is_refused_where_the_table_shows_the_time():
    with pytest.raises(dayfold.UsageError, match="Leave out `dbt_since`"):
        dayfold.fold("m_*.csv", "id", into="h", dbt_since="2024-01-10")
