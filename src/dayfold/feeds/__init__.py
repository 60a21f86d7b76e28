"""Loading dated files into a raw table, each day replaced as a whole."""

from collections.abc import Callable
from functools import partial

from dayfold.engines import Engine
from dayfold.ledger import Entry, Record


def digest_of(engine: Engine, record: Record) -> Callable[[Entry], str | None]:
    """For `undo` and `retract`: a hash of the bytes of a stored day's files, if they are still there unchanged."""
    from dayfold.feeds.deliveries import stored_digest  # this loads DuckDB, which reading a spec does not need

    return partial(stored_digest, engine, record)
