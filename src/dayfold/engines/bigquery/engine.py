"""The BigQuery engine. Each query of its metadata is billed as 10 MB and takes about a second."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from google.api_core.exceptions import NotFound
from google.cloud.bigquery import (
    DEFAULT_RETRY,
    Client,
    Dataset,
    DatasetReference,
    LoadJobConfig,
    QueryJob,
    QueryJobConfig,
    SchemaField,
    Table,
    TableReference,
)
from google.cloud.bigquery.table import RowIterator

from dayfold.engines.base import Access, Content, Publication, ReplacePartitions, ReplaceTable, Row, Session, TableInfo
from dayfold.engines.bigquery.dialect import BigQueryDialect, column_protections, schema_of
from dayfold.engines.bigquery.driver import BigQueryAddress, translated
from dayfold.engines.bigquery.layout import layout_of_new
from dayfold.engines.cloud import CloudWarehouse, batches, protected
from dayfold.engines.remote import RemoteFiles
from dayfold.engines.warehouse import SCRATCH_NAME
from dayfold.model.addresses import DatabaseUrl
from dayfold.model.errors import EngineError, UsageError
from dayfold.model.names import TableName
from dayfold.model.types import Column, Schema
from dayfold.sql import Dialect, Sql, as_, name, sql, verbatim

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

_RETRY = DEFAULT_RETRY.with_timeout(20)  # of one request, which the client makes safe to repeat
_MOST_URIS = 10_000
_TABLES_A_QUERY = 500  # the information schema refuses a query that touches 1,000
_STORED_TABLE = 1  # `type` in __TABLES__, which also lists views and external tables


class BigQuery(CloudWarehouse):
    def __init__(self, url: DatabaseUrl, session: Session) -> None:
        super().__init__(session)
        self.dialect = BigQueryDialect()
        self._address = BigQueryAddress.parse(url)
        self._location = self._address.location
        self._datasets: dict[tuple[str | None, str | None], Dataset] = {}

    def _translated(self) -> AbstractContextManager[None]:
        return translated()

    @cached_property
    def _client(self) -> Client:
        client = self._address.connect()
        self._closing.callback(client.close)
        return client

    def _config(self, **settings: object) -> QueryJobConfig:
        if self._address.dataset:
            settings["default_dataset"] = DatasetReference(self._client.project, self._address.dataset)
        return QueryJobConfig(**settings)

    def _query(self, text: str, **settings: object) -> RowIterator:
        """The client would run a failed job again by itself, even a script whose first half took effect."""
        return self._client.query_and_wait(
            text,
            job_config=self._config(**settings),
            location=self._location,
            retry=_RETRY,
            job_retry=None,  # type: ignore[arg-type]
        )

    def _planned(self, query: Sql) -> QueryJob:
        """A dry run on the service, which is free."""
        text = self.dialect.render(query)
        return self._called(
            lambda: self._client.query(text, self._config(dry_run=True), location=self._location, retry=_RETRY)
        )

    def _send(self, statement: str) -> list[Row]:
        return [row.values() for row in self._query(statement)]

    def _run(self, statement: str) -> None:
        """A script that was turned down halfway has had effects."""
        if ";" in re.sub(r"'(?:[^'\\\n]|\\.)*+'", "", statement).rstrip().rstrip(";"):
            with self._masking(), translated():
                self._send(statement)
        else:
            super()._run(statement)

    def _send_for_arrow(self, query: str) -> pa.Table:
        return self._query(query).to_arrow(create_bqstorage_client=False)

    def _send_for_chunks(self, query: str) -> Iterator[pa.Table]:
        import pyarrow as pa

        rows = self._query(query)
        if rows.total_rows == 0:
            yield rows.to_arrow(create_bqstorage_client=False)
        else:
            yield from (pa.Table.from_batches([page]) for page in rows.to_arrow_iterable())

    def columns_of(self, query: Sql) -> Schema:
        return schema_of(self._planned(query).schema or ())

    def resolve(self, table: TableName) -> TableName:
        dataset = table.schema or self._address.dataset
        if not dataset:
            raise UsageError(f"{table} has no dataset. Write DATASET.{table}, or use bigquery://PROJECT/DATASET.")
        if re.search(r"[`\\\n]", f"{table.catalog}{dataset}{table.name}"):
            raise UsageError(f"{str(table)!r} is not a name that BigQuery allows.")
        home = self._address.project or (None if self.session.offline else self._called(lambda: self._client.project))
        resolved = TableName(table.name, dataset, None if table.catalog == home else table.catalog)
        # A query cannot span locations, so new datasets go where the first one that we meet is.
        for known in (TableName("", self._address.dataset), resolved):
            if self._location is None and known.schema and (found := self._dataset(known)):
                self._location = found.location
        return resolved

    def _reference(self, table: TableName) -> TableReference:
        return TableReference(DatasetReference(table.catalog or self._client.project, table.schema or ""), table.name)

    def _found(self, get: Callable[[], T]) -> T | None:
        def attempt() -> T | None:
            try:
                return get()
            except NotFound:
                return None

        return None if self.session.offline else self._called(attempt)

    def _dataset(self, table: TableName) -> Dataset | None:
        key = table.catalog, table.schema
        found = self._datasets.get(key) or self._found(
            lambda: self._client.get_dataset(f"{table.catalog or self._client.project}.{table.schema}", retry=_RETRY)
        )
        return found and self._datasets.setdefault(key, found)

    def _table(self, table: TableName) -> Table | None:
        return self._found(lambda: self._client.get_table(self._reference(table), retry=_RETRY))

    def _create_schema_of(self, table: TableName) -> None:
        """Even IF NOT EXISTS takes the permission to create."""
        if not self._dataset(table):
            super()._create_schema_of(table)

    def _create_empty(self, table: TableName, schema: Schema, partition_by: str | None) -> str:
        layout = f" PARTITION BY {self.dialect.quote(partition_by)}" if partition_by else ""
        return super()._create_empty(table, schema, partition_by) + layout

    def add_columns(self, table: TableName, columns: Schema) -> None:
        """In one statement, since a table takes only five changes in ten seconds."""
        added = ", ".join(f"ADD COLUMN IF NOT EXISTS {self.dialect.column_list((column,))}" for column in columns)
        self._ensure(f"ALTER TABLE {self.dialect.table(table)} {added}", f"Add columns to {table}.")

    def describe(self, table: TableName) -> Schema | None:
        found = self._table(table)
        return schema_of(found.schema) if found else None

    def describe_all(self, tables: Sequence[TableName]) -> Mapping[TableName, Schema]:
        """Most shards are alike, so one table of each shape is asked for its nested fields."""
        if not tables or not self._dataset(tables[0]):
            return {}
        shapes: dict[str, str] = {}
        for batch in batches(tables, _TABLES_A_QUERY):
            shapes.update(self.fetch(_shapes(self.dialect, batch)))
        present = [table for table in tables if table.name in shapes]
        samples, describe = {shapes[table.name]: table for table in present}, cache(self.describe)
        return {table: schema for table in present if (schema := describe(samples[shapes[table.name]]))}

    def tables(self, prefix: TableName) -> list[TableInfo]:
        listed = self.fetch(_listing(prefix)) if self._dataset(prefix) else []
        return [
            TableInfo(
                replace(prefix, name=table),
                Content(f"{modified}/{rows}", size) if kind == _STORED_TABLE else Content(),
            )
            for table, kind, modified, rows, size in listed
        ]

    def partitions(self, table: TableName, column: Column) -> Mapping[date, Content] | None:
        found = self._table(table)
        layout = found.time_partitioning if found and not found.streaming_buffer else None
        if not layout or layout.type_ not in ("DAY", "HOUR") or (layout.field or "").lower() != column.name.lower():
            return None
        return _days_of(self.fetch(_partition_listing(self.dialect, table)))

    def scratch(self, query: Sql, purpose: str, comment: str) -> TableName:
        table = super().scratch(query, purpose, comment)
        self._note_cost(query)
        return table

    def _note_cost(self, *queries: Sql) -> None:
        """Put above a dry run's latest statement what BigQuery would bill for the queries in it."""
        if self.session.access is not Access.DRY_RUN or self.session.offline:
            return
        known = [query for query in queries if not SCRATCH_NAME.search(self.dialect.render(query))]
        try:
            size = sum(self._planned(query).total_bytes_processed or 0 for query in known)
            note = f"Would bill {size:,} bytes" + ("" if len(known) == len(queries) else ", plus the scratch it reads")
        except EngineError:  # it reads a table that this run has yet to make
            note = "The bytes billed are not known beforehand"
        self.script[-1] = f"-- {note}.\n{self.script[-1]}"

    def _publish(self, publication: Publication) -> None:
        target, slice_ = publication.target, publication.replaces
        typed = [as_(self._cast(name(column.name), column.type), name(column.name)) for column in publication.schema]
        rows = sql("select :typed from :rows as dayfold_rows", typed=typed, rows=publication.rows)
        present = self._table(target) if isinstance(slice_, ReplaceTable) else None
        if isinstance(slice_, ReplaceTable) and not present:
            self.create_schema_of(target)
            self._ensure(self._creation(publication, rows), publication.comment)
        elif present and not self._same_columns(schema_of(present.schema), publication.schema):
            self._rebuild(publication, rows, present)
        else:
            self._ensure(";\n".join(self._commented(*part) for part in self._replacement(publication, rows)), "")
            scanned = (
                slice_.condition() if isinstance(slice_, ReplacePartitions) else not isinstance(slice_, ReplaceTable)
            )
            self._note_cost(rows, sql("select * from :target where :scanned", target=target, scanned=scanned))
            return
        self._note_cost(rows)

    def _creation(self, publication: Publication, rows: Sql) -> str:
        layout = layout_of_new(publication, self.dialect)
        return f"CREATE OR REPLACE TABLE {self.dialect.table(publication.target)}{layout} AS {self._printed(rows)}"

    def _rebuild(self, publication: Publication, rows: Sql, present: Table) -> None:
        """CREATE OR REPLACE would drop the table's grants. A job that overwrites it is as atomic, and keeps them."""
        target = publication.target
        if self._has_row_policies(target) or column_protections(present.schema):
            raise protected(target, "policy tags or row access policies")
        if self.session.access is Access.DRY_RUN:
            self.execute(self._creation(publication, rows), f"{publication.comment} A job overwrites the table.")
            return
        text = self._announced(rows)
        layout = {"time_partitioning": present.time_partitioning, "clustering_fields": present.clustering_fields}
        self._called(lambda: self._query(text, destination=present, write_disposition="WRITE_TRUNCATE", **layout))

    def _has_row_policies(self, table: TableName) -> bool:
        statistics = self._planned(sql("select 1 from :table", table=table))._properties.get("statistics", {})
        return bool(statistics.get("rowLevelSecurityStatistics"))

    def _protections(self, table: TableName) -> set[str]:
        """A table's own grants only add readers, but IAM can deny access by a table's tags."""
        found = self._table(table)
        if found is None:
            return set()
        tags = {f"tag {key}={value}" for key, value in found.to_api_repr().get("resourceTags", {}).items()}
        rows = {"row access policies"} if self._has_row_policies(table) else set()
        return column_protections(found.schema) | tags | rows

    def _load(self, parquet: Path, schema: Schema) -> TableName:
        from pyarrow.parquet import read_metadata

        table, rows = self._new_scratch("upload"), read_metadata(parquet).num_rows
        if not rows or self.session.access is Access.DRY_RUN:
            self.create(table, schema)
            if rows:
                self.script[-1] = f"-- A load job, which is free, fills this with {rows:,} rows.\n{self.script[-1]}"
            return table
        fields = [SchemaField(column.name, self.dialect.type_name(column.type)) for column in schema]
        config = LoadJobConfig(source_format="PARQUET", schema=fields, write_disposition="WRITE_TRUNCATE")

        def upload() -> int:
            with parquet.open("rb") as file:
                job = self._client.load_table_from_file(
                    file,
                    self._reference(table),
                    size=parquet.stat().st_size,
                    location=self._location,
                    job_config=config,
                )
            job.result(retry=_RETRY)
            return int(job.output_rows or 0)

        if (loaded := self._called(upload)) != rows:
            raise EngineError(f"BigQuery loaded {loaded} of {rows} rows. Nothing was published. Run this again.")
        return table

    def _load_remote(self, files: RemoteFiles) -> TableName | None:
        urls = [re.sub("^gcs://", "gs://", url) for url in files.urls]
        reachable = len(urls) <= _MOST_URIS and all(url.startswith("gs://") and "*" not in url for url in urls)
        # Parquet loads take only the classic column names.
        if not reachable or not all(re.fullmatch("[A-Za-z][A-Za-z0-9_]*", column.name) for column in files.schema):
            return None
        table, config = self._new_scratch("upload"), _remote_config(files)
        statement = verbatim(self._load_data(table, urls, files))
        if self.session.access is Access.DRY_RUN:
            self.execute(statement, "Load the files from the object store.")
            return table

        def load() -> int:
            job = self._client.load_table_from_uri(
                urls, self._reference(table), location=self._location, job_config=config, retry=_RETRY
            )
            job.result(retry=_RETRY)
            return int(job.input_files or 0)

        return table if self._called(load) == len(urls) else None

    def _load_data(self, table: TableName, urls: Sequence[str], files: RemoteFiles) -> str:
        """A load job, spelled as SQL."""
        text, csv = self.dialect.literal, files.csv
        columns, options = "", "format = 'PARQUET', decimal_target_types = ['NUMERIC', 'BIGNUMERIC']"
        if csv:
            columns = f" ({self.dialect.column_list(files.schema)})"
            options = (
                f"format = 'CSV', field_delimiter = {text(csv.delimiter)}, quote = {text(csv.quote)}, "
                f"skip_leading_rows = {csv.header_rows}, allow_quoted_newlines = TRUE"
            )
        uris = ", ".join(map(text, urls))
        return f"LOAD DATA OVERWRITE {self.dialect.table(table)}{columns} FROM FILES ({options}, uris = [{uris}])"


