"""Snowflake's results in our terms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from snowflake.connector.constants import FIELD_ID_TO_NAME
from snowflake.connector.cursor import ResultMetadata, SnowflakeCursor

from dayfold.engines.snowflake.dialect import type_of
from dayfold.model.types import MOST_DIGITS, Column, Kind, Schema

if TYPE_CHECKING:
    import pyarrow as pa


def schema_of(description: Sequence[ResultMetadata]) -> Schema:
    return tuple(Column(c.name, type_of(FIELD_ID_TO_NAME[c.type_code], c.precision, c.scale)) for c in description)


def arrow_of(cursor: SnowflakeCursor) -> pa.Table:
    """The driver's own Arrow needs pandas, and sizes each integer column by the values that it happens to hold."""
    import pyarrow as pa

    by_kind = {
        Kind.BOOLEAN: pa.bool_(),
        Kind.INTEGER: pa.int64(),
        Kind.FLOAT: pa.float64(),
        Kind.DATE: pa.date32(),
        Kind.TIME: pa.time64("us"),
        Kind.TIMESTAMP: pa.timestamp("us"),
        Kind.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
        Kind.TEXT: pa.string(),
        Kind.JSON: pa.string(),
        Kind.BINARY: pa.binary(),
    }

    def array(column: Column, cells: Sequence[object]) -> pa.Array:
        type_ = column.type
        if type_.kind is Kind.DECIMAL:
            return pa.array(cells, pa.decimal128(type_.digits + type_.scale, type_.scale))
        try:
            return pa.array(cells, by_kind.get(type_.kind))
        except OverflowError:  # Snowflake's integers have 38 digits
            return pa.array(cells, pa.decimal128(MOST_DIGITS))

    schema = schema_of(cursor.description)
    columns = list(zip(*cursor.fetchall(), strict=True)) or [()] * len(schema)
    return pa.table(list(map(array, schema, columns)), names=[column.name for column in schema])
