"""One writer for each node, on engines that have no locks.

Writers only add rows to one table, and those never conflict. An added row is no lock by itself, so each writer reads
the table after adding its claim: of two rivals at least one sees the other and steps back. A claim runs out, by the
engine's clock, unless it is renewed. A claim that ran out is revoked before the node is taken, and the table is read
once more, so a writer that was merely slow either sees that it is revoked or is seen to have renewed.
"""

import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from dayfold.engines.base import OWN_SCHEMA, Row
from dayfold.model.errors import BusyError, DayfoldError
from dayfold.model.names import TableName
from dayfold.model.types import INTEGER, TEXT, Column
from dayfold.sql import Sql, func, sql

LEASES = TableName("dayfold_leases", OWN_SCHEMA)
LEASE_COLUMNS = (Column("node", TEXT), Column("holder", TEXT), Column("deed", TEXT), Column("expires", INTEGER))
LEASE_SECONDS: float = 50  # less than a writer's patience, so that a rerun outwaits a killed run

_DAY = 86_400
_HOLDERS = """
select holder,
       max(case when deed = 'claimed' then expires else 0 end) - :now,
       max(case when deed = 'revoked' then 1 else 0 end)
from :leases
where node = :node
group by holder
having max(case when deed = 'released' then 1 else 0 end) = 0
"""


@dataclass(frozen=True)
class Holder:
    name: str
    live: bool
    revoked: bool


class Lease:
    def __init__(self, node: str, run: str, table: TableName, send: Callable[[Sql], list[Row]]) -> None:
        """`send` is called from two threads, and commits each statement by itself."""
        self._node, self._run, self._table, self._send = node, run, table, send
        self._holder = ""
        self._sure_until = 0.0
        self._revoked = False
        self._renewing = threading.Lock()
        self.dead_runs: set[str] = set()

    @contextmanager
    def held(self, patience: float) -> Iterator[None]:
        self._acquire(patience)
        done = threading.Event()
        renewer = threading.Thread(target=self._keep_renewing, args=(done,), daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            with suppress(DayfoldError):
                self._record(self._holder, "released")

    def check(self) -> None:
        """Raise BusyError unless the node is still ours."""
        if time.time() > self._sure_until:
            self._renew()

    def forget_old(self) -> None:
        old = sql(":now - :age", now=func("epoch_now"), age=30 * _DAY)
        if self._send(sql("select 1 from :t where expires < :old - :day limit 1", t=self._table, old=old, day=_DAY)):
            self._send(sql("delete from :t where expires < :old", t=self._table, old=old))

    def _acquire(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while not self._try():
            while True:
                if time.monotonic() > deadline:
                    raise BusyError(
                        f"{self._node} was being written by another run for {patience:g} s. Nothing was written. Let "
                        f"that run finish, then run this again. A killed run lets go within {LEASE_SECONDS:g} s."
                    )
                time.sleep(random.uniform(0.2, 1) * min(5, patience / 4, LEASE_SECONDS / 4))
                if not any(holder.live for holder in self._holders()):
                    break

    def _try(self) -> bool:
        self._holder = f"{self._run}_{secrets.token_hex(4)}"
        started, won = time.time(), False
        try:
            self._record(self._holder, "claimed")
            while not won:
                rivals = [holder for holder in self._holders() if holder.name != self._holder or holder.revoked]
                if any(holder.live or holder.name == self._holder for holder in rivals):
                    return False
                lapsed = [holder.name for holder in rivals if not holder.revoked]
                for holder in lapsed:
                    self._record(holder, "revoked")
                self.dead_runs.update(holder.partition("_")[0] for holder in lapsed)
                won = not lapsed
        finally:
            if not won:
                self.dead_runs.clear()
                self._record(self._holder, "released")
        self._sure_until = started + LEASE_SECONDS / 2
        return True

    def _keep_renewing(self, done: threading.Event) -> None:
        while not done.wait(LEASE_SECONDS / 4):
            with suppress(DayfoldError):  # `check` will find out
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            started = time.time()
            if not self._revoked:
                self._record(self._holder, "claimed")
                lapsed = time.time() > self._sure_until
                self._revoked = lapsed and any(h.revoked for h in self._holders() if h.name == self._holder)
            if self._revoked:
                raise BusyError(
                    f"{self._node} was taken over by another run, because this one gave no sign of life for "
                    f"{LEASE_SECONDS:g} s. Nothing more was written. Run this again."
                )
            self._sure_until = started + LEASE_SECONDS / 2

    def _record(self, holder: str, event: str) -> None:
        self._send(
            sql(
                "insert into :leases values (:node, :holder, :event, :now + :seconds)",
                leases=self._table,
                node=self._node,
                holder=holder,
                event=event,
                now=func("epoch_now"),
                seconds=round(LEASE_SECONDS),
            )
        )

    def _holders(self) -> list[Holder]:
        rows = self._send(sql(_HOLDERS, leases=self._table, node=self._node, now=func("epoch_now")))
        return [Holder(holder, left >= 0, bool(revoked)) for holder, left, revoked in rows]
