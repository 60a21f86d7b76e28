"""Tasks take turns at a DuckDB file.

DuckDB's own lock is not enough: a dbt step lets go of the file for dbt, and another task would then take it.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dayfold.model.errors import BusyError

PATIENCE_SECONDS = 60  # after which the task gives its worker back, and comes again later


@contextmanager
def turn_at(db: str) -> Iterator[None]:
    if "://" in db:
        yield
        return
    deadline = time.monotonic() + PATIENCE_SECONDS
    with Path(f"{Path(db).resolve()}.turn").open("a") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise BusyError(f"another task is working on {db}.") from None
                time.sleep(0.1)
        yield
