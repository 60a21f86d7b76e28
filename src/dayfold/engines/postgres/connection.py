"""Connecting, the session's settings, and the driver's errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from dayfold.engines.base import Access, Row, Session
from dayfold.engines.retry import RejectedError, retried
from dayfold.model.errors import BusyError, EngineError, UsageError

_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "standard_conforming_strings": "on",
    "extra_float_digits": "1",
    "bytea_output": "hex",
}

# These give way to a setting made for the role, the database or the connection.
_TUNING = {
    "work_mem": "256MB",
    "temp_buffers": "256MB",
    "jit": "off",  # compiling a query over many shards takes longer than running it
    "enable_nestloop": "off",  # joins on bits and NULL-safe keys are taken to be tiny, and a loop would be quadratic
    "default_statistics_target": "10",
    "tcp_keepalives_idle": "60",  # so that a vanished client lets go of its locks
}

# libpq gives a failure to connect no code.
_PASSING = ("starting up", "shutting down", "recovery mode", "too many", "slots are reserved", "closed the connection")


def opened(url: str, session: Session) -> psycopg.Connection[Row]:
    """libpq fills in what the URL leaves out, from PG* variables, ~/.pgpass and service files."""
    db = retried(lambda: _connected(_options(url)), repeatable=True)
    settings = {**_SETTINGS, "lock_timeout": f"{max(1, round(session.patience * 1000))}ms"}
    if session.access is Access.DRY_RUN:
        settings["default_transaction_read_only"] = "on"
    given = "FROM unnest(%s::text[], %s::text[]) AS given (name, wanted)"
    with translated(session):
        db.execute(f"SELECT set_config(name, wanted, false) {given}", (list(settings), list(settings.values())))
        db.execute(
            f"SELECT set_config(name, wanted, false) {given} JOIN pg_settings USING (name) "
            "WHERE source NOT IN ('user', 'database', 'database user', 'client')",
            (list(_TUNING), list(_TUNING.values())),
        )
        with suppress(errors.InvalidParameterValue):  # not on every operating system
            db.execute("SET client_connection_check_interval = '5s'")
    return db


def _options(url: str) -> dict[str, str]:
    scheme, _, rest = url.partition("://")
    try:
        given = {key: str(value) for key, value in conninfo_to_dict(f"{scheme.lower()}://{rest}").items()}
    except psycopg.ProgrammingError:
        given = None
    # An unescaped password spills into other parts of the URL, which libpq's messages quote.
    if given is None or any("@" in given.get(part, "") for part in ("host", "port", "dbname")):
        raise UsageError(
            "--db is not a valid URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with any @ / ? % in the password as %40 %2F %3F %25, or leave the password to PGPASSWORD."
        )
    defaults = {"fallback_application_name": "dayfold", "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "20")}
    return {**defaults, **given, "client_encoding": "UTF8"}


def _connected(options: dict[str, str]) -> psycopg.Connection[Row]:
    try:
        return psycopg.connect(psycopg.conninfo.make_conninfo("", **options), autocommit=True, prepare_threshold=None)
    except psycopg.Error as error:
        kind = RejectedError if any(words in str(error) for words in _PASSING) else EngineError
        raise kind(f"PostgreSQL: {error}") from None


@contextmanager
def translated(session: Session) -> Iterator[None]:
    try:
        yield
    except errors.LockNotAvailable as error:
        raise BusyError(
            f"Another PostgreSQL session held a table for {session.patience:g} s. Let it finish, then run this again."
        ) from error
    except (errors.SerializationFailure, errors.DeadlockDetected) as error:
        raise RejectedError(f"PostgreSQL: {error}") from error
    except (errors.FeatureNotSupported, errors.DependentObjectsStillExist) as error:
        advice = "\nThe table is as it was. Drop that view, run this again, then make the view again."
        blocked = " view " in (error.diag.message_detail or "")
        raise EngineError(f"PostgreSQL: {error}{advice if blocked else ''}") from error
    except psycopg.Error as error:
        raise EngineError(f"PostgreSQL: {error}") from error
