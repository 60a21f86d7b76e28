"""What a history means, in plain Python, replayed dump by dump. It shares no code with dayfold.

A dump is a list of dicts. `expected` and `actual` give comparable sorted lists of versions.
"""

import hashlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal

TICK = timedelta(microseconds=1)


def expected(dumps, key, *, tracked=None, hard_deletes="invalidate", updated_at=None, by_timestamp=False):
    """`dumps` maps moments to rows. `tracked` lists the compared columns, or is None for all."""
    versions = {}
    for moment, rows in sorted(dumps.items()):
        present = {tuple(row.get(part) for part in key): _known(row) for row in rows}
        for identity, row in present.items():
            past = versions.setdefault(identity, [])
            last = past[-1] if past else None
            is_open = last and last["to"] is None and not last["deleted"]
            if is_open and not _changed(last["row"], row, tracked, updated_at if by_timestamp else None):
                continue
            start = _start(past, row.get(updated_at), moment, is_open) if updated_at else moment
            if last and last["to"] is None:
                last["to"] = start
            past.append({"row": row, "from": start, "to": None, "deleted": False, "id": _id(identity, start)})
            past[-1]["stamp"] = row.get(updated_at)
        for identity, past in versions.items():
            last = past[-1]
            if hard_deletes != "ignore" and identity not in present and last["to"] is None and not last["deleted"]:
                last["to"] = end = max(moment, last["from"] + TICK)
                last["noticed"] = moment
                if hard_deletes == "new_record":
                    past.append({**last, "from": end, "to": None, "deleted": True, "id": _id([last["id"]], end)})
    rows = [version for past in versions.values() for version in past]
    return _sorted((v["id"], v["from"], v["to"], v["deleted"], v["row"]) for v in rows)


def actual(rows):
    """The rows of a history table, as dicts."""

    def version(stored):
        row = {name.lower(): value for name, value in stored.items()}
        since, until = _naive(row.pop("dbt_valid_from")), _naive(row.pop("dbt_valid_to"))
        assert _naive(row.pop("dbt_updated_at")) == since
        deleted = {"True": True, "False": False}[row.pop("dbt_is_deleted", "False")]
        return row.pop("dbt_scd_id"), since, until, deleted, _known(row)

    return _sorted(map(version, rows))


def _changed(old, new, tracked, timestamp):
    if timestamp and (timestamp in old or timestamp in new):
        return timestamp not in old or timestamp not in new or new[timestamp] > old[timestamp]
    return any(old.get(name) != new.get(name) for name in (tracked or {*old, *new}))


def _start(past, updated, moment, is_open):
    """The source's time where it is news, else the dump's; and never into the version before."""
    if not past:
        return updated or moment
    last = past[-1]
    stamps = [version["stamp"] for version in past if version.get("stamp")]
    is_news = updated and (not stamps or updated > max(stamps))
    if is_news and not is_open:
        is_news = updated > last["noticed"] if last["deleted"] else updated >= last["noticed"]
    return max(updated if is_news else moment, last["from"] + TICK)


def _id(parts, moment):
    time = str(moment).rstrip("0") if moment.microsecond else str(moment)
    text = "|".join(["" if part is None else str(part) for part in parts] + [time])
    if len(parts) > 1 and any(part == "" or "|" in str(part) for part in parts):
        text += "|" + "|".join("" if part is None else str(len(str(part))) for part in parts)
    return hashlib.md5(text.encode()).hexdigest()


def _known(row):
    """A column that a dump lacks is NULL there, so NULLs are simply left out."""
    return {name.lower(): _plain(value) for name, value in row.items() if value is not None}


def _plain(value):
    if isinstance(value, datetime):
        return _naive(value)
    return Decimal(repr(value)) if isinstance(value, float) else value


def _naive(moment):
    return moment.astimezone(UTC).replace(tzinfo=None) if moment and moment.tzinfo else moment


def _sorted(versions):
    return sorted(versions, key=lambda version: version[0])
