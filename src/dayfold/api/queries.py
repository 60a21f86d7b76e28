"""Asking a history, or any dbt snapshot: the table on a day, the changes between days, and one key's versions.

Each function gives an Arrow table. With `out` it writes a file, and with `into` a new table, and gives a SavedAnswer.
With `sql` it gives the text of the query. A table that dayfold does not keep needs its `key` or its `snapshot`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from dayfold.api.arguments import Columns, located
from dayfold.api.history import named_history
from dayfold.api.signatures import checked
from dayfold.engines import Access, Database, Engine, Session
from dayfold.history import answers, queries
from dayfold.history.answers import Answer, SavedAnswer
from dayfold.history.table import History
from dayfold.history.verify import limits_at
from dayfold.model.addresses import Place
from dayfold.model.days import DayLike, span_of
from dayfold.model.errors import DayfoldError, Option, UsageError
from dayfold.model.events import Listener, Notice, unheard
from dayfold.model.names import TableName

__all__ = ["SavedAnswer", "asof", "diff", "trace"]


@checked
def asof(
    table: str | None,
    day: DayLike,
    *,
    known_at: DayLike | None = None,
    out: Place | None = None,
    into: str | None = None,
    sql: bool = False,
    key: Columns | None = None,
    db: Database | None = None,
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
) -> Any:
    """The source table as it was after a day's last dump, or at a moment.

    With `known_at`, a time in UTC, it is the answer that the history gave then, before any later correction.
    The listener gets a Notice if the answer comes from an older dump, or is not the whole table of that day.
    """
    arguments = dict(locals())
    span, known = span_of(day), span_of(known_at).last if known_at else None
    if known and sql:
        raise UsageError(Option("known_at"), " takes several statements, so there is no query for ", Option("sql"), ".")

    def ask(engine: Engine, history: History) -> Answer:
        if known:
            from dayfold.history.undo import known_at as history_known_at

            if not history.record.kind:
                raise DayfoldError(f"dayfold does not keep {history.table}, so what it held before is not known.")
            history = history_known_at(engine, history, known)
        for text in limits_at(history, span):
            listener(Notice(text))
        return queries.asof(history, span.last)

    return _answered(arguments, ask)


@checked
def diff(
    table: str | None,
    first: DayLike,
    second: DayLike,
    *,
    flat: bool = False,
    out: Place | None = None,
    into: str | None = None,
    sql: bool = False,
    key: Columns | None = None,
    db: Database | None = None,
    project: Place | None = None,
    target: str | None = None,
    valid_to_current: str | None = None,
    meta_names: Mapping[str, str] | None = None,
    dbt_project: Place | None = None,
    snapshot: str | None = None,
    dbt_profiles_dir: Place | None = None,
    dbt_target: str | None = None,
    dbt_vars: str | Mapping[str, object] | None = None,
) -> Any:
    """The rows added, removed and changed from one day to another, with the columns that changed.

    `_old_values` is a changed row as it was, with typed fields. With `flat` it is text such as `plan=free, seats=1`,
    as it always is in CSV, in a new table and in the SQL.
    """
    arguments = dict(locals())
    moments = span_of(first).last, span_of(second).last
    return _answered(arguments, lambda _, history: queries.diff(history, *moments, flat=flat))


@checked
def trace(
    table: str | None,
    *values: object,
    out: Place | None = None,
    into: str | None = None,
    sql: bool = False,
    key: Columns | None = None,
    db: Database | None = None,
    project: Place | None = None,
    target: str | None = None,
    valid_to_current: str | None = None,
    meta_names: Mapping[str, str] | None = None,
    dbt_project: Place | None = None,
    snapshot: str | None = None,
    dbt_profiles_dir: Place | None = None,
    dbt_target: str | None = None,
    dbt_vars: str | Mapping[str, object] | None = None,
) -> Any:
    """One key's versions, oldest first. Give a value for each part of the key."""
    if any(isinstance(value, list | tuple | set | Mapping) for value in values):
        raise UsageError("trace() takes each part of the key as an argument of its own.")
    return _answered(dict(locals()), lambda _, history: queries.trace(history, values))


def _answered(arguments: Mapping[str, Any], ask: Callable[[Engine, History], Answer]) -> Any:
    out, into = arguments["out"], arguments["into"]
    if (out is not None) + (into is not None) + arguments["sql"] > 1:
        raise UsageError("Give only one of ", Option("out"), ", ", Option("into"), " and ", Option("sql"), ".")
    file = None if out is None else answers.file_named(out)
    if into and not arguments["snapshot"]:
        _, into = located(arguments["db"], arguments["project"], arguments["target"], into)
    new_table = None if into is None else TableName.parse(into)
    with named_history(arguments, Session(Access.WRITE if new_table else Access.READ)) as (engine, history):
        answer = ask(engine, history)
        if file:
            return answers.to_file(engine, history, answer, file)
        if new_table:
            return answers.to_table(engine, answer, new_table)
        if arguments["sql"]:
            return engine.dialect.render(answer.rows, pretty=True)
        return answers.as_arrow(engine, answer)
