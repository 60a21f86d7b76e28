"""A node's record without the details of its stored days, which is quick to read for hundreds of nodes at once."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

from dayfold.ledger.record import Entry, LedgerRow, RecordedDays, Replay, check_version, entry_of, row_of, version_at

_moment = cache(datetime.fromisoformat)


@dataclass(frozen=True)
class Summary:
    kind: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    last_seq: int = 0
    written: str = ""  # when that row was written, which tells a ledger from one that was made anew
    days: RecordedDays = field(default_factory=RecordedDays)

    @classmethod
    def of(cls, rows: Iterable[LedgerRow]) -> "Summary":
        """From one node's rows in the order written. There is at least one."""
        rows = list(rows)
        check_version(max(rows, key=lambda row: row.format_version))
        node = next((row for row in reversed(rows) if row.subject == "node"), LedgerRow("", 0, "node"))
        replay = Replay(rows)
        days = RecordedDays(
            {day: row.fingerprint or "" for day, row in replay.stored.items()},
            {day: version_at(replay.written[day].recorded_at) for day in replay.stored},
            {day: entry_of(row) for day, row in replay.excluded.items()},
            {day: entry_of(row) for day, row in replay.failed.items()},
            replay.checked,
            set(replay.sealed),
        )
        facts = (node.status or "", json.loads(node.detail or "{}"), rows[-1].seq, str(rows[-1].recorded_at))
        return cls(*facts, days)

    def to_json(self) -> dict[str, Any]:
        """The stored days are given as columns, which load several times as fast as an object for each day."""
        days = self.days
        return {
            "facts": [self.kind, self.settings, self.last_seq, self.written],
            "stored": [list(map(str, days.stored)), list(days.stored.values()), list(days.versions.values())],
            "excluded": [row_of("", entry) for entry in days.excluded.values()],
            "failed": [row_of("", entry) for entry in days.failed.values()],
            "checked": {str(day): fingerprint for day, fingerprint in days.checked.items()},
            "sealed": sorted(map(str, days.sealed)),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Summary":
        def entries(rows: Iterable[list[Any]]) -> dict[datetime, Entry]:
            return {entry.day: entry for entry in (entry_of(LedgerRow.from_json(row)) for row in rows)}

        spelled, fingerprints, versions = stored["stored"]
        moments = list(map(_moment, spelled))
        days = RecordedDays(
            dict(zip(moments, fingerprints, strict=True)),
            dict(zip(moments, versions, strict=True)),
            entries(stored["excluded"]),
            entries(stored["failed"]),
            {_moment(day): fingerprint for day, fingerprint in stored["checked"].items()},
            set(map(_moment, stored.get("sealed", ()))),
        )
        kind, settings, last_seq, written = stored["facts"]
        return cls(kind, settings, last_seq, written, days)
