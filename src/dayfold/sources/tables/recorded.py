"""What the ledger knows of a table that dayfold builds, in any project."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from typing import TypeVar

from dayfold.engines import Engine
from dayfold.engines.retry import TransientError
from dayfold.ledger import Ledger, Record, Summary
from dayfold.model.errors import EngineError
from dayfold.model.names import TableName

Known = TypeVar("Known", Record, Summary)


def recorded(engine: Engine, table: TableName, read: Callable[[Ledger, str], Known]) -> Known | None:
    """From the ledger in the table's own database, if we may read that."""
    if table.catalog and (own := read(Ledger(engine), str(table).lower())).kind:
        return own
    try:
        return read(Ledger(engine, table.catalog), str(replace(table, catalog=None)).lower())
    except TransientError:
        raise
    except EngineError:
        return None


def keeps_days(known: Record | Summary) -> bool:
    return known.kind == "feed" or known.settings.get("materialized") == "daily"


def empty_days(engine: Engine, table: TableName) -> list[date]:
    """Those that were built without rows. A day whose rows were cleared away afterwards is not among them."""
    record = recorded(engine, table, Ledger.record)
    standing = record.standing if record and keeps_days(record) else {}
    return [moment.date() for moment, entry in standing.items() if not entry.rows]
