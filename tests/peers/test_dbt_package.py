"""The dbt package and dbt steps, under real dbt."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import dayfold
from tests.lake import Lake
from tests.read_cases import CASES, make_tables
from tests.shop import Shop, day, days


def dbt_project(folder, db, schema, models):
    """Its sessions are far from UTC."""
    if url := "://" in db and urlsplit(db):
        place = {"host": url.hostname, "port": url.port, "user": url.username, "dbname": url.path[1:], "password": ""}
        output = {"type": "postgres", **place}
    else:
        output = {"type": "duckdb", "path": db, "settings": {"TimeZone": "America/Los_Angeles"}}
    (folder / "models").mkdir(parents=True)
    profiles = {"shop": {"target": "dev", "outputs": {"dev": {**output, "schema": schema}}}}
    (folder / "profiles.yml").write_text(json.dumps(profiles))
    (folder / "dbt_project.yml").write_text("name: shop\nprofile: shop\nmodels: {+materialized: table}\n")
    (folder / "packages.yml").write_text("packages: [{local: dbt_packages/dayfold}]")
    dayfold.export_dbt_package(folder / "dbt_packages" / "dayfold")
    for name, text in models.items():
        (folder / "models" / f"{name}.sql").write_text(text)


@pytest.mark.parametrize(
    "engine", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("duckdb", "postgres")]
)
def test_the_macro_passes_the_shared_cases(start, engine, tmp_path, monkeypatch):
    monkeypatch.setenv("PGTZ", "America/Los_Angeles")
    with Lake(start(engine)) as lake:
        make_tables(lake)
        shop = Shop(tmp_path / "shop", lake.db, lake.schema)
        shop.step("quiet", "select 1 as id where false")
        shop.step("purged", "select 1 as id")
        shop.ran(day=day(2))
        shop.execute(f"delete from {lake['purged']}")
        calls = {f"case_{n}": f"{lake[case.table]!r}, **{case.arguments!r}" for n, case in enumerate(CASES)}
        calls |= {"done_without_rows": repr(lake["quiet"]), "not_done": f"{lake['quiet']!r}, day=20240103"}
        calls |= {"done_but_gone": repr(lake["purged"])}
        models = {name: f"select * from {{{{ dayfold.get_external_table({call}) }}}}" for name, call in calls.items()}
        dbt_project(tmp_path / "dbt", lake.db, lake.schema, models)

        command = [Path(sys.executable).with_name("dbt"), "run", "--vars", "{partition_run_id: 20240102}"]
        done = subprocess.run(command, cwd=tmp_path / "dbt", capture_output=True, text=True)
        assert done.returncode == 1, done.stdout
        results = json.loads((tmp_path / "dbt/target/run_results.json").read_text())["results"]
        outcomes = {result["unique_id"].rpartition(".")[2]: result for result in results}

        for number, case in enumerate(CASES):
            outcome = outcomes[f"case_{number}"]
            if case.refusal:
                assert outcome["status"] == "error" and case.refusal in outcome["message"], (case, outcome["message"])
                continue
            assert outcome["status"] == "success", (case, outcome["message"])
            assert lake.rows(f"case_{number}", *case.columns) == case.rows, case
            note = json.loads(re.search(r"/\* dayfold (.*?) \*/", outcome["compiled_code"])[1])
            assert (note["table"], note["days"]) == (lake[case.table], list(map(str, case.dates))), case
        assert outcomes["done_without_rows"]["status"] == "success", outcomes["done_without_rows"]["message"]
        assert "no longer has all the rows that dayfold stored for 2024-01-02" in outcomes["done_but_gone"]["message"]
        assert "lacks 2024-01-03" in outcomes["not_done"]["message"]


def test_a_dbt_step_has_the_duckdb_file_to_itself(tmp_path):
    shop = Shop(tmp_path, settings="start: 2024-01-02")
    shop.due = 2
    shop.step("plays", "select 3 as n")
    shop.step("beside", "select count(*) as n from range(1000000)")
    shop.write("steps/marts.yml", "project: dbt\nselect: mart\ncommand: run\ndepends_on: plays")
    shop.step("after", "select * from main.mart", depends_on="marts")
    mart = "select n, '{{ var('partition_run_id') }}' as id from {{ dayfold.get_external_table('main.plays') }}"
    dbt_project(tmp_path / "dbt", shop.db, "main", {"mart": mart, "unselected": "select broken"})

    assert shop.ran() == dict.fromkeys(["plays", "beside", "marts", "after"], days(2, 2))
    assert shop.rows("after", "n", "id") == Counter([(3, "20240102")])
    assert shop.ran() == {}
