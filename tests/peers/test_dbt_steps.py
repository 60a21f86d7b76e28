"""dbt steps and their exports, under real dbt on DuckDB."""

import json
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import dayfold
from tests.peers.test_dbt_package import dbt_project
from tests.shop import Shop, day, days

LATEST = "select n from {{ dayfold.get_external_table('raw.plays') }}"
SNAPSHOT = """{% snapshot kept %}{{ config(unique_key='id', strategy='check', check_cols='all') }}
select 1 as id, n from {{ ref('latest') }}{% endsnapshot %}"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("DBT_SEND_ANONYMOUS_USAGE_STATS", "false")
    shop = Shop(tmp_path)
    shop.due = 2
    shop.write("feeds/plays.yml", "{}")
    for number in (1, 2):
        shop.drop("plays", number, f"n\n{number}\n")
    shop.write("steps/marts.yml", "project: dbt\ndepends_on: raw.plays")
    return shop


def test_a_corrected_day_leaves_tables_and_snapshots_at_the_newest(shop):
    guard = "{% if env_var('BROKEN', '') == var('partition_run_id') %} where nothing {% endif %}"
    dbt_project(shop.root / "dbt", shop.db, "main", {"latest": LATEST + guard})
    shop.write("dbt/snapshots/kept.sql", SNAPSHOT)
    assert shop.ran()["marts"] == days(1, 2)

    shop.drop("plays", 1, "n\n10\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BROKEN", "20240102")
        assert shop.run().exit_status == 1
    assert shop.grid()["marts"] == "fd"

    assert shop.ran(day=day(1)) == {"marts": [day(1)]}
    assert list(shop.rows("latest", "n").elements()) == [(2,)]
    assert sorted(shop.rows("kept", "n").elements()) == [(1,), (2,)]
    assert shop.ran() == {}


def test_dbt_builds_in_the_runs_target_and_another_target_is_stale(shop):
    shop.due = 1
    shop.write(
        "dayfold.yml", "end: 2024-01-01\ntargets: {local: {db: a.duckdb}, prod: {db: b.duckdb}, qa: {db: c.duckdb}}"
    )
    shop.write("steps/marts.yml", "project: dbt\nstart: 2024-01-01")
    dbt_project(shop.root / "dbt", shop.db, "main", {"m": "select 1 as n"})
    outputs = {name: {"type": "duckdb", "path": shop.db, "schema": name} for name in ("dev", "prod", "live")}
    shop.write("dbt/profiles.yml", json.dumps({"shop": {"target": "dev", "outputs": outputs}}))

    def schemas():
        with duckdb.connect(shop.db) as db:
            return {name for (name,) in db.execute("select schema_name from duckdb_tables()").fetchall()}

    assert shop.ran("marts", target="prod") and schemas() == {"prod"}
    assert shop.run("marts", target="qa").exit_status == 1 and schemas() == {"prod"}
    assert shop.ran("marts") and schemas() == {"prod", "dev"}

    shop.write("steps/marts.yml", "project: dbt\nstart: 2024-01-01\ntarget: {prod: live}")
    assert shop.ran("marts") == {}
    assert shop.ran("marts", target="prod") == {"marts": [day(1)]} and "live" in schemas()
    assert shop.ran("marts", target="prod") == {}
    shop.write("steps/marts.yml", "project: dbt\nstart: 2024-01-01")
    assert shop.ran("marts", target="prod", dry_run=True) == {"marts": [day(1)]}


def edges(entities):
    needs = {it["metadata"]["name"]: it["spec"].get("dependsOn") for it in entities if it["kind"] == "Resource"}
    return {name: its and [each.removeprefix("resource:default/") for each in its] for name, its in needs.items()}


def test_models_and_their_guarded_reads_are_in_every_export(shop):
    shop.execute("create schema ga", *(f"create table ga.events_2024010{n} as select 1 as n" for n in (1, 2)))
    models = {
        "latest": "{{ config(tags=['daily'], meta={'owner': 'Music Team'}) }}" + LATEST,
        "inner_one": "{{ config(materialized='ephemeral') }} select n from {{ ref('latest') }}",
        "both": "select n from {{ ref('inner_one') }} union all select n from "
        "{{ dayfold.get_external_table('ga.events_*', 'partition_list', days_back=2) }}",
        "unselected": "select n from {{ dayfold.get_external_table('other.team', operation='as_of') }}",
    }
    dbt_project(shop.root / "dbt", shop.db, "main", models)
    shop.write("steps/marts.yml", "project: dbt\ndepends_on: raw.plays\nexclude: unselected\nstart: 2024-01-02")
    shop.ran()

    entities = dayfold.export_backstage(project=shop.root, external=True)
    assert edges(entities) == {
        "shop.raw.plays": [],
        "shop.marts": ["shop.raw.plays"],
        "shop.main.latest": ["shop.marts", "shop.raw.plays"],
        "shop.main.both": ["shop.ga.events", "shop.main.latest", "shop.marts"],
        "shop.ga.events": None,
    }
    [latest] = [it for it in entities if it["metadata"]["name"] == "shop.main.latest"]
    assert (latest["spec"]["owner"], latest["metadata"]["tags"]) == ("music-team", ["daily"])

    manifest = dayfold.export_manifest("marts", project=shop.root)
    reads = {it["name"]: {read["node"] for read in it["inputs"]} for it in manifest["nodes"][-1]["models"]}
    assert reads == {"latest": {"raw.plays"}, "both": {"marts", None}}
    assert manifest["external"] == ["shop.ga.events_*"]
    days_read = {read["table"]: read["days"] for read in manifest["runs"][0]["inputs"]}
    assert days_read["shop.ga.events_*"] == [["2024-01-01", "2024-01-02"]]

    _, event = dayfold.export_openlineage("marts", project=shop.root)
    assert [it["name"] for it in event["outputs"]] == ["shop.main.both", "shop.main.latest"]
    subsets = {it["name"]: it["inputFacets"]["subset"]["inputCondition"]["partitions"] for it in event["inputs"]}
    assert {name: len(its) for name, its in subsets.items()} == {"shop.ga.events": 2, "shop.raw.plays": 1}

    with pytest.raises(dayfold.DayfoldError, match="dbt parse"):
        dayfold.export_backstage(dbt_project=shop.root / "dbt")
    subprocess.run([Path(sys.executable).with_name("dbt"), "parse"], cwd=shop.root / "dbt", check=True)
    assert edges(dayfold.export_backstage(dbt_project=shop.root / "dbt")) == {
        "shop.main.latest": ["shop.raw.plays"],
        "shop.main.both": ["shop.ga.events", "shop.main.latest"],
        "shop.main.unselected": ["shop.other.team"],
    }
