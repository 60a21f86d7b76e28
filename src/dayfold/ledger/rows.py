"""The stored form of the ledger: one table that is only ever added to, which every engine can do atomically.

Users keep this for years. Whatever a release wrote must open in every later one; docs/ledger.md describes it.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from dayfold.ledger.record import Entry, Record, Status
from dayfold.model.errors import DayfoldError, Message
from dayfold.model.types import INTEGER, TEXT, TIMESTAMP, Column, Schema, schema_from_json, schema_to_json

FORMAT_VERSION = 1


class LedgerRow(NamedTuple):
    node: str
    seq: int
    subject: str  # "node", "day", "schema" or "intent"
    day: datetime | None = None
    status: str | None = None
    fingerprint: str | None = None
    row_count: int | None = None
    byte_count: int | None = None
    reason: str | None = None
    schema_id: str | None = None
    detail: str | None = None
    recorded_at: datetime | None = None
    millis: int | None = None
    git_commit: str | None = None
    format_version: int = FORMAT_VERSION

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> "LedgerRow":
        row = cls(*stored)
        return row._replace(day=row.day and datetime.fromisoformat(str(row.day)))


_TYPES = {
    **dict.fromkeys(("seq", "row_count", "byte_count", "millis", "format_version"), INTEGER),
    **dict.fromkeys(("day", "recorded_at"), TIMESTAMP),
}
COLUMNS: Schema = tuple(Column(name, _TYPES.get(name, TEXT)) for name in LedgerRow._fields)


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def encode(record: Record, kind: str, settings: Mapping[str, Any], entries: Sequence[Entry]) -> list[LedgerRow]:
    """The rows that add to `record`, not yet numbered or dated. A schema is written once, however many days have it."""
    rows = []
    if (kind, json.loads(to_json(settings))) != (record.kind, record.settings):
        rows.append(LedgerRow(record.node, 0, "node", status=kind, detail=to_json(settings)))
    written = {id(entry.columns): entry.columns for entry in record.entries}.values()
    ids: dict[Schema, str] = {}
    by_object: dict[int, str] = {}  # hashing a wide schema for each of a thousand days would take longer than the rest
    for shared, columns in {id(entry.columns): entry.columns for entry in entries if entry.columns}.items():
        if columns not in ids:
            text = to_json(schema_to_json(columns))
            ids[columns] = hashlib.sha256(text.encode()).hexdigest()[:32]
            if columns not in written:
                rows.append(LedgerRow(record.node, 0, "schema", schema_id=ids[columns], detail=text))
        by_object[shared] = ids[columns]
    return rows + [row_of(record.node, entry, by_object.get(id(entry.columns))) for entry in entries]


def row_of(node: str, entry: Entry, schema_id: str | None = None) -> LedgerRow:
    """The options that a reason names are kept as data too, so that whoever shows it can spell them."""
    detail, reason = dict(entry.detail), entry.reason
    if isinstance(reason, Message) and reason.options:
        detail["message"] = reason.to_json()
    facts = (entry.status.value, entry.fingerprint, entry.rows, entry.size, str(reason) or None)
    row = LedgerRow(node, 0, "day", entry.day, *facts, schema_id, to_json(detail))
    return row._replace(millis=round((entry.seconds or 0) * 1000), git_commit=entry.commit or None)


def entry_of(row: LedgerRow, columns: Schema = ()) -> Entry:
    assert row.day and row.status
    detail = json.loads(row.detail or "{}")
    reason = Message.from_json(detail.pop("message")) if "message" in detail else row.reason or ""
    facts = (row.fingerprint or "", row.row_count or 0, row.byte_count or 0, reason, columns, detail)
    return Entry(row.day, Status(row.status), *facts, row.recorded_at, (row.millis or 0) / 1000, row.git_commit or "")


def check_version(row: LedgerRow) -> None:
    if row.format_version > FORMAT_VERSION:
        raise DayfoldError(f"{row.node} was written by a newer dayfold. Nothing was written. Upgrade dayfold.")


def decode(node: str, rows: Iterable[LedgerRow]) -> Record:
    """A node's record from its rows in the order written."""
    kind, settings, last_seq = "", "{}", 0
    schemas: dict[str | None, Schema] = {None: ()}
    entries = []
    for row in rows:
        check_version(row)
        last_seq = row.seq
        if row.subject == "node":
            kind, settings = row.status or "", row.detail or "{}"
        elif row.subject == "schema":
            schemas[row.schema_id] = schema_from_json(json.loads(row.detail or "[]"))
        elif row.subject == "day":
            entries.append(entry_of(row, schemas[row.schema_id]))
    return Record(node, kind, json.loads(settings), tuple(entries), last_seq)
