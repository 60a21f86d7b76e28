"""Reading a DuckDB file so that a run, which waits only so long for it, always gets its turn."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Event, Thread

from dayfold.engines import Engine, Session
from dayfold.model.errors import BusyError, EngineError

LONGEST_SECONDS = Session().patience / 2
_PAUSE_SECONDS = 0.1  # in which a waiting run is sure to try the file


@contextmanager
def briefly(opening: AbstractContextManager[Engine]) -> Iterator[Engine]:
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
