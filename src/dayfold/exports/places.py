"""Full names for tables and files, the same in every project that uses them. No connection is made."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dayfold.model.addresses import DatabaseUrl, has_scheme
from dayfold.model.errors import UsageError
from dayfold.model.names import TableName
from dayfold.model.nodes import Input


@dataclass(frozen=True)
class Home:
    """Where tables live. It holds nothing secret."""

    namespace: str  # as OpenLineage's naming conventions have it
    database: str | None
    schema: str | None  # of a table that is named without one
    fold: Callable[[str], str] = str  # what becomes of a name that needs no quotes

    @classmethod
    def of(cls, db: str | os.PathLike[str]) -> "Home":
        address = os.fspath(db)
        if not has_scheme(address):
            path = Path(address).resolve()
            return cls(f"duckdb://{path}", path.name.lstrip(".").partition(".")[0], "main")
        url = DatabaseUrl.parse(address)
        if url.scheme in ("spark", "sc"):
            return cls("spark://" + re.split("[/;]", url.place)[0], None, "default", str.lower)
        if url.is_ambiguous:
            raise UsageError("The database's URL cannot be read. Percent-encode @ / ? # and : inside its parts.")
        host, options = url.host, {name: value for name, value in url.options.items() if value}
        first, second = (*url.names, None, None)[:2]
        match url.scheme:
            case "postgresql" | "postgres":
                host = host or options.get("host") or os.environ.get("PGHOST", "localhost")
                port = "" if re.search(r":\d+$", host) else f":{options.get('port') or os.environ.get('PGPORT', 5432)}"
                database = first or options.get("dbname") or os.environ.get("PGDATABASE")
                return cls(f"postgres://{host}{port}", database, "public", str.lower)
            case "snowflake":
                account = host or options.get("account") or options.get("connection_name", "")
                database, schema = first or options.get("database"), second or options.get("schema", "PUBLIC")
                return cls(f"snowflake://{account.lower()}", database and database.upper(), schema, str.upper)
            case "bigquery":
                return cls("bigquery", host or None, first)
        raise UsageError(f"There is no engine for {url.scheme}://.")

    def full(self, table: str) -> TableName:
        name = TableName.parse(table)
        schema, catalog = name.schema or self.schema, name.catalog and self._stored(name.catalog)
        return TableName(self._stored(name.name), schema and self._stored(schema), catalog or self.database)

    def read(self, source: Input) -> TableName:
        """Shards go by the name that they have in common, however a node spells it."""
        return self.full(re.sub(r"(?<=[^._])_?\*?$", "", source.table) if source.layout == "sharded" else source.table)

    def _stored(self, part: str) -> str:
        return self.fold(part) if part.isascii() and part.isidentifier() else part


def dotted(table: TableName) -> str:
    return ".".join(filter(None, (table.catalog, table.schema, table.name)))


def folder_of(address: str) -> tuple[str, str]:
    """The namespace and name of the folder above all of a source's dated files."""
    scheme, is_url, rest = address.rpartition("://")
    fixed = re.sub(r"[^/]*[{*?\[].*", "", rest).rstrip("/")
    if not is_url or scheme == "file":
        return "file", fixed or "/"
    bucket, _, key = fixed.partition("/")
    bucket = re.sub(r".*:.*@", "", bucket)  # Azure's container@account stays, and a password goes
    return f"{'gs' if scheme == 'gcs' else scheme}://{bucket}", key or "/"
