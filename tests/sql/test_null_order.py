"""A list in ORDER BY sorts NULLs as a single column does, on every engine."""

import duckdb

import dayfold


def test_verify_accepts_a_zero_length_version_before_an_open_one(tmp_path):
    (tmp_path / "m_2024-01-01.csv").write_text("id,v\n1,a\n")
    db = str(tmp_path / "lake.duckdb")
    dayfold.fold(str(tmp_path / "m_*.csv"), key="id", into="h", db=db)
    with duckdb.connect(db) as connection:
        connection.execute(
            "insert into h select * replace ('z' as v, 'other' as dbt_scd_id, dbt_valid_from as dbt_valid_to) from h"
        )
    assert "overlapping" not in " ".join(map(str, dayfold.verify("h", db=db).problems))
    with duckdb.connect(db) as connection:
        connection.execute("update h set dbt_valid_to = dbt_valid_to + interval 1 hour")
    assert "overlapping" in " ".join(map(str, dayfold.verify("h", db=db).problems))
