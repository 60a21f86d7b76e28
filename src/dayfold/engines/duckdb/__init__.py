"""DuckDB: the default engine, and the local engine of the others."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Only the main thread is ever interrupted, and a program's own handler is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: pressed.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed.is_set():
        raise KeyboardInterrupt


with _ctrl_c_deferred():  # an exception while DuckDB's native module loads aborts the process
    from dayfold.engines.duckdb.engine import DuckDB

__all__ = ["DuckDB"]
