"""OpenLineage's own client, and dbt, on what dayfold gives them.

No package ships OpenLineage's JSON schemas, so facets are checked against the classes generated from them.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from tests.shop import Shop, day


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path / "shop")
    shop.write("feeds/orders.yml", "{owner: ana, description: 'no', types: {n: integer}}")
    shop.write("histories/orders.yml", "{source: raw.orders, unique_key: n}")
    shop.step("sales", "select n from {{ get_external_table('raw.orders') }}")
    for number in range(1, 6):
        shop.drop("orders", number, f"n\n{number}\n")
    return shop


@pytest.fixture
def backend(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.events, server.status = [], 200
        monkeypatch.setattr(os, "environ", os.environ.copy())  # the client adds variables of its own
        monkeypatch.setenv("OPENLINEAGE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("OPENLINEAGE_API_KEY", "hunter2")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def assert_valid(events):
    from openlineage.client import generated

    modules = [import_module(f"{generated.__name__}.{module.name}") for module in iter_modules(generated.__path__)]
    classes = [each for module in modules for each in vars(module).values() if hasattr(each, "_get_schema")]
    by_schema = {each._get_schema(): each for each in classes}
    for event in events:
        assert by_schema[event["schemaURL"]].__name__ == "RunEvent"
        for holder in (event["run"], event["job"], *event["inputs"], *event["outputs"]):
            for place in ("facets", "inputFacets", "outputFacets"):
                for facet in holder.get(place, {}).values():
                    by_schema[facet["_schemaURL"]](**{name: facet[name] for name in facet if name[0] != "_"})


def days_in(condition):
    match condition:
        case {"type": "partition"}:
            return {part["dimensions"]["day"] for part in condition["partitions"]}
        case {"type": "binary", "operator": "OR"}:
            return days_in(condition["left"]) | days_in(condition["right"])
        case {"left": {"comparison": "GREATER_EQUAL_THAN"} as low, "right": {"comparison": "LESS_EQUAL_THAN"} as high}:
            return {
                text for n in range(400) if low["right"]["value"] <= (text := str(day(n))) <= high["right"]["value"]
            }


def test_a_run_tells_the_backend_of_each_node_that_it_builds(shop, backend):
    shop.drop("orders", 5, "n\nfive\n")
    shop.run(dry_run=True)
    assert not backend.events
    shop.run()
    assert_valid(backend.events)
    runs = {}
    for event in backend.events:
        runs.setdefault((event["job"]["name"], event["run"]["runId"]), []).append(event)
    assert {job: [event["eventType"] for event in events] for (job, _), events in runs.items()} == {
        "shop.dev.raw.orders": ["START", "FAIL"],
        "shop.dev.orders_history": ["START", "COMPLETE"],
        "shop.dev.sales": ["START", "COMPLETE"],
    }
    ends = {job.removeprefix("shop.dev."): events[-1] for (job, _), events in runs.items()}
    feed, sales = ends["raw.orders"], ends["sales"]
    message = feed["run"]["facets"]["errorMessage"]["message"]
    assert "does not fit its column's type" in message and "five" not in message
    assert (feed["inputs"][0]["namespace"], feed["inputs"][0]["name"]) == ("file", str(shop.root / "data/orders"))
    assert feed["outputs"][0]["name"] == sales["inputs"][0]["name"] == ends["orders_history"]["inputs"][0]["name"]
    good = {str(day(number)) for number in range(1, 5)}
    assert days_in(feed["outputs"][0]["outputFacets"]["subset"]["outputCondition"]) == good
    assert days_in(sales["inputs"][0]["inputFacets"]["subset"]["inputCondition"]) == good
    assert_valid(dayfold.export_openlineage(project=shop.root))


def test_many_days_are_sent_as_ranges(shop, backend):
    numbers = [*range(6, 70), 72]
    for number in numbers:
        shop.drop("orders", number, f"n\n{number}\n")
    shop.ran("raw.orders", day=[day(number) for number in numbers])
    condition = backend.events[-1]["outputs"][0]["outputFacets"]["subset"]["outputCondition"]
    assert condition["type"] == "binary" and days_in(condition) == {str(day(number)) for number in numbers}


def test_a_backend_that_refuses_is_asked_once_and_fails_nothing(shop, backend, caplog):
    backend.status = 401
    assert len(shop.ran()) == 3
    assert len(backend.events) == 1
    assert "OpenLineage events were not sent" in caplog.text and "hunter2" not in caplog.text


def test_dbt_reads_the_exported_sources(shop, tmp_path):
    description = "{{ 1 + 1 }} {% if %} {# x"
    shop.write("feeds/orders.yml", json.dumps({"description": description, "table": "on", "tags": ["no"]}))
    shop.ran()
    dbt = Shop(tmp_path / "dbt")
    dbt.write("dbt_project.yml", "{name: marts, profile: marts}")
    dbt.write("profiles.yml", f"marts: {{target: dev, outputs: {{dev: {{type: duckdb, path: '{shop.db}'}}}}}}")
    dbt.write(
        "models/total.sql",
        "select sum(n) as n from {{ source('raw', 'on') }} join {{ source('main', 'sales') }} using (n)",
    )
    arguments = ["export", "dbt-sources", "--project", str(shop.root), "--out", str(dbt.root / "models/sources.yml")]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    command = [Path(sys.executable).with_name("dbt"), "--warn-error", "run"]
    result = subprocess.run(command, cwd=dbt.root, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert shop.rows("total", "n") == {(15,): 1}
    source = json.loads((dbt.root / "target/manifest.json").read_text())["sources"]["source.marts.raw.on"]
    assert (source["description"], source["tags"], source["loaded_at_field"]) == (description, ["no"], "_loaded_at")