def _remote_config(files: RemoteFiles) -> LoadJobConfig:
    if files.csv is None:
        return LoadJobConfig(
            source_format="PARQUET", decimal_target_types=["NUMERIC", "BIGNUMERIC"], write_disposition="WRITE_TRUNCATE"
        )
    return LoadJobConfig(
        source_format="CSV",
        schema=[SchemaField(column.name, "STRING") for column in files.schema],
        field_delimiter=files.csv.delimiter,
        quote_character=files.csv.quote,
        skip_leading_rows=files.csv.header_rows,
        allow_quoted_newlines=True,
        write_disposition="WRITE_TRUNCATE",
    )


def _listing(prefix: TableName) -> Sql:
    """Unlike the information schema, __TABLES__ has the times of any number of tables."""
    return sql(
        "select table_id, type, last_modified_time, row_count, size_bytes from :tables "
        "where starts_with(lower(table_id), lower(:prefix))",
        tables=replace(prefix, name="__TABLES__"),
        prefix=prefix.name,
    )


def _shapes(dialect: Dialect, tables: Sequence[TableName]) -> Sql:
    """Each table's name, and a digest that is the same for tables with the same columns."""
    return verbatim(
        "SELECT table_name, TO_HEX(MD5(STRING_AGG(CONCAT(column_name, ' ', data_type, ' ', is_nullable), ',' "
        f"ORDER BY ordinal_position))) FROM {_view(dialect, tables[0], 'COLUMNS')} "
        f"WHERE table_name IN ({', '.join(dialect.literal(table.name) for table in tables)}) GROUP BY table_name"
    )


def _partition_listing(dialect: Dialect, table: TableName) -> Sql:
    return verbatim(
        "SELECT partition_id, last_modified_time, total_rows, total_logical_bytes "
        f"FROM {_view(dialect, table, 'PARTITIONS')} WHERE table_name = {dialect.literal(table.name)} "
        "AND (total_rows > 0 OR partition_id LIKE '%UNPARTITIONED%' AND total_rows IS NULL) ORDER BY partition_id"
    )


def _days_of(partitions: Sequence[Row]) -> Mapping[date, Content] | None:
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
