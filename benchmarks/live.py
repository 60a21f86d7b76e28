"""Snapshot a live table with dayfold and with `dbt snapshot`, as whole processes, on DuckDB.

    python benchmarks/live.py

Each side has its own copy of the database. After a first run, a hundredth of the rows change before each further one.
"""

import argparse
import json
import tempfile
from itertools import count
from pathlib import Path

import duckdb
from engines import COLUMNS
from timing import DAYFOLD, PEERS_PYTHON, medians, report, timed

SNAPSHOT = """{% snapshot history %}
{{ config(strategy='check', check_cols='all', unique_key='member_id', hard_deletes='invalidate') }}
select * from main.member
{% endsnapshot %}"""


def fill(db, keys, day):
    values = ", ".join(f"{value} as {column}" for column, (_, value) in COLUMNS.items() if column != "dt")
    members = f"select i, (({day} + hash(i, 1) % 100) // 100)::int as v from range({keys}) a(i)"
    with duckdb.connect(db) as connection:
        connection.execute(f"create or replace table member as select {values} from ({members})")


def contender(db, keys, *command):
    days = count()

    def run():
        fill(db, keys, next(days))
        return timed(*command, cwd=db.parent)

    return run


def versions(db):
    with duckdb.connect(db) as connection:
        return connection.execute("select count(*), count(dbt_valid_to) from history").fetchone()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keys", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours, theirs = folder / "ours.duckdb", folder / "theirs.duckdb"
        profile = {"target": "dev", "outputs": {"dev": {"type": "duckdb", "path": str(theirs)}}}
        (folder / "profiles.yml").write_text(json.dumps({"live": profile}))
        (folder / "dbt_project.yml").write_text(json.dumps({"name": "live", "profile": "live"}))
        (folder / "snapshots").mkdir()
        (folder / "snapshots" / "history.sql").write_text(SNAPSHOT)
        fold = (DAYFOLD, "fold", "table:member", "--key", "member_id", "--into", "history", "--db", ours)
        contenders = {
            "dayfold": contender(ours, args.keys, *fold),
            "dbt snapshot": contender(theirs, args.keys, PEERS_PYTHON.with_name("dbt"), "snapshot", "--quiet"),
        }
        for title, repeats in (("first run", 1), (f"later runs, median of {args.repeats}", args.repeats)):
            print(f"{args.keys:,} rows, {title}")
            report(medians(contenders, repeats), against="dayfold")
        if versions(ours) != versions(theirs):
            raise SystemExit(f"The two disagree on the versions: {versions(ours)} and {versions(theirs)}")


if __name__ == "__main__":
    main()
