"""Using a history in the place of its dumps: retiring them, viewing the history as daily copies, and erasing keys."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dayfold.api.arguments import located
from dayfold.engines import Access, Engine, Session, connect
from dayfold.history import erase as erasing
from dayfold.history import retire as retiring
from dayfold.history.erase import EraseResult
from dayfold.history.retire import RetireResult
from dayfold.history.table import History
from dayfold.history.target import open_history
from dayfold.history.views import create_view
from dayfold.ledger import Ledger
from dayfold.model.addresses import Place
from dayfold.model.days import DayLike, span_between
from dayfold.model.errors import Option, UsageError
from dayfold.model.events import Listener, unheard
from dayfold.model.names import TableName, name_key
from dayfold.runs.state_cache import remove_caches

__all__ = ["EraseResult", "RetireResult", "erase", "retire", "view"]


def retire(
    table: str,
    through: DayLike,
    *,
    delete: bool = False,
    view: str | None = None,
    db: Place | None = None,
    project: Place | None = None,
    target: str | None = None,
    dry_run: bool = False,
    listener: Listener = unheard,
) -> RetireResult:
    """Prove that a history gives back its dumps up to a day, and seal those days. With `delete`, remove the dumps."""
    place, table = located(db, project, target, table)
    name, days = TableName.parse(table), span_between(None, through)
    with connect(place, Session(Access.DRY_RUN if dry_run else Access.WRITE, listener)) as engine:
        # The view comes first, so that a name which is taken stops the run before any dump is gone.
        made = view and _view(engine, name, TableName.parse(located(db, project, target, view)[1]), None, "day")
        return replace(retiring.retire(engine, name, days, delete=delete), view=made)


def view(
    table: str,
    into: str,
    *,
    day_column: str | None = None,
    every: str = "day",
    db: Place | None = None,
    project: Place | None = None,
    target: str | None = None,
    listener: Listener = unheard,
) -> str:
    """Make a view with one copy of the table for each folded day, or for the last of each week or month."""
    place, table = located(db, project, target, table)
    with connect(place, Session(Access.WRITE, listener)) as engine:
        return _view(
            engine, TableName.parse(table), TableName.parse(located(db, project, target, into)[1]), day_column, every
        )


def erase(
    table: str,
    *key: object,
    keys_from: Place | None = None,
    db: Place | None = None,
    project: Place | None = None,
    target: str | None = None,
    dry_run: bool = False,
    listener: Listener = unheard,
) -> EraseResult:
    """Remove keys from a history for good. This cannot be undone.

    Give a value for each part of the key, and go on with the next key. `keys_from` is a CSV file of keys.
    """
    place, table = located(db, project, target, table)
    name, given = TableName.parse(table), ["" if part is None else str(part) for part in key]
    with connect(place, Session(Access.DRY_RUN if dry_run else Access.WRITE, listener)) as engine:
        columns = History.open(engine, name).layout.spec.key
        keys = [given[start : start + len(columns)] for start in range(0, len(given), len(columns))]
        keys += _keys_in(Path(keys_from), columns) if keys_from else []
        if not keys:
            raise UsageError("Give the keys to erase, or a file of them with ", Option("keys_from", "FILE"), ".")
        result = erasing.erase(engine, name, keys)
    if not dry_run:
        remove_caches(str(place))  # they have copies of the ledger's messages
    return result


def _view(engine: Engine, table: TableName, into: TableName, day_column: str | None, every: str) -> str:
    ledger = Ledger(engine)
    with ledger.writing(ledger.node_of(table)) as record:
        return str(create_view(engine, open_history(engine, table, record), into, day_column, every))


def _keys_in(path: Path, columns: Sequence[str]) -> list[list[str]]:
    """A first row with the key's names is a header."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [[cell.strip() for cell in row] for row in csv.reader(file) if any(map(str.strip, row))]
    except (OSError, UnicodeError, csv.Error) as error:
        raise UsageError(f"{path} cannot be read as a CSV file in UTF-8 ({type(error).__name__}).") from None
    return rows[1:] if rows and list(map(name_key, rows[0])) == list(map(name_key, columns)) else rows
