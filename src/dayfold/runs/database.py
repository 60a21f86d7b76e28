"""A project's database, held only while it is needed."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from dayfold.engines import Engine, Session, connect
from dayfold.model.events import Listener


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
        self.let_go()

    @property
    def engine(self) -> Engine:
        """For the thread that plans. It is opened again after `let_go`."""
        self._engine = self._engine or self._held.enter_context(connect(self._address, self.session))
        return self._engine

    def connect(self, listener: Listener) -> Engine:
        """Another engine, for one thread that builds."""
        return connect(self._address, replace(self.session, listener=listener))

    def let_go(self) -> None:
        self._engine = None
        self._held.close()
