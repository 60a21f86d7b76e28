"""Opening the engine for a DuckDB file, an open DuckDB connection or a database URL."""

import os
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Union

from dayfold.engines.base import Engine, Session
from dayfold.model.addresses import DatabaseUrl, Place, is_url
from dayfold.model.errors import MissingExtraError, Option, UsageError

if TYPE_CHECKING:
    import duckdb

DEFAULT_DB = "dayfold.duckdb"

Database = Union[Place, "duckdb.DuckDBPyConnection"]


@dataclass(frozen=True)
class _Driver:
    extra: str  # the name of both the install extra and the package under dayfold.engines
    engine: str  # the class in its module `engine`, made from the URL and a Session


_BY_SCHEME = {
    "postgresql": _Driver("postgres", "PostgreSQL"),
    "postgres": _Driver("postgres", "PostgreSQL"),
    "spark": _Driver("spark", "Spark"),
    "sc": _Driver("spark", "Spark"),
    "bigquery": _Driver("bigquery", "BigQuery"),
    "snowflake": _Driver("snowflake", "Snowflake"),
}


def connect(db: Database, session: Session) -> Engine:
    """Open an engine, to be used in a `with` block. Its driver is imported only now."""
    address = os.fspath(db) if isinstance(db, str | os.PathLike) else db
    if not (isinstance(address, str) and is_url(address)):
        from dayfold.engines.duckdb.engine import DuckDB

        return DuckDB(address, session)
    url = DatabaseUrl.parse(address)
    driver = _BY_SCHEME.get(url.scheme)
    if driver is None:
        known = ", ".join(f"{name}://" for name in _BY_SCHEME)
        raise UsageError(
            f"There is no engine for {url.scheme}://. ", Option("db"), f" is a DuckDB file or a URL that starts {known}"
        )
    try:
        engine: Engine = getattr(import_module(f"dayfold.engines.{driver.extra}.engine"), driver.engine)(url, session)
    except ModuleNotFoundError as error:
        raise MissingExtraError(driver.engine, driver.extra) from error
    return engine
