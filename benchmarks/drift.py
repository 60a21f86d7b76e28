"""Log the drift of many wide shards on DuckDB, against one bare query of their columns.

    python benchmarks/drift.py [--shards 1095] [--columns 200]

Each time is that of a whole process. A column is added every 100 days.
"""

import argparse
import shutil
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

import duckdb
from timing import DAYFOLD, medians, report, timed

import dayfold
from dayfold.model.events import Statement

SOURCE = "table:events_*"
TYPES = ("varchar", "bigint", "double", "timestamp", "struct(name varchar, amount double)[]")
FLOOR = """import duckdb, sys
duckdb.connect(sys.argv[1]).sql("select distinct column_name, data_type, is_nullable from duckdb_columns()").fetchall()
"""


def make(path, shards, columns):
    with duckdb.connect(path) as db:
        db.execute("begin")
        for n in range(shards):
            typed = ", ".join(f"c{index} {TYPES[index % len(TYPES)]}" for index in range(columns + n // 100))
            db.execute(f"create table events_{date(2023, 1, 1) + timedelta(n):%Y%m%d} ({typed})")
        db.execute("commit")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shards", type=int, default=1095)
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        fresh, copy = Path(folder, "fresh.duckdb"), Path(folder, "copy.duckdb")
        make(fresh, given.shards, given.columns)
        contenders = {
            "floor": lambda: timed(sys.executable, "-c", FLOOR, fresh),
            "first run": lambda: timed(DAYFOLD, "drift", SOURCE, "--db", shutil.copy(fresh, copy)),
            "rerun": lambda: timed(DAYFOLD, "drift", SOURCE, "--db", copy),
        }
        report(medians(contenders, given.repeats), against="floor")
        heard = []
        result = dayfold.drift(SOURCE, db=fresh, listener=heard.append)
    assert len(result.changes) == (given.shards - 1) // 100
    print(f"statements in the first run: {sum(isinstance(event, Statement) for event in heard)}")


if __name__ == "__main__":
    main()
