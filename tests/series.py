"""A folder of dumps and its history on DuckDB, small enough that a test is a few lines."""

import csv
import json
import shutil
from datetime import datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import dayfold
from tests import model


def day(number):
    return datetime(2024, 1, 1) + timedelta(number - 1)


def _as_json(value):
    return json.loads(str(value)) if isinstance(value, Decimal) else str(value)


class Series:
    def __init__(self, root):
        self.folder = root / "members"
        self.db = root / "test.duckdb"

    def path(self, number, name="part.csv"):
        return self.folder / f"{day(number):%Y%m%d}" / name

    def write(self, number, text, name="part.csv"):
        """Rows are separated by ` / `."""
        self.path(number).parent.mkdir(parents=True, exist_ok=True)
        self.path(number, name).write_text(text.replace(" / ", "\n") + "\n", encoding="utf-8")

    def write_all(self, *texts):
        for number, text in enumerate(texts, 1):
            if text is not None:
                self.write(number, text)

    def write_rows(self, number, columns, rows, name="part.csv"):
        """The name's ending gives the format: csv, json or parquet."""
        path = self.path(number, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".parquet":
            pq.write_table(pa.table({column: [row[column] for row in rows] for column in columns}), path)
        elif path.suffix == ".json":
            path.write_text(json.dumps(rows, default=_as_json), encoding="utf-8")
        else:
            with path.open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, columns)
                writer.writeheader()
                writer.writerows(rows)

    def delete(self, number):
        shutil.rmtree(self.path(number).parent)

    def fold(self, key="id", **options):
        return dayfold.fold(self.folder, key, db=self.db, **options)

    def call(self, function, *arguments, **options):
        return function("members_history", *arguments, db=self.db, **options)

    def query(self, statement):
        with duckdb.connect(self.db) as db:
            return db.execute(statement).fetchall()

    def tables(self):
        return sorted(name for (name,) in self.query("select table_name from duckdb_tables()"))

    def stored(self):
        with duckdb.connect(self.db) as db:
            return model.actual(db.sql("from members_history").to_arrow_table().to_pylist())

    def versions(self, columns="id, v"):
        """The columns, then the numbers of the days on which the version starts and ends."""
        return self.query(
            f"""select {columns}, date_diff('day', date '2023-12-31', dbt_valid_from),
                       date_diff('day', date '2023-12-31', dbt_valid_to)
                from members_history order by id, dbt_valid_from"""
        )
