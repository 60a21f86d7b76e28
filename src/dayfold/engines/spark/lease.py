"""Leases kept as names in the catalogue.

Rows in a Delta table would take a job each to write and read, and a renewal would queue behind the very work that it
protects. Making and listing views takes none.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from dayfold.engines import lease
from dayfold.engines.base import Row
from dayfold.engines.lease import Holder, Lease
from dayfold.engines.spark.dialect import SparkDialect
from dayfold.model.names import TableName
from dayfold.sql import Sql, verbatim

_FORGOTTEN_SECONDS = 30 * 86_400


class CatalogLease(Lease):
    """Each event is a view named `<table>_<node>__<holder>__<event>__<expires>`, and a release drops its holder's."""

    def __init__(self, node: str, run: str, table: TableName, send: Callable[[Sql], list[Row]]) -> None:
        super().__init__(node, run, table, send)
        self._dialect = SparkDialect()
        self._prefix = f"{table.name}_{hashlib.sha256(node.encode()).hexdigest()[:24]}"

    def forget_old(self) -> None:
        if self.dead_runs:
            oldest = self._now() - _FORGOTTEN_SECONDS
            self._drop([view for view in self._views("*") if int(view.rpartition("__")[2]) < oldest])

    def _record(self, holder: str, event: str) -> None:
        if event == "released":
            self._drop(self._views(f"{holder}__*"))
            return
        earlier = self._views(f"{holder}__{event}__*") if self._sure_until else []
        view = f"{self._prefix}__{holder}__{event}__{self._now() + round(lease.LEASE_SECONDS)}"
        self._send(verbatim(f"CREATE VIEW IF NOT EXISTS {self._quoted(view)} AS SELECT 1 AS held"))
        self._drop([old for old in earlier if old != view])

    def _holders(self) -> list[Holder]:
        now = self._now()
        events: dict[str, dict[str, int]] = defaultdict(dict)
        for view in self._views("*"):
            _, holder, event, expires = view.split("__")
            events[holder][event] = max(int(expires), events[holder].get(event, 0))
        return [Holder(holder, done.get("claimed", 0) >= now, "revoked" in done) for holder, done in events.items()]

    def _now(self) -> int:
        return int(self._send(verbatim(f"VALUES ({self._dialect.say('epoch_now')})"))[0][0])

    def _views(self, pattern: str) -> list[str]:
        schema = self._dialect.table(TableName(str(self._table.schema), self._table.catalog))
        return [row[1] for row in self._send(verbatim(f"SHOW TABLES IN {schema} LIKE '{self._prefix}__{pattern}'"))]

    def _drop(self, views: list[str]) -> None:
        for view in views:
            self._send(verbatim(f"DROP VIEW IF EXISTS {self._quoted(view)}"))

    def _quoted(self, view: str) -> str:
        return self._dialect.table(replace(self._table, name=view))
