"""As much of the ledger as planning needs, by calendar day."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cache
from typing import Any, NamedTuple

from dayfold.ledger.record import Status
from dayfold.ledger.rows import LedgerRow, check_version


class Setback(NamedTuple):
    status: str  # failed, held or retracted
    fingerprint: str
    reason: str


@dataclass(frozen=True)
class Summary:
    """Days are oldest first. A day of several dumps has all of their fingerprints, joined."""

    kind: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    last_seq: int = 0
    written: str = ""  # when that row was, which tells a ledger from one that was made anew
    fingerprints: Mapping[date, str] = field(default_factory=dict)  # of the days that stand
    versions: Mapping[date, str] = field(default_factory=dict)  # of the same days: greater with each write of a day
    setbacks: Mapping[date, Setback] = field(default_factory=dict)  # those that nothing has followed
    checked: Mapping[date, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """By columns, which load several times as fast as an object for each day."""
        return {
            name: [[day.toordinal() for day in value], list(value.values())] if name in _BY_DAY else value
            for name, value in vars(self).items()
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Summary":
        by_day = {name: dict(zip(map(_day, stored[name][0]), stored[name][1], strict=True)) for name in _BY_DAY}
        by_day["setbacks"] = {day: Setback(*facts) for day, facts in by_day["setbacks"].items()}
        return cls(**{**stored, **by_day})


_BY_DAY = ("fingerprints", "versions", "setbacks", "checked")
_day = cache(date.fromordinal)


def summarize(rows: Iterable[LedgerRow]) -> Summary:
    """From one node's rows in the order written. There is at least one."""
    kind, settings = "", "{}"
    standing: dict[datetime, LedgerRow] = {}
    setbacks: dict[datetime, LedgerRow] = {}
    checked: dict[date, str] = {}
    for row in rows:
        check_version(row)
        if row.subject == "node":
            kind, settings = row.status or "", row.detail or "{}"
        elif row.day and row.status == Status.CHECKED:
            checked[row.day.date()] = row.fingerprint or ""
            if row.day in setbacks and setbacks[row.day].status == Status.FAILED:
                del setbacks[row.day]
        elif row.day:
            checked.pop(row.day.date(), None)
            setbacks.pop(row.day, None)
            if row.status == Status.DONE:
                standing[row.day] = row
            if row.status in (Status.RETRACTED, Status.DROPPED):
                standing.pop(row.day, None)
            if row.status in (Status.FAILED, Status.HELD, Status.RETRACTED):
                setbacks[row.day] = row
    return Summary(
        kind, json.loads(settings), row.seq, str(row.recorded_at), *_standing(standing), _setbacks(setbacks), checked
    )


def _standing(rows: Mapping[datetime, LedgerRow]) -> tuple[dict[date, str], dict[date, str]]:
    fingerprints: dict[date, str] = {}
    versions: dict[date, str] = {}
    spelled = cache(lambda written: f"{(written - datetime.min) // datetime.resolution:x}")
    for moment, row in sorted(rows.items()):
        day = moment.date()
        fingerprints[day] = fingerprints.get(day, "") + (row.fingerprint or "")
        versions[day] = max(versions.get(day, ""), spelled(row.recorded_at))
    return fingerprints, versions


def _setbacks(rows: Mapping[datetime, LedgerRow]) -> dict[date, Setback]:
    found: dict[date, Setback] = {}
    for moment, row in sorted(rows.items()):
        earlier = found[moment.date()].fingerprint if moment.date() in found else ""
        found[moment.date()] = Setback(row.status or "", earlier + (row.fingerprint or ""), row.reason or "")
    return found
