"""`run`, `status` and `export dbt-package` on the command line."""

import json
import subprocess
import sys

from click.testing import CliRunner

from dayfold.cli import main
from tests.shop import Shop


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_run_and_status(tmp_path):
    shop = Shop(tmp_path, settings="end: 2024-01-03")
    shop.execute("create table ev_20240101 as select 1 as n", "create table ev_20240102 as select 2 as n")
    shop.step("plays", "select n from {{ get_external_table('ev') }}")

    ran = invoke("run", "--project", tmp_path)
    assert ran.exit_code == 75
    assert "2024-01-03 waiting: ev lacks 2024-01-03." in ran.stdout
    assert "1 node: 0 done, 0 failed, 0 blocked, 1 waiting" in ran.stdout
    again = invoke("run", "--project", tmp_path, "--day", "plays=20240101,20240102", "--format", "json")
    assert (again.exit_code, json.loads(again.stdout)["nodes"][0]["unchanged"]) == (0, 2)
    for days in (["20240101..20240102"], ["20240101-20240102"], ["20240101", "--from", "20240102", "--to", "20240102"]):
        both = invoke("run", "--project", tmp_path, "--day", *days, "--format", "json")
        assert (both.exit_code, json.loads(both.stdout)["nodes"][0]["unchanged"]) == (0, 2)

    shop.execute("update ev_20240102 set n = 3")
    assert "plays  #~.  waiting" in invoke("status", "--project", tmp_path).stdout
    status = json.loads(invoke("status", "--project", tmp_path, "--format", "json").stdout)
    assert status["complete_through"] == "2024-01-01"
    assert [stretch["state"] for stretch in status["nodes"][0]["stretches"]] == ["done", "stale", "waiting"]
    assert "plays,2024-01-02,2024-01-02,stale" in invoke("status", "--project", tmp_path, "--format", "csv").stdout
    assert "read ev (partition_run_id) 2024-01-02" in invoke("status", "--project", tmp_path, "--day", 20240102).stdout


def test_status_answers_while_another_process_has_the_file(tmp_path):
    shop = Shop(tmp_path)
    shop.step("a", "select 1 as n", start=20240104)
    shop.ran()
    holding = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); db.sql('create table t (n int)'); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", holding, shop.db], **pipes) as holder:
        holder.stdout.readline()
        assert shop.grid() == {"a": "   dd"}
        assert "select 1 as n" in invoke("status", "--project", tmp_path, "--day", 20240104).stdout
        holder.communicate(b"\n")


def test_the_dbt_package_is_written_over_nothing_but_itself(tmp_path):
    assert [invoke("export", "dbt-package", tmp_path / "dayfold").exit_code for _ in range(2)] == [0, 0]
    assert (tmp_path / "dayfold/macros/get_external_table.sql").exists()
    assert invoke("export", "dbt-package", tmp_path).exit_code == 1
