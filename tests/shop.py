"""A project in a temporary folder, with short ways to write it, run it and look at its tables."""

from datetime import UTC, date, datetime, timedelta

import dayfold
from dayfold.engines import Access, Session, connect
from dayfold.model.names import TableName
from dayfold.sql import sql
from tests.lake import bag


def day(number):
    """Day 1 is 2024-01-01."""
    return date(2023, 12, 31) + timedelta(number)


def days(first, last):
    return [day(number) for number in range(first, last + 1)]


def built(result):
    return {node.name: list(node.built) for node in result.nodes if node.built}


def states(result):
    return {node.name: node.state for node in result.nodes}


class Shop:
    def __init__(self, root, db=None, schema=None, settings=""):
        self.root, self.schema, self.db = root, schema, db or str(root / "shop.duckdb")
        self.due = 5
        target = f"db: '{self.db}'" + (f", schema: {schema}" if schema else "")
        self.write("dayfold.yml", f"name: shop\nretry_seconds: 0\ntargets:\n  dev: {{{target}}}\n{settings}")

    @property
    def now(self):
        return datetime.combine(day(self.due + 1), datetime.min.time(), UTC) + timedelta(hours=6)

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text, encoding="utf-8")

    def step(self, name, text, materialized="daily", **options):
        config = ", ".join(f"{option}={value!r}" for option, value in {"materialized": materialized, **options}.items())
        self.write(f"steps/{name}.sql", f"{{{{ config({config}) }}}}\n{text}")

    def drop(self, feed, number, text):
        self.write(f"data/{feed}/{day(number):%Y%m%d}/part.csv", text)

    def run(self, *select, **options):
        return dayfold.run(select, **{"project": self.root, "now": self.now, **options})

    def ran(self, *select, **options):
        """The days built by a run that has to succeed."""
        result = self.run(*select, **options)
        result.raise_for_status()
        return built(result)

    def status(self, **options):
        return dayfold.status(project=self.root, now=self.now, **options)

    def grid(self):
        """For each node, the first letter of each day's state from day 1 on."""
        status = self.status()
        shown = days(1, (status.last - day(0)).days)
        return {node.name: "".join((node.state_on(each) or " ")[0] for each in shown) for node in status.nodes}

    def execute(self, *statements):
        with connect(self.db, Session()) as engine:
            for statement in statements:
                engine.execute(statement)

    def rows(self, table, *columns):
        with connect(self.db, Session(Access.READ)) as engine:
            name = engine.resolve(TableName(table, self.schema) if self.schema else TableName.parse(table))
            return bag(engine.arrow(sql("select * from :table", table=name)), *columns)
