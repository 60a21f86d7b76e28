"""Sharing a DuckDB file between runs and readers, since only one process can have it open.

A run holds the file only while it works, and leaves a cache of its state beside it. `status` reads that cache.
"""

import hashlib
import json
import os
import secrets
import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date
from glob import escape
from pathlib import Path
from threading import Event, Thread
from typing import Any, Self
from urllib.parse import quote

from dayfold.engines import Access, Engine, Session, connect
from dayfold.ledger import Ledger, Summary
from dayfold.ledger.rows import FORMAT_VERSION, to_json
from dayfold.model.errors import BusyError, EngineError
from dayfold.model.events import Listener
from dayfold.model.names import TableName
from dayfold.runs.step_planner import AvailableDays
from dayfold.schemas.log import SchemaTables
from dayfold.sql import sql


class Database:
    def __init__(self, address: str, session: Session) -> None:
        self.session = session
        self.file = None if "://" in address else Path(address)  # which one process alone can have open
        self._address = address
        self._held = ExitStack()
        self._engine: Engine | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def engine(self) -> Engine:
        """For the thread that plans. It is opened again after `release`."""
        self._engine = self._engine or self._held.enter_context(connect(self._address, self.session))
        return self._engine

    def connect(self, listener: Listener) -> Engine:
        """Another engine, for one thread that builds."""
        return connect(self._address, replace(self.session, listener=listener))

    def release(self) -> None:
        self._engine = None
        self._held.close()


HEARTBEAT_SECONDS = 2
_DEAD_SECONDS = 60  # without a heartbeat, after which a run is taken to have been killed

Running = Mapping[str, Sequence[tuple[date, date]]]


@dataclass
class LedgerCache:
    """All that was learnt from the database, so that `status` can do without it."""

    keys: dict[str, str] = field(default_factory=dict)  # the ledger's name for each node's table
    summaries: dict[str, Summary] = field(default_factory=dict)  # by that name
    absent: set[str] = field(default_factory=set)  # the tables that are not there
    seen: dict[str, AvailableDays] = field(default_factory=dict)  # the days of tables that the project does not build

    def refresh(self, engine: Engine, tables: Collection[TableName]) -> None:
        ledger, resolved = Ledger(engine), {table: engine.resolve(table) for table in tables}
        keys = {str(table): str(exact).lower() for table, exact in resolved.items()}
        self.keys |= keys
        self.summaries |= ledger.summaries(keys.values(), self.summaries)
        there = engine.present(exact for table, exact in resolved.items() if self.summary(table).versions)
        self.absent -= keys.keys()
        self.absent |= {str(table) for table, exact in resolved.items() if exact not in there}

    def summary(self, table: TableName) -> Summary:
        return self.summaries.get(self.keys.get(str(table), ""), Summary())


