"""Full names for tables and files, the same in every project that uses them. No connection is made."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from dayfold.model.errors import UsageError
from dayfold.model.names import TableName
from dayfold.model.outcomes import Input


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
        if "://" not in address:
            path = Path(address).resolve()
            return cls(f"duckdb://{path}", path.name.lstrip(".").partition(".")[0], "main")
        scheme, _, rest = address.partition("://")
        if scheme.lower() in ("spark", "sc"):
            return cls("spark://" + re.split("[/;?]", rest)[0], None, "default", str.lower)
        host, path_parts, options = _split(address)
        first, second = (*path_parts, None, None)[:2]
        match scheme.lower():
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
        raise UsageError(f"There is no engine for {scheme}://.")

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


def _split(url: str) -> tuple[str, list[str], dict[str, str]]:
    """A bare / ? or # in a password would pass the rest of it off as names."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = None
    if parts is None or parts.fragment or "@" in parts.path + parts.query:
        raise UsageError("The database's URL cannot be read. Percent-encode @ / ? # and : inside its parts.")
    names = [unquote(part) for part in parts.path.split("/") if part]
    return unquote(parts.netloc.rpartition("@")[2]), names, dict(parse_qsl(parts.query))
