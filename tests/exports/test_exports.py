import json
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

import dayfold
from dayfold.cli import main
from tests.shop import Shop, day


def export(shop, *arguments):
    result = CliRunner().invoke(main, ["export", *arguments, "--project", str(shop.root)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def resources(shop, *arguments):
    """By title, once each has passed Backstage's rules."""
    entities = list(YAML(typ="safe").load_all(export(shop, "backstage", *arguments)))
    for entity in entities:
        metadata, spec = entity["metadata"], entity["spec"]
        assert len(metadata["name"]) <= 63 and re.fullmatch(r"[a-z0-9]+([-_.][a-z0-9]+)*", metadata["name"])
        assert all(re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", tag) for tag in metadata.get("tags", ()))
        assert all(isinstance(value, str) for value in metadata.get("annotations", {}).values())
        assert spec["owner"] and (entity["kind"] == "System" or spec["type"])
        assert all(each.startswith("resource:default/") for each in spec.get("dependsOn", ()))
    assert len({(entity["kind"], entity["metadata"]["name"]) for entity in entities}) == len(entities)
    return {entity["metadata"]["title"]: entity for entity in entities if entity["kind"] == "Resource"}


def test_backstage_has_owners_descriptions_and_dependencies(shop):
    found = resources(shop)
    assert {title: (each["spec"]["owner"], each["spec"]["dependsOn"]) for title, each in found.items()} == {
        "lake.raw.orders": ("data-team", []),
        "lake.main.orders_history": ("user:ana", ["resource:default/lake.raw.orders"]),
        "lake.main.sales": ("group:finance", ["resource:default/lake.fx.rates", "resource:default/lake.raw.orders"]),
    }
    metadata = found["lake.raw.orders"]["metadata"]
    assert (metadata["description"], metadata["tags"]) == ("no", ["raw-data"])
    assert resources(shop, "--external", "--owner", "ops")["lake.fx.rates"]["spec"]["owner"] == "ops"


def test_a_project_depends_on_the_entities_of_another(shop, tmp_path):
    other = Shop(tmp_path / "other", db=shop.db)
    other.step("report", "select * from {{ get_external_table('MAIN.Sales', partition_column='_day') }}")
    other.write("histories/rates.yml", "{source: 'table:fx.rates_*', unique_key: rate}")
    ours, theirs = resources(shop, "--external"), resources(other)
    for reader, table in (("report", "lake.main.sales"), ("rates_history", "lake.fx.rates")):
        reference = f"resource:default/{ours[table]['metadata']['name']}"
        assert theirs[f"lake.main.{reader}"]["spec"]["dependsOn"] == [reference]


def test_names_that_backstage_refuses_stay_apart(shop):
    names = ["_a", "a__b", "a_b", "a b", "売上", "在庫", "x" * 70 + "1", "x" * 70 + "2", "2024"]
    for name in names:
        shop.step(name, "select 1 as n")
    assert len(resources(shop)) == 3 + len(names)


def test_the_manifest_has_the_tables_and_days_that_each_run_read(shop, tmp_path):
    assert json.loads(export(shop, "manifest"))["runs"] == []
    shop.ran()
    export(shop, "manifest", "--select", "sales", "--from", "2024-01-03", "--out", str(tmp_path / "m.json"))
    manifest = json.loads((tmp_path / "m.json").read_text())
    assert manifest == dayfold.export_manifest("sales", from_=day(3), project=shop.root)
    assert {node["name"]: (node["path"], node["depends_on"]) for node in manifest["nodes"]} == {
        "raw.orders": ("feeds/orders.yml", []),
        "orders_history": ("histories/orders.yml", ["raw.orders"]),
        "sales": ("steps/sales.sql", ["raw.orders"]),
    }
    assert manifest["external"] == ["fx.rates"]
    (run,) = manifest["runs"]
    assert (run["node"], run["day"], run["status"], run["rows"]) == ("sales", "2024-01-03", "done", 2)
    assert {read["table"]: read["days"] for read in run["inputs"]} == {
        "raw.orders": [["2024-01-02", "2024-01-03"]],
        "fx.rates": [["2023-12-30", "2023-12-30"]],
    }


def test_events_are_the_same_each_time_and_come_in_pairs(shop):
    shop.ran()
    text = export(shop, "openlineage", "--select", "sales", "--from", "2024-01-03")
    assert text == export(shop, "openlineage", "--select", "sales", "--from", "2024-01-03")
    start, end = map(json.loads, text.splitlines())
    assert (start["eventType"], end["eventType"], start["run"]["runId"]) == ("START", "COMPLETE", end["run"]["runId"])
    nominal = end["run"]["facets"]["nominalTime"]
    assert nominal["nominalStartTime"] == "2024-01-03T00:00:00+09:00"
    assert nominal["nominalEndTime"] == "2024-01-04T00:00:00+09:00"
    read = {each["name"]: each["inputFacets"]["subset"]["inputCondition"]["partitions"] for each in end["inputs"]}
    assert {name: [part["dimensions"]["day"] for part in parts] for name, parts in read.items()} == {
        "lake.raw.orders": ["2024-01-02", "2024-01-03"],
        "lake.fx.rates": ["2023-12-30"],
    }
    assert end["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 2


@pytest.mark.parametrize(
    ("db", "title"),
    [
        ("postgresql://me:hunter2@db.example.com/dw?password=hunter2", "dw.main_x.sales"),
        ("snowflake://me:hunter2@org-acct/dw/home?warehouse=w", "DW.MAIN_X.SALES"),
        ("bigquery://my-project/home", "my-project.Main_X.Sales"),
        ("sc://spark.example.com:15002/;token=hunter2", "main_x.sales"),
    ],
)
def test_tables_are_named_as_each_warehouse_stores_them_without_connecting(tmp_path, db, title):
    shop = Shop(tmp_path, db=db, schema="Main_X")
    shop.step("Sales", "select 1 as n")
    assert list(resources(shop)) == [title]
    (source,) = dayfold.export_dbt_sources(project=tmp_path)["sources"]
    assert title.endswith(f"{source['schema']}.{source['tables'][0].get('identifier', 'Sales')}")
    assert "hunter2" not in export(shop, "backstage") + export(shop, "dbt-sources")


def test_a_password_that_breaks_its_url_is_not_taken_for_a_name(shop):
    with pytest.raises(dayfold.UsageError, match="Percent-encode") as refusal:
        dayfold.export_backstage(project=shop.root, db="postgresql://me:hun/ter2@db.example.com/dw")
    assert "ter2" not in str(refusal.value)


def test_a_run_does_not_import_the_client_unless_it_is_configured(shop, tmp_path):
    """The stand-in for the client cannot be imported, as if it were not installed."""
    (tmp_path / "openlineage.py").write_text("print('imported')\nraise ModuleNotFoundError('openlineage')")

    def run(**environment):
        code = "import dayfold; dayfold.run('raw.orders', project='shop', force=True).raise_for_status()"
        options = {"cwd": tmp_path, "env": {"HOME": str(tmp_path), **environment}, "capture_output": True, "text": True}
        result = subprocess.run([sys.executable, "-c", code], check=True, **options)
        return result.stdout + result.stderr

    assert run() == ""
    said = run(OPENLINEAGE__TRANSPORT__TYPE="console")
    assert said.count("imported") == 1 and "`openlineage` extra" in said


def test_a_new_project_runs_and_keeps_a_dockerfile_that_is_there(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM mine")
    dayfold.init(tmp_path)
    result = dayfold.run(project=tmp_path)
    assert {node.kind for node in result.nodes if node.built} == {"feed", "history", "drift", "step"}
    assert result.exit_status == 0 and all(node.built for node in result.nodes)
    assert (tmp_path / "Dockerfile").read_text() == "FROM mine"
    assert YAML(typ="safe").load(tmp_path / ".github/workflows/dayfold.yml")["jobs"]["check"]["steps"]