class StateCache:
    """It can be deleted at any time, and failing to write it fails nothing."""

    def __init__(self, database: Path | None, project: str, elsewhere: Path) -> None:
        """Beside a database file. Without one, only what is running is kept, in `elsewhere`."""
        self._database = database
        beside = database.with_name(database.name + ".state") if database else elsewhere
        self._folder = beside / quote(project, safe="").replace(".", "%2E")
        self._own = f"running-{secrets.token_hex(4)}-{os.getpid()}-{_host()}.json"

    def stamp(self) -> list[list[int]]:
        """Changes when the database's file is written."""
        files = (self._database, self._database.with_name(self._database.name + ".wal")) if self._database else ()
        found = []
        for file in files:
            with suppress(OSError):
                facts = file.stat()
                found.append([facts.st_mtime_ns, facts.st_size, facts.st_ino])
        return found

    def load(self) -> tuple[LedgerCache, bool]:
        """What was known, and whether the database is still as it was then."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads((self._folder / "days.json").read_bytes())
            if self._database and stored["version"] == FORMAT_VERSION:
                summaries = {node: Summary.from_json(facts) for node, facts in stored["summaries"].items()}
                seen = {
                    key: AvailableDays(dict(zip(map(date.fromordinal, days), versions, strict=True)), **facts)
                    for key, (days, versions, facts) in stored["seen"].items()
                }
                return LedgerCache(stored["keys"], summaries, set(stored["absent"]), seen), stored[
                    "stamp"
                ] == self.stamp()
        return LedgerCache(), False

    def save(self, known: LedgerCache, stamp: list[list[int]] | None) -> None:
        if not self._database:
            return
        seen = {
            key: (
                [day.toordinal() for day in available.days],
                list(available.versions.values()),
                {"is_recorded": available.is_recorded, "absence": available.absence},
            )
            for key, available in known.seen.items()
        }
        summaries = {node: summary.to_json() for node, summary in known.summaries.items()}
        facts = {"keys": known.keys, "summaries": summaries, "absent": sorted(known.absent), "seen": seen}
        text = to_json({"version": FORMAT_VERSION, "stamp": stamp, **facts})
        self._replace("days.json", lambda path: path.write_text(text, encoding="utf-8"))

    def save_ledger(self, engine: Engine) -> None:
        if self._database and (ledger := Ledger(engine)).exists():
            self._replace("ledger.parquet", lambda path: engine.local.export(ledger.table, path))
            if (changes := SchemaTables(engine).changes).exists:
                self._replace("changes.parquet", lambda path: engine.local.export(changes.name, path))

    @property
    def has_ledger(self) -> bool:
        return (self._folder / "ledger.parquet").exists()

    @contextmanager
    def engine(self) -> Iterator[Engine]:
        """With the ledger and the drift log where the database has them."""
        with connect(":memory:", Session(Access.WRITE)) as engine:
            tables = {"ledger.parquet": Ledger(engine).table, "changes.parquet": SchemaTables(engine).changes.name}
            for name, table in tables.items():
                if (path := self._folder / name).exists():
                    engine.create_schema_of(table)
                    view = "create view :table as select * from read_parquet(:path)"
                    engine.execute(sql(view, table=table, path=escape(str(path))))
            yield engine

    def remember(self, question: str, answer: object, stamp: list[list[int]]) -> None:
        """Keep what was learnt from the database's file while it had this stamp."""
        if self._database:
            text = to_json([FORMAT_VERSION, stamp, answer])
            self._replace(_file_of(question), lambda path: path.write_text(text, encoding="utf-8"))

    def recall(self, question: str) -> tuple[Any, bool]:
        """The answer or None, and whether the database is still as it was then."""
        with suppress(OSError, ValueError, TypeError):
            version, stamp, answer = json.loads((self._folder / _file_of(question)).read_bytes())
            if self._database and version == FORMAT_VERSION:
                return answer, stamp == self.stamp()
        return None, False

    def note_running(self, running: Running) -> None:
        if running:
            self._replace(self._own, lambda path: path.write_text(to_json(running), encoding="utf-8"))
        else:
            with suppress(OSError):
                (self._folder / self._own).unlink()

    def running(self) -> Running:
        found = {}
        for path in self._folder.glob("running-*.json"):
            with suppress(OSError, ValueError):
                if time.time() - path.stat().st_mtime > _DEAD_SECONDS or _has_died(path):
                    path.unlink()
                for node, runs in json.loads(path.read_bytes()).items():
                    found[node] = [(date.fromisoformat(first), date.fromisoformat(last)) for first, last in runs]
        return found

    def _replace(self, name: str, write: Callable[[Path], object]) -> None:
        """Readers find the old file or the new."""
        draft = self._folder / f"{name}.{secrets.token_hex(4)}.new"
        with suppress(OSError, EngineError):
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder.parent / ".gitignore").write_text("*\n", encoding="utf-8")
                write(draft)
                draft.replace(self._folder / name)
            finally:
                draft.unlink(missing_ok=True)


def _host() -> str:
    return quote(socket.gethostname(), safe="")


def _has_died(note: Path) -> bool:
    """Of a run on this machine, that can be told at once."""
    *_, process, host = note.stem.split("-", 3)
    if os.name == "posix" and host == _host():
        try:
            os.kill(int(process), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def _file_of(question: str) -> str:
    return f"answer-{hashlib.sha256(question.encode()).hexdigest()[:32]}.json"


LONGEST_SECONDS = Session().patience / 2
_PAUSE_SECONDS = 0.1  # in which a waiting run is sure to try the file


@contextmanager
def with_timeout(opening: AbstractContextManager[Engine]) -> Iterator[Engine]:
    """Queries are cut short once the file has been held too long, and a long look is followed by a pause."""
    started, is_over = time.monotonic(), Event()

    def watch(engine: Engine) -> None:
        is_over.wait(LONGEST_SECONDS)
        while not is_over.is_set():
            engine.local.interrupt()
            is_over.wait(_PAUSE_SECONDS)

    try:
        with opening as engine:
            watcher = Thread(target=watch, args=[engine], daemon=True)
            watcher.start()
            try:
                yield engine
            finally:
                is_over.set()
                watcher.join()
    except EngineError:
        if time.monotonic() - started < LONGEST_SECONDS:
            raise
        raise BusyError(f"This was given up after {LONGEST_SECONDS:g} s, so as to keep no run waiting.") from None
    finally:
        if time.monotonic() - started > _PAUSE_SECONDS:
            time.sleep(_PAUSE_SECONDS)
