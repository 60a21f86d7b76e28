"""Rows to and from the server in bulk, as CSV through COPY."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING

import psycopg
from psycopg.copy import QueuedLibpqWriter

from dayfold.engines.base import Row
from dayfold.engines.postgres.dialect import ANY_NUMBER
from dayfold.model.names import TableName
from dayfold.model.types import MOST_DIGITS, NESTED, Kind, Schema, Type
from dayfold.sql import Sql, func, sql, verbatim

if TYPE_CHECKING:
    import pyarrow as pa

    from dayfold.engines.duckdb import DuckDB


def spelled(workbench: DuckDB, rows: Sql | TableName, schema: Schema) -> Iterator[pa.RecordBatch]:
    """The rows in types that Arrow writes as the server reads them."""

    def value(cell: Sql, type_: Type) -> Sql:
        if type_.kind is Kind.BINARY:
            return sql("chr(92) || 'x' || hex(:cell)", cell=cell)
        plain = func("to_json", cell) if type_.kind in NESTED else cell
        return plain if type_.kind is Kind.INTEGER else sql("cast(:plain as text)", plain=plain)

    values = [value(verbatim(f"#{place}"), column.type) for place, column in enumerate(schema, 1)]
    return workbench.batches(sql("select :values from :rows as r", values=values, rows=rows))


def tallied(batches: Iterable[pa.RecordBatch], place: int, counts: Counter[date]) -> Iterator[pa.RecordBatch]:
    """Count the days in a column as the rows pass, which spares the server reading them again."""
    for batch in batches:
        for found in batch.column(place).value_counts().to_pylist():
            counts[date.fromisoformat(found["values"])] += found["counts"]
        yield batch


def upload(db: psycopg.Connection[Row], statement: str, batches: Iterable[pa.RecordBatch]) -> None:
    """Text is always quoted, so that an empty one is not NULL and none is read as the end of the data."""
    import pyarrow as pa
    from pyarrow import csv

    # The writer's own thread keeps the server busy while the next batch is made.
    with db.cursor() as cursor, cursor.copy(statement, writer=QueuedLibpqWriter(cursor)) as copy:
        for batch in batches:
            buffer = pa.BufferOutputStream()
            csv.write_csv(batch, buffer, csv.WriteOptions(include_header=False))
            copy.write(memoryview(buffer.getvalue()).cast("B"))


def download(db: psycopg.Connection[Row], query: str, schema: Schema) -> pa.Table:
    import pyarrow as pa
    from pyarrow import csv

    buffer = io.BytesIO()
    with db.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)") as copy:
        for block in copy:
            buffer.write(block)
    places = [str(index) for index in range(len(schema))]
    texts = csv.read_csv(
        pa.BufferReader(buffer.getbuffer()),
        csv.ReadOptions(column_names=places, block_size=min(buffer.tell() + 1, 1 << 30)),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(places, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    ).slice(1)
    columns = [_typed(text, column.type) for text, column in zip(texts.columns, schema, strict=True)]
    return pa.table(columns, names=[column.name for column in schema])


def _typed(text: pa.ChunkedArray, type_: Type) -> pa.ChunkedArray | pa.Array:
    """A column stays text if Arrow has no type for it, or none that holds its values, such as the date `infinity`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    plain = {
        Kind.INTEGER: pa.int64(),
        Kind.FLOAT: pa.float64(),
        Kind.DATE: pa.date32(),
        Kind.TIMESTAMP: pa.timestamp("us"),
        Kind.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
    }
    try:
        match type_.kind:
            case Kind.BOOLEAN:
                return pc.equal(text, "t")
            case Kind.BINARY:
                return pa.array([value and bytes.fromhex(value[2:]) for value in text.to_pylist()], pa.binary())
            case Kind.TIME:
                return pc.utf8_replace_slice(text, 0, 0, "1970-01-01 ").cast(pa.timestamp("us")).cast(pa.time64("us"))
            case Kind.DECIMAL if type_.digits + type_.scale > MOST_DIGITS or str(type_) == str(ANY_NUMBER):
                return pa.array([value and Decimal(value) for value in text.to_pylist()])
            case Kind.DECIMAL:
                return text.cast(pa.decimal128(type_.digits + type_.scale, type_.scale))
        return text.cast(plain.get(type_.kind, pa.string()))
    except (pa.ArrowInvalid, TypeError):
        return text
