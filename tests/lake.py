"""A fresh schema on any engine, with short ways to make tables and to look at them."""

import secrets
from collections import Counter

from dayfold.engines import Publication, ReplaceTable, Session, connect
from dayfold.model.names import TableName
from dayfold.model.types import Column, parse_type
from dayfold.sql import as_, internal, name, sql, values
from tests import model


class Lake:
    def __init__(self, db):
        self.db = db
        self.schema = f"test_{secrets.token_hex(4)}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.engine() as engine:
            schema = TableName(engine.resolve(TableName("any", self.schema)).schema)
            engine.execute(f"DROP SCHEMA IF EXISTS {engine.dialect.table(schema)} CASCADE")

    def __getitem__(self, table):
        """A table's name as a user would type it."""
        return f"{self.schema}.{table}"

    def engine(self, **session):
        return connect(self.db, Session(**session))

    def table(self, engine, table):
        return engine.resolve(TableName(table, self.schema))

    def make(self, columns, **tables):
        """Make or replace tables: `make({"id": "integer", "plan": "text"}, members=[(1, "free")])`."""
        typed = [Column(column, parse_type(type_)) for column, type_ in columns.items()]
        cells = tuple(Column(f"c{index}", column.type) for index, column in enumerate(typed))
        with self.engine() as engine:
            schema = engine.dialect.stored(tuple(typed))
            named = [as_(internal(cell.name), name(column.name)) for cell, column in zip(cells, schema, strict=True)]
            for table, rows in tables.items():
                query = sql(
                    "select :named from :rows as r where :any",
                    named=named,
                    rows=values(cells, rows or [[None] * len(cells)]),
                    any=bool(rows),
                )
                engine.publish(Publication(self.table(engine, table), schema, query, ReplaceTable()))

    def run(self, template, table):
        """Run standard SQL in which `:table` stands for the table."""
        with self.engine() as engine:
            engine.execute(sql(template, table=self.table(engine, table)))

    def rows(self, table, *columns):
        """A table's rows, as a Counter of tuples of the columns named, or of all."""
        with self.engine() as engine:
            return bag(engine.arrow(sql("select * from :table", table=self.table(engine, table))), *columns)

    def history(self, table):
        """In the form that `model.expected` gives."""
        with self.engine() as engine:
            return model.actual(engine.arrow(sql("select * from :table", table=self.table(engine, table))).to_pylist())

    def tables(self):
        with self.engine() as engine:
            everything = TableName("", self.table(engine, "any").schema)
            return sorted(entry.table.name.lower() for entry in engine.tables(everything))


def bag(arrow, *columns):
    """An Arrow table's rows, whatever their order and the case of their columns."""
    found = {column.lower(): arrow[column].to_pylist() for column in arrow.column_names}
    return Counter(zip(*(found[column.lower()] for column in columns or found), strict=True))
