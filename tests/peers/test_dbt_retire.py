"""Two years of daily copies on PostgreSQL are folded, handed to real dbt, and retired."""

import pytest

import dayfold
from dayfold.sql import sql
from tests.dbt_project import Project
from tests.lake import Lake

COPIES = """
create table :table as
select cast('2022-01-01' as date) + d as snapshot_date, id, 'plan ' || floor((d + id * 7) / 90) as plan,
       case when id % 5 > 0 then id * 1.5 end as fee
from generate_series(0, 729) as d, generate_series(1, 100) as id where (cast(floor(d / 30) as integer) + id) % 11 > 0"""
DIFFERENCES = """
select count(*) from ((select * from :view except all select * from :copies)
                      union all (select * from :copies except all select * from :view)) as differences"""


@pytest.mark.xdist_group("postgres")
def test_the_copies_go_and_dbt_carries_on(tmp_path, start):
    with Lake(start("postgres")) as lake:
        project = Project(tmp_path, lake)
        project.add("member", strategy="check", check_cols="all", unique_key="id", hard_deletes="invalidate")
        lake.run(f"create schema {lake.schema}", "daily")
        for table in ("daily", "witness"):
            lake.run(COPIES, table)
        newest = f"select id, plan, fee from {lake['daily']} where snapshot_date = '2023-12-31'"
        lake.run(f"create table :table as {newest}", "live")
        source = f"table:{lake['daily']}"
        dayfold.fold(source, day_column="snapshot_date", dbt_project=project.folder, snapshot="member")
        lake.run("update :table set plan = 'changed' where id = 1", "live")
        project.snapshot(now="2024-01-01 03:00:00")

        result = dayfold.retire(lake["member"], "2023-12-31", delete=True, view=lake["copies"], db=lake.db)
        assert (len(result.deleted), result.kept, lake.rows("daily")) == (730, [], {})
        lake.run(f"create view :table as select * from {lake['copies']} where snapshot_date < '2024-01-01'", "old")
        with lake.engine() as engine:
            tables = {"view": lake.table(engine, "old"), "copies": lake.table(engine, "witness")}
            assert engine.fetch(sql(DIFFERENCES, **tables)) == [(0,)]

        lake.run("update :table set plan = 'again' where id = 1", "live")
        project.snapshot(now="2024-01-02 03:00:00")
        assert lake.rows("copies", "plan")["again",] == 1
        assert dayfold.verify(lake["member"], db=lake.db).problems == []
        lake.run("update :table set fee = 0 where id = 2 and dbt_valid_from = '2022-01-01'", "member")
        assert "checksums" in dayfold.verify(lake["member"], db=lake.db).problems[0].check
