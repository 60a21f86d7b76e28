"""Folding, repairing, asking and checking histories."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dayfold.alerts import Report, Webhook, reporting
from dayfold.engines import DEFAULT_DB, Access, Engine, Session, connect
from dayfold.history import fold as folding
from dayfold.history import questions
from dayfold.history import retract as retracting
from dayfold.history import verify as verifying
from dayfold.history.plan import Wanted
from dayfold.history.results import BadDumpsError, FoldResult, NewestHeldError
from dayfold.history.stored import History
from dayfold.history.verify import VerifyResult
from dayfold.model.days import DayLike, span_between, span_of
from dayfold.model.events import Listener, unheard
from dayfold.model.names import TableName
from dayfold.sources import SourceSpec

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = [
    "BadDumpsError",
    "FoldResult",
    "NewestHeldError",
    "VerifyResult",
    "asof",
    "diff",
    "fold",
    "retract",
    "trace",
    "verify",
]

Place = str | os.PathLike[str]
Columns = str | Sequence[str]


def fold(
    source: Place,
    key: Columns | None = None,
    *,
    db: Place = DEFAULT_DB,
    into: str | None = None,
    strategy: str | None = None,
    check_cols: Columns | None = None,
    ignore_cols: Columns | None = None,
    updated_at: str | None = None,
    hard_deletes: str | None = None,
    valid_to_current: str | None = None,
    meta_names: Mapping[str, str] | None = None,
    rename: Mapping[str, str] | None = None,
    types: Mapping[str, str] | None = None,
    keep_latest_by: str | None = None,
    on_drift: str | None = None,
    skip_bad: bool = False,
    accept: DayLike | Sequence[DayLike] = (),
    from_: DayLike | None = None,
    to: DayLike | None = None,
    rebuild: bool = False,
    moved: bool = False,
    webhook: str | None = None,
    webhook_format: str | None = None,
    dry_run: bool = False,
    listener: Listener = unheard,
    **source_options: str | None,
) -> FoldResult:
    """Fold a source's new and changed dumps into a history table.

    An option left as None keeps the value remembered with the table. Columns are a list, or text with commas.
    `source_options` say how to read the source, such as `day_column` or `encoding`.
    """
    options = {
        "key": _columns(key),
        "strategy": strategy,
        "check_cols": _columns(check_cols),
        "ignore_cols": _columns(ignore_cols),
        "updated_at": updated_at,
        "hard_deletes": hard_deletes,
        "valid_to_current": valid_to_current,
        "meta_names": meta_names,
        "rename": rename,
        "types": types,
        "keep_latest_by": keep_latest_by,
        "on_drift": on_drift,
    }
    accepted = [accept] if isinstance(accept, DayLike) else accept
    job = folding.FoldJob(
        SourceSpec(os.fspath(source), **source_options),
        {option: value for option, value in options.items() if value is not None},
        TableName.parse(into) if into else None,
        Wanted(span_between(from_, to), [span_of(day) for day in accepted]),
        skip_bad,
        rebuild,
        moved,
    )
    hook, report = None if dry_run else Webhook.at(webhook, webhook_format), Report(f"fold {source} {into}", "fold")
    with reporting(hook, db, report), connect(db, _writing(dry_run, listener)) as engine:
        try:
            result = folding.fold(engine, job)
        except NewestHeldError as error:
            report.is_of(error.result.table)
            raise
        report.is_of(result.table)
        return result


def retract(
    table: str, day: DayLike, *, db: Place = DEFAULT_DB, dry_run: bool = False, listener: Listener = unheard
) -> FoldResult:
    """Take a day's dumps out of a history, keeping a backup. They stay out until they change or are accepted."""
    name, span = TableName.parse(table), span_of(day)
    with connect(db, _writing(dry_run, listener)) as engine:
        return retracting.retract(engine, name, span)


def asof(table: str, day: DayLike, *, db: Place = DEFAULT_DB) -> pa.Table:
    """The source table as it was after a day's last dump, or at a moment."""
    moment = span_of(day).last
    with _reading(table, db) as (engine, history):
        return questions.asof(engine, history, moment)


def diff(table: str, first: DayLike, second: DayLike, *, db: Place = DEFAULT_DB) -> pa.Table:
    """The rows added, removed and changed from one day to another, with the columns that changed."""
    moments = span_of(first).last, span_of(second).last
    with _reading(table, db) as (engine, history):
        return questions.diff(engine, history, *moments)


def trace(table: str, *key: object, db: Place = DEFAULT_DB) -> pa.Table:
    """One key's versions, oldest first. Give a value for each part of the key."""
    with _reading(table, db) as (engine, history):
        return questions.trace(engine, history, key)


def verify(table: str, *, db: Place = DEFAULT_DB, listener: Listener = unheard) -> VerifyResult:
    """Check a history's invariants, and each dump that is still there against it."""
    with _reading(table, db, listener) as (engine, history):
        return verifying.verify(engine, history)


def _columns(given: Columns | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    return tuple(name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip())


def _writing(dry_run: bool, listener: Listener) -> Session:
    return Session(Access.DRY_RUN if dry_run else Access.WRITE, listener)


@contextmanager
def _reading(table: str, db: Place, listener: Listener = unheard) -> Iterator[tuple[Engine, History]]:
    name = TableName.parse(table)
    with connect(db, Session(Access.READ, listener)) as engine:
        yield engine, History.open(engine, name)
