"""Log the drift of many wide shards on DuckDB, against one bare query of their columns.

    python benchmarks/drift.py [--shards 1095] [--columns 200]

Each time includes opening the database, and the command's includes starting Python. A column is added every 100 days.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import duckdb

import dayfold
from dayfold.model.events import Statement

SOURCE = "table:events_*"
TYPES = ("varchar", "bigint", "double", "timestamp", "struct(name varchar, amount double)[]")


def make(path, shards, columns):
    with duckdb.connect(path) as db:
        db.execute("begin")
        for n in range(shards):
            typed = ", ".join(f"c{index} {TYPES[index % len(TYPES)]}" for index in range(columns + n // 100))
            db.execute(f"create table events_{date(2023, 1, 1) + timedelta(n):%Y%m%d} ({typed})")
        db.execute("commit")


def floor(path):
    with duckdb.connect(path) as db:
        db.execute("select count(distinct (column_name, data_type, is_nullable)) from duckdb_columns()").fetchall()


def command(path):
    subprocess.run([sys.executable, "-m", "dayfold", "drift", SOURCE, "--db", path], check=True, capture_output=True)


def timed(work, path):
    started = time.perf_counter()
    work(path)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shards", type=int, default=1095)
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    statements = []

    def function(path):
        heard = []
        result = dayfold.drift(SOURCE, db=path, listener=heard.append)
        assert len(result.changes) == (given.shards - 1) // 100
        statements.append(sum(isinstance(event, Statement) for event in heard))

    with tempfile.TemporaryDirectory() as folder:
        fresh, copy = Path(folder, "fresh.duckdb"), Path(folder, "copy.duckdb")
        make(fresh, given.shards, given.columns)
        least = statistics.median(timed(floor, fresh) for _ in range(given.repeats))
        print(f"{'floor':<22}{least:6.2f} s")
        for work in (function, command):
            runs = []
            for _ in range(given.repeats):
                shutil.copy(fresh, copy)
                runs.append((timed(work, copy), timed(work, copy)))
            for name, seconds in zip(
                ("first run", "rerun"), map(statistics.median, zip(*runs, strict=True)), strict=True
            ):
                print(f"{f'{work.__name__}, {name}':<22}{seconds:6.2f} s {seconds / least:5.1f} x floor")
    print(f"statements: {statements[0]} in the first run, {statements[1]} in a rerun")


if __name__ == "__main__":
    main()
