"""The Snowflake engine."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from snowflake.connector import SnowflakeConnection

from dayfold.engines.base import OWN_SCHEMA, Access, Content, Publication, ReplaceTable, Row, Session, TableInfo
from dayfold.engines.chunks import with_same_types
from dayfold.engines.cloud import CloudWarehouse, batches, protected
from dayfold.engines.remote import RemoteFiles
from dayfold.engines.retry import TransientError, retried
from dayfold.engines.snowflake.dialect import SnowflakeDialect, folded, type_of
from dayfold.engines.snowflake.driver import (
    MOST_FILES,
    SnowflakeAddress,
    arrow_of,
    check_loaded,
    chunks_of,
    copy,
    revocation,
    schema_of,
)
from dayfold.model.addresses import DatabaseUrl
from dayfold.model.errors import DayfoldError, EngineError, UsageError
from dayfold.model.names import TableName
from dayfold.model.types import Column, Schema
from dayfold.sql import Sql, name, sql, verbatim

if TYPE_CHECKING:
    import pyarrow as pa

_TABLES_A_QUERY = 250  # the information schema refuses a query that would return too much

_TABLES = """
select table_name, bytes, row_count, last_altered from :tables
where table_schema = :schema and left(upper(table_name), :length) = upper(:prefix)
"""
_COLUMNS = """
select table_name, column_name, data_type, numeric_precision, numeric_scale, collation_name, is_nullable
from :columns
where table_schema = :schema and table_name in (:names)
order by table_name, ordinal_position
"""


class Snowflake(CloudWarehouse):
    def __init__(self, url: DatabaseUrl, session: Session) -> None:
        super().__init__(session)
        self.dialect = SnowflakeDialect()
        self._address = SnowflakeAddress.parse(url)
        self._transacting = threading.Lock()
        self._resolved: dict[TableName, TableName] = {}
        self._listed_schemas: dict[str | None, set[str]] = {}

    def _translated(self) -> AbstractContextManager[None]:
        return self._address.translated()

    def _connect(self) -> SnowflakeConnection:
        connection = self._address.connect()
        self._closing.callback(connection.close)
        return connection

    @cached_property
    def _connection(self) -> SnowflakeConnection:
        return self._connect()

    @cached_property
    def _second_connection(self) -> SnowflakeConnection:
        return self._connect()

    @cached_property
    def _home(self) -> tuple[str | None, str]:
        """The database and schema that the session began in."""
        if self.session.offline:
            database, schema = (self._address.options.get(part) for part in ("database", "schema"))
            return database and folded(database), folded(schema or "public")
        database, schema = self._called(lambda: (self._connection.database, self._connection.schema))
        if not database:
            raise UsageError(
                "The Snowflake session has no database: none was named, or the role may not use it. Nothing was "
                "written. Name one as in snowflake://USER@ACCOUNT/DATABASE."
            )
        return database, schema or "PUBLIC"

    def _send(self, statement: str) -> list[Row]:
        return _rows(self._connection, statement)

    def _send_aside(self, statement: Sql) -> list[Row]:
        """A renewal inside the session's open transaction would be seen by nobody until it commits."""
        if not self._transacting.acquire(blocking=False):
            return self._called(lambda: _rows(self._second_connection, self.dialect.render(statement)))
        try:
            return super()._send_aside(statement)
        finally:
            self._transacting.release()

    def _send_for_arrow(self, query: str) -> pa.Table:
        with self._connection.cursor() as cursor:
            cursor.execute(query)
            return arrow_of(cursor, cursor.fetchall())

    def _send_for_chunks(self, query: str) -> Iterator[pa.Table]:
        with self._connection.cursor() as cursor:
            cursor.execute(query)
            yield from with_same_types(chunks_of(cursor))

    def columns_of(self, query: Sql) -> Schema:
        return schema_of(self._called(lambda: self._connection.cursor().describe(self.dialect.render(query))))

    def resolve(self, table: TableName) -> TableName:
        """A name means its upper-case form, as it does unquoted, unless only the form as given exists."""
        if table not in self._resolved:
            database, home = self._home
            catalog = None if table.catalog in (None, database) else folded(table.catalog or "")
            usual = TableName(
                folded(table.name), folded(table.schema or home), None if catalog == database else catalog
            )
            as_given = replace(usual, name=table.name, schema=table.schema or home)
            settled = self.session.offline or usual.schema == OWN_SCHEMA.upper()
            self._resolved[table] = usual if settled else self._existing(usual, as_given)
        return self._resolved[table]

    def _existing(self, usual: TableName, as_given: TableName) -> TableName:
        schemas = self._schemas_in(usual.catalog)
        if usual.schema not in schemas and as_given.schema in schemas:
            usual = replace(usual, schema=as_given.schema)
        if usual.name == as_given.name:
            return usual
        found = sql(
            "select table_name from :tables where table_schema = :schema and table_name in (:names)",
            tables=self._view(usual.catalog, "TABLES"),
            schema=usual.schema,
            names=[usual.name, as_given.name],
        )
        return replace(usual, name=as_given.name) if self.fetch(found) == [(as_given.name,)] else usual

    def _schemas_in(self, catalog: str | None) -> set[str]:
        if catalog not in self._listed_schemas:
            listing = sql("select schema_name from :schemata", schemata=self._view(catalog, "SCHEMATA"))
            self._listed_schemas[catalog] = {schema for (schema,) in self.fetch(listing)}
        return self._listed_schemas[catalog]

    def _view(self, catalog: str | None, view: str) -> TableName:
        return TableName(view, "INFORMATION_SCHEMA", catalog or self._home[0])

    def _create_schema_of(self, table: TableName) -> None:
        """Even IF NOT EXISTS takes the privilege to create, and a new schema becomes the session's current one."""
        if self.session.offline:
            super()._create_schema_of(table)
        elif table.schema and table.schema not in self._schemas_in(table.catalog):
            database, home = self._home
            super()._create_schema_of(table)
            if home in self._schemas_in(None):
                self._ensure(
                    f"USE SCHEMA {self.dialect.table(TableName(home, database))}", "Go back to the first schema."
                )
            elif table.catalog:
                self._ensure(f"USE DATABASE {self.dialect.quote(database or '')}", "Go back to the first database.")

    def tables(self, prefix: TableName) -> list[TableInfo]:
        view = self._view(prefix.catalog, "TABLES")
        listed = self.fetch(
            sql(_TABLES, tables=view, schema=prefix.schema, length=len(prefix.name), prefix=prefix.name)
        )
        # What stores no bytes, such as a view or an external table, can change without being altered.
        return [
            TableInfo(replace(prefix, name=table), Content(f"{altered}/{rows}/{size}", size) if size else Content())
            for table, size, rows, altered in listed
        ]

    def describe_all(self, tables: Sequence[TableName]) -> Mapping[TableName, Schema]:
        columns = defaultdict(list)
        for batch in batches([] if self.session.offline else tables, _TABLES_A_QUERY):
            view, names = self._view(batch[0].catalog, "COLUMNS"), [table.name for table in batch]
            for table, column, *type_, nullable in self.fetch(
                sql(_COLUMNS, columns=view, schema=batch[0].schema, names=names)
            ):
                columns[table].append(Column(column, type_of(*type_), nullable == "YES"))
        return {table: tuple(columns[table.name]) for table in tables if table.name in columns}

    def _create_as(self, table: TableName, query: Sql) -> Sql:
        """A transient table is not kept, and billed, for a week after it is dropped."""
        return sql("create or replace transient table :table as :query", table=table, query=query)

    def _publish(self, publication: Publication) -> None:
        rows = _in_order(publication)
        if isinstance(publication.replaces, ReplaceTable):
            present = self.describe(publication.target)
            if present is None or not self._same_columns(present, publication.schema):
                self._rebuild(publication, rows, exists=present is not None)
                return
        retried(lambda: self._transact(self._replacement(publication, rows)), repeatable=True)

    def _transact(self, statements: Sequence[tuple[str, str]]) -> None:
        with self._transacting:
            try:
                for statement, comment in statements:
                    self.execute(statement, comment)
            except BaseException:
                with suppress(DayfoldError):  # a failed statement leaves the transaction open
                    self._sent("ROLLBACK", repeatable=True)
                raise

    def _rebuild(self, publication: Publication, rows: Sql, *, exists: bool) -> None:
        target = publication.target
        if exists and self._has_policies(target):
            raise protected(target, "masking or row access policies")
        self.create_schema_of(target)
        names = {column.name for column in publication.schema}
        keys = [self.dialect.quote(key) if key in names else key for key in publication.declared.cluster_by]
        clustering = f"CLUSTER BY ({', '.join(keys)}) " if keys else ""
        self._ensure(
            f"CREATE OR REPLACE TABLE {self.dialect.table(target)} ({self.dialect.column_list(publication.schema)}) "
            f"{clustering}COPY GRANTS AS {self._printed(rows)}",
            publication.comment,
        )

    def create_private(self, table: TableName, schema: Schema, like: TableName) -> None:
        """Future grants are revoked while the table is empty, so what its owner grants afterwards stands."""
        is_used = self.describe(table) is not None and self.fetch(sql("select 1 from :table limit 1", table=table))
        if is_used:
            return
        self.create(table, schema)
        if self.session.access is Access.DRY_RUN:
            self.script[-1] = f"-- What future grants give on this table is then revoked.\n{self.script[-1]}"
            return
        [(role,)] = self.fetch(verbatim("SELECT CURRENT_ROLE()"))
        for kind, grantee in {(kind, grantee) for _, kind, grantee in self._grants(table, besides=role)}:
            with suppress(EngineError):  # in a managed access schema, only the schema's owner may revoke
                self.execute(revocation(self.dialect, table, kind, grantee), f"Keep {grantee} out of {table}.")
        others = self._readers(table, besides=role)
        if others and not self._has_policies(like):
            others -= self._readers(like, besides=role)
        if others:
            raise EngineError(
                f"{table} keeps the rows that are replaced in {like}, and {', '.join(sorted(others))} could read more "
                f"there than in {like}. No rows were written. Revoke these grants on {table}, then run this again."
            )

    def _grants(self, table: TableName, besides: str) -> list[tuple[str, str, str]]:
        """Each privilege on a table, with the kind and the name of its grantee."""
        shown = self.fetch(verbatim(f"SHOW GRANTS ON TABLE {self.dialect.table(table)}"))
        return [(privilege, kind, grantee) for _, privilege, _, _, kind, grantee, *_ in shown if grantee != besides]

    def _readers(self, table: TableName, besides: str) -> set[str]:
        grants = self._grants(table, besides)
        return {grantee for privilege, _, grantee in grants if privilege in ("SELECT", "OWNERSHIP")}

    def _has_policies(self, table: TableName) -> bool:
        table = replace(table, catalog=table.catalog or self._home[0])
        references = (
            f"SELECT 1 FROM TABLE({self.dialect.quote(table.catalog or '')}.INFORMATION_SCHEMA.POLICY_REFERENCES("
            f"REF_ENTITY_NAME => {self.dialect.literal(self.dialect.table(table))}, REF_ENTITY_DOMAIN => 'TABLE'))"
        )
        try:
            return bool(self.fetch(verbatim(references)))
        except TransientError:
            raise
        except EngineError:  # not every edition has policies
            return False

    def _empty_scratch(self, schema: Schema) -> TableName:
        table = self._new_scratch("upload")
        columns = self.dialect.column_list(self.dialect.stored(schema))
        self._ensure(
            f"CREATE OR REPLACE TRANSIENT TABLE {self.dialect.table(table)} ({columns})",
            "Create a table for the rows of the files.",
        )
        return table

    def _load(self, parquet: Path, schema: Schema) -> TableName:
        """Through the table's own stage, which needs no privilege and goes when the table does."""
        from pyarrow.parquet import read_metadata

        table = self._empty_scratch(schema)
        if rows := read_metadata(parquet).num_rows:
            stage = f"{table.schema}.%{table.name}"
            source = self.dialect.literal(f"file://{parquet.as_posix()}")
            self._ensure(
                f"PUT {source} @{stage} AUTO_COMPRESS = FALSE OVERWRITE = TRUE", "Send the rows from this machine."
            )
            self._copy(copy(self.dialect, self.dialect.table(table), stage), 1, rows)
        return table

    def _load_remote(self, files: RemoteFiles) -> TableName | None:
        root = self._stage_url
        urls = [url.replace("gs://", "gcs://", 1) if url.startswith("gs://") else url for url in files.urls]
        if not root or not all(url.startswith(root) for url in urls):
            return None
        table = self._empty_scratch(files.schema)
        for batch in batches([url.removeprefix(root) for url in urls], MOST_FILES):
            stage = f"{self.dialect.table(self._stage)}/"
            self._copy(copy(self.dialect, self.dialect.table(table), stage, batch, files.csv), len(batch))
        return table

    @cached_property
    def _stage(self) -> TableName:
        given = TableName.parse(self._address.stage or "")
        return TableName(
            folded(given.name), folded(given.schema or self._home[1]), given.catalog and folded(given.catalog)
        )

    @cached_property
    def _stage_url(self) -> str | None:
        """The folder that the external stage stands for."""
        url = self._address.stage and self._address.stage_url
        if self._address.stage and not url and not self.session.offline:
            schema = self.dialect.table(TableName(self._stage.schema or "", self._stage.catalog or self._home[0]))
            stages = self.fetch(verbatim(f"SHOW STAGES IN SCHEMA {schema}"))
            url = next((url for _, stage, _, _, url, *_ in stages if stage == self._stage.name), None)
            if not url:
                raise UsageError(f"{self._stage} is not an external stage that this role can use. Nothing was written.")
        return f"{url.rstrip('/')}/" if url else None

    def _copy(self, statement: str, files: int, rows: int | None = None) -> None:
        if self.session.access is Access.DRY_RUN:
            self.execute(statement, "Load the staged files.")
        else:
            check_loaded(self._sent(self._announced(verbatim(statement)), repeatable=False), files, rows)


def _rows(connection: SnowflakeConnection, statement: str) -> list[Row]:
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall()


def _in_order(publication: Publication) -> Sql:
    """Rows written in order prune as well as under a clustering key, without the standing cost of one."""
    order = [name(column) for column in (publication.partition_by, *publication.cluster_by) if column]
    columns = [name(column.name) for column in publication.schema]
    template = "select :columns from :rows as dayfold_rows" + (" order by :order" if order else "")
    return sql(template, columns=columns, rows=publication.rows, order=order)
