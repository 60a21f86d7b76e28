"""The queries of BigQuery's metadata, each of which is billed as 10 MB and takes a second or so."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

from dayfold.engines.base import Row
from dayfold.engines.catalog import Content
from dayfold.model.names import TableName
from dayfold.sql import Dialect, Sql, sql, verbatim

TABLES_A_QUERY = 500  # the information schema refuses a query that touches 1,000
STORED_TABLE = 1  # `type` in __TABLES__, which also lists views and external tables


def listing(prefix: TableName) -> Sql:
    """Unlike the information schema, __TABLES__ has the times of any number of tables."""
    return sql(
        "select table_id, type, last_modified_time, row_count, size_bytes from :tables "
        "where starts_with(lower(table_id), lower(:prefix))",
        tables=replace(prefix, name="__TABLES__"),
        prefix=prefix.name,
    )


def shapes(dialect: Dialect, tables: Sequence[TableName]) -> Sql:
    """Each table's name, and a digest that is the same for tables with the same columns."""
    return verbatim(
        "SELECT table_name, TO_HEX(MD5(STRING_AGG(CONCAT(column_name, ' ', data_type, ' ', is_nullable), ',' "
        f"ORDER BY ordinal_position))) FROM {_view(dialect, tables[0], 'COLUMNS')} "
        f"WHERE table_name IN ({', '.join(dialect.literal(table.name) for table in tables)}) GROUP BY table_name"
    )


def partition_listing(dialect: Dialect, table: TableName) -> Sql:
    return verbatim(
        "SELECT partition_id, last_modified_time, total_rows, total_logical_bytes "
        f"FROM {_view(dialect, table, 'PARTITIONS')} WHERE table_name = {dialect.literal(table.name)} "
        "AND (total_rows > 0 OR partition_id LIKE '%UNPARTITIONED%' AND total_rows IS NULL) ORDER BY partition_id"
    )


def days_of(partitions: Sequence[Row]) -> Mapping[date, Content] | None:
    """From daily or hourly partitions. A modified time can miss a deletion, so the stamp has the row count too."""
    days: dict[date, Content] = {}
    for partition, modified, rows, size in partitions:
        if not partition.isdecimal():
            return None
        day = date.fromisoformat(partition[:8])
        before = days.get(day, Content(""))
        days[day] = Content(f"{before.stamp}{modified}/{rows};", before.size + (size or 0))
    return days


def _view(dialect: Dialect, table: TableName, view: str) -> str:
    return f"{dialect.table(TableName(table.schema or '', table.catalog))}.INFORMATION_SCHEMA.{view}"
