"""From what users give as --db to an engine."""

import os

from dayfold.engines.base import Engine, Session
from dayfold.model.errors import UsageError

DEFAULT_DB = "dayfold.duckdb"


def connect(db: str | os.PathLike[str], session: Session) -> Engine:
    """Open an engine, to be used in a `with` block. Its driver is imported only now."""
    address = os.fspath(db)
    scheme, is_url, _ = address.partition("://")
    if not is_url:
        from dayfold.engines.duckdb import DuckDB

        return DuckDB(address, session)
    raise UsageError(f"--db is a DuckDB file; there is no engine for {scheme}://.")
