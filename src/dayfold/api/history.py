"""Folding, repairing, asking and checking histories."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from dayfold.alerts import Report, Webhook, reporting
from dayfold.api.databases import located
from dayfold.api.dbt import connected, database, find_snapshot
from dayfold.engines import Access, Engine, Session, connect
from dayfold.history import fold as folding
from dayfold.history import queries as questions
from dayfold.history import retract as retracting
from dayfold.history import verify as verifying
from dayfold.history.dbt.detect import as_found
from dayfold.history.dbt.options import options_of
from dayfold.history.job import FoldJob
from dayfold.history.plan import Wanted
from dayfold.history.results import BadDumpsError, FoldResult, NewestHeldError
from dayfold.history.spec import HistorySpec
from dayfold.history.table import History
from dayfold.history.verify import VerifyResult
from dayfold.model.addresses import Place
from dayfold.model.days import DayLike, Days, DaySelection, span_between, span_of
from dayfold.model.errors import UsageError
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

Columns = str | Sequence[str]


def fold(
    source: Place | None = None,
    key: Columns | None = None,
    *,
    db: Place | None = None,
    project: Place | None = None,
    target: str | None = None,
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
    accept: Days = (),
    from_: DayLike | None = None,
    to: DayLike | None = None,
    rebuild: bool = False,
    moved: bool = False,
    dbt_project: Place | None = None,
    snapshot: str | None = None,
    dbt_profiles_dir: Place | None = None,
    dbt_target: str | None = None,
    dbt_vars: str | Mapping[str, object] | None = None,
    dbt_since: DayLike | None = None,
    webhook: str | None = None,
    webhook_format: str | None = None,
    dry_run: bool = False,
    listener: Listener = unheard,
    **source_options: Any,
) -> FoldResult:
    """Fold a source's new and changed dumps into a history table.

    An option left as None keeps the value remembered with the table. Columns are a list, or text with commas.
    `source_options` say how to read the source, such as `day_column` or `encoding`.

    Without `db`, the database is the project's, as on the command line.
    With `snapshot`, dbt gives the table, the options and, unless there is a `db`, the database. Without a `source`,
    the snapshot's select is then folded as it is now.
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
    given = {option: value for option, value in options.items() if value is not None}
    if not (source or snapshot):
        raise UsageError("Give a SOURCE, or --snapshot NAME to fold a dbt snapshot's select as it is now.")
    days = DaySelection.parse((), from_, to, accept=accept)
    wanted = Wanted(span_between(from_, to), days.accept)
    found = find_snapshot(snapshot, dbt_project, dbt_profiles_dir, dbt_target or (snapshot and target), dbt_vars, given)
    if not found:
        db, into = located(db, project, target, into or "")
    job = FoldJob(
        SourceSpec(f"query:{found.select}" if found and not source else os.fspath(source or ""), **source_options),
        given,
        TableName.parse(into) if into else None,
        wanted,
        skip_bad,
        rebuild,
        moved,
        snapshot=found,
        is_own_select=not source,
        dbt_since=span_of(dbt_since).first if dbt_since else None,
        days=days,
    )
    hook = None if dry_run else Webhook.at(webhook, webhook_format)
    report, session = Report(f"fold {source} {into or snapshot}", "fold"), _writing(dry_run, listener)
    with database(db, found) as place, reporting(hook, place, report), connected(place, found, session) as engine:
        try:
            result = folding.fold(engine, job)
        except NewestHeldError as error:
            report.is_of(error.result.table)
            raise
        report.is_of(result.table)
        return result


def retract(
    table: str,
    day: DayLike,
    *,
    db: Place | None = None,
    project: Place | None = None,
    target: str | None = None,
    dry_run: bool = False,
    listener: Listener = unheard,
) -> FoldResult:
    """Take a day's dumps out of a history, keeping a backup. They stay out until they change or are accepted."""
    db, table = located(db, project, target, table)
    name, span = TableName.parse(table), span_of(day)
    with connect(db, _writing(dry_run, listener)) as engine:
        return retracting.retract(engine, name, span)


def asof(
    table: str, day: DayLike, *, db: Place | None = None, project: Place | None = None, target: str | None = None
) -> pa.Table:
    """The source table as it was after a day's last dump, or at a moment."""
    moment = span_of(day).last
    with _reading(*located(db, project, target, table)) as (engine, history):
        return questions.asof(engine, history, moment)


def diff(
    table: str,
    first: DayLike,
    second: DayLike,
    *,
    db: Place | None = None,
    project: Place | None = None,
    target: str | None = None,
) -> pa.Table:
    """The rows added, removed and changed from one day to another, with the columns that changed."""
    moments = span_of(first).last, span_of(second).last
    with _reading(*located(db, project, target, table)) as (engine, history):
        return questions.diff(engine, history, *moments)


def trace(
    table: str, *key: object, db: Place | None = None, project: Place | None = None, target: str | None = None
) -> pa.Table:
    """One key's versions, oldest first. Give a value for each part of the key."""
    with _reading(*located(db, project, target, table)) as (engine, history):
        return questions.trace(engine, history, key)


def verify(
    table: str | None = None,
    key: Columns | None = None,
    *,
    db: Place | None = None,
    project: Place | None = None,
    target: str | None = None,
    valid_to_current: str | None = None,
    meta_names: Mapping[str, str] | None = None,
    dbt_project: Place | None = None,
    snapshot: str | None = None,
    dbt_profiles_dir: Place | None = None,
    dbt_target: str | None = None,
    dbt_vars: str | Mapping[str, object] | None = None,
    listener: Listener = unheard,
) -> VerifyResult:
    """Check a history's invariants, and each dump that is still there against it.

    Any dbt snapshot table can be checked too, given its `key` or its `snapshot`.
    """
    options = {"key": _columns(key), "valid_to_current": valid_to_current, "meta_names": meta_names}
    given: dict[str, Any] = {option: value for option, value in options.items() if value}
    if not (table or snapshot):
        raise UsageError("Give a TABLE, or --snapshot NAME.")
    found = find_snapshot(snapshot, dbt_project, dbt_profiles_dir, dbt_target or (snapshot and target), dbt_vars, given)
    if not found:
        db, table = located(db, project, target, table or "")
    with database(db, found) as place, connected(place, found, Session(Access.READ, listener)) as engine:
        name = found.table if found and not table else TableName.parse(table or "")
        given = options_of(engine, found, for_dumps=False) if found else given
        return verifying.verify_table(engine, engine.resolve(name), HistorySpec.from_json(given))


def _columns(given: Columns | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    return tuple(name.strip() for name in (_split(given) if isinstance(given, str) else given) if name.strip())


def _split(text: str) -> list[str]:
    """At the commas that are not inside an expression's brackets or quotes."""
    parts, depth = [""], 0
    for piece in re.findall(r"(?<!\w)'[^']*'|.", text, re.DOTALL):
        depth += (piece == "(") - (piece == ")")
        if piece == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += piece
    return parts


def _writing(dry_run: bool, listener: Listener) -> Session:
    return Session(Access.DRY_RUN if dry_run else Access.WRITE, listener)


@contextmanager
def _reading(db: Place, table: str) -> Iterator[tuple[Engine, History]]:
    name = TableName.parse(table)
    with connect(db, Session(Access.READ)) as engine:
        yield engine, as_found(engine, History.open(engine, name))
