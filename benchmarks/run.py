"""Backfill a small step on DuckDB against its bare SQL and dbt's microbatch, and time `status` on a large project.

    python benchmarks/run.py [--days 365] [--dbt] [--only backfill|status] [--nodes 200] [--status-days 1095]

Each time is that of a whole process, and the bare SQL commits only once. --dbt needs `make .venv-bench/.ready`.
"""

import argparse
import shutil
import sys
import tempfile
import time
from contextlib import nullcontext
from datetime import date, datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
from timing import DAYFOLD, PEERS_PYTHON, medians, report, timed

import dayfold
from dayfold.engines import Session, connect
from dayfold.ledger import Ledger
from dayfold.model.days import utc_now
from dayfold.project.loader import load_project
from dayfold.runs.calendar import Calendar, RunRequest
from dayfold.runs.state_cache import LedgerCache
from dayfold.runs.task import PlanContext
from dayfold.runs.tasks import tasks_of

FIRST = date(2022, 1, 1)
QUERY = "select track, count(*) as plays, sum(ms) as ms{day} from {rows} group by all"
BARE = f"""import datetime, duckdb, sys
db = duckdb.connect("shop.duckdb")
db.execute("begin; create table plays (track bigint, plays bigint, ms hugeint, _day date)")
for n in range(int(sys.argv[1])):
    day = datetime.date.fromisoformat("{FIRST}") + datetime.timedelta(n)
    db.execute(f"insert into plays {QUERY.format(day=", day", rows="streams where day = date '{day}'")}")
db.execute("commit")
"""
MICROBATCH = (
    "{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='_day', batch_size='day', "
    f"begin='{FIRST}') }}}}\n" + QUERY.format(day=", day as _day", rows="{{ source('main', 'streams') }}")
)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def settings(days):
    return f"end: {FIRST + timedelta(days - 1)}\ntargets: {{dev: {{db: shop.duckdb}}}}"


def backfill(root, days, with_dbt, repeats):
    read = "{{ get_external_table('streams', partition_column='day') }}"
    write(
        root,
        {
            "dayfold.yml": settings(days),
            "steps/plays.sql": "{{ config(materialized='daily') }}\n" + QUERY.format(day="", rows=read),
            "dbt_project.yml": "{name: shop, profile: shop}",
            "profiles.yml": "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb, "
            "settings: {TimeZone: UTC}}}}",
            "models/sources.yml": "sources: [{name: main, tables: [{name: streams, config: {event_time: day}}]}]",
            "models/plays.sql": MICROBATCH,
        },
    )
    with duckdb.connect(root / "source.duckdb") as db:
        rows = f"select date '{FIRST}' + (range // 1000)::int as day, range % 97 as track, range % 1009 as ms"
        db.execute(f"create table streams as {rows} from range({days * 1000})")
    totals = set()

    def contender(*command):
        def once():
            shutil.copy(root / "source.duckdb", root / "shop.duckdb")
            timing = timed(*command, cwd=root)
            with duckdb.connect(root / "shop.duckdb") as db:
                totals.add(
                    db.sql("select count(*), sum(hash(track, plays::int, ms::int, _day)) from plays").fetchall()[0]
                )
            return timing

        return once

    contenders = {"bare SQL": contender(sys.executable, "-c", BARE, days), "dayfold run": contender(DAYFOLD, "run")}
    if with_dbt:
        ends = ("--event-time-start", FIRST, "--event-time-end", FIRST + timedelta(days))
        contenders["dbt microbatch"] = contender(PEERS_PYTHON.with_name("dbt"), "run", "--quiet", *ends)
    timings = medians(contenders, repeats)
    assert len(totals) == 1, "the contenders built different tables"
    report(timings, "dayfold run")
    print(f"{(timings['dayfold run'].seconds - timings['bare SQL'].seconds) / days * 1000:.1f} ms a day over bare SQL")


def large_project(root, nodes=200, days=1095):
    """Of each ten nodes: a feed with a file a day, its history, seven daily steps and a summary.

    Building it would take long, so the ledger is filled in as a run would fill it, and the tables stay empty.
    """
    files = {"dayfold.yml": settings(days)}
    for group in range(nodes // 10):
        files[f"feeds/f{group}.yml"] = "{}"
        files[f"histories/f{group}.yml"] = f"source: raw.f{group}\nunique_key: id"
        files |= {f"data/f{group}/{FIRST + timedelta(n):%Y%m%d}/a.csv": "id\n1\n" for n in range(days)}
        reads = [f"ref('raw.f{group}', days_back=3)", f"ref('f{group}_history')"]
        reads += [f"ref('s{group}_{n}', operation='partition_run_id')" for n in range(5)]
        for n, read in enumerate(reads):
            files[f"steps/s{group}_{n}.sql"] = (
                f"{{{{ config(materialized='daily') }}}}\nselect id from {{{{ {read} }}}}"
            )
        files[f"steps/total{group}.sql"] = f"select count(*) as n from {{{{ ref('s{group}_6') }}}}"
    write(root, files)

    project, last = load_project(root), FIRST + timedelta(days - 1)
    calendar = Calendar.at(datetime.now().astimezone(), project.settings.timezone, 1, last)
    planning = PlanContext(calendar, LedgerCache(), lambda: nullcontext(engine), "dev")
    with connect(root / "shop.duckdb", Session()) as engine, duckdb.connect(root / "shop.duckdb") as db:
        Ledger(engine).prepare()
        for task in tasks_of(project.nodes).values():
            table, todo = engine.resolve(task.node.table), task.plan(planning, RunRequest()).todo
            db.execute(f"create schema if not exists {table.schema}; create table {table} (id int, _day date)")
            moments = [datetime.combine(day, datetime.min.time()) for day in todo]
            db.register(
                "built", pa.table({"seq": range(1, len(todo) + 1), "day": moments, "fingerprint": todo.values()})
            )
            db.execute(
                "insert into dayfold_meta.ledger by name select *, ? as node, 'day' as subject, 'done' as status, "
                "1 as row_count, 5 as millis, '{}' as detail, ? as recorded_at, 1 as format_version from built",
                [str(table), utc_now()],
            )
            planning.known.refresh(engine, [task.node.table])


def status(root, nodes, days, repeats):
    large_project(root, nodes, days)
    print(f"status without a copy of the state {timed(DAYFOLD, 'status', cwd=root).seconds:.2f} s")
    (root / f"data/f0/{FIRST + timedelta(30):%Y%m%d}/a.csv").write_text("id\n22\n")
    contenders = {
        "dayfold status": lambda: timed(DAYFOLD, "status", cwd=root),
        "dayfold status as JSON": lambda: timed(DAYFOLD, "status", "--format", "json", cwd=root),
    }
    report(medians(contenders, repeats), "dayfold status")
    dayfold.graph(project=root)
    started = time.perf_counter()
    found = dayfold.status(project=root)
    print(f"dayfold.status() once imported {time.perf_counter() - started:.2f} s")
    assert sum(node.state == "stale" for node in found.nodes) == 10


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--dbt", action="store_true")
    parser.add_argument("--only", choices=["backfill", "status"])
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--status-days", type=int, default=1095)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.only != "status":
            backfill(Path(folder, "backfill"), given.days, given.dbt, given.repeats)
        if given.only != "backfill":
            status(Path(folder, "status"), given.nodes, given.status_days, given.repeats)


if __name__ == "__main__":
    main()
