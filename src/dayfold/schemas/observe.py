"""What columns a source's dumps have, from metadata where there is any."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from dayfold.engines import Engine
from dayfold.ledger import Entry, Record, Status
from dayfold.model.days import utc_now
from dayfold.model.events import Progress
from dayfold.model.names import TableName
from dayfold.model.types import Column, Kind, Schema, Type
from dayfold.sources import CHUNK, DatedSource, Dump
from dayfold.sources.shards import Shards
from dayfold.sources.tables import Live

SEEN = "described"  # the fingerprint of a table, whose columns are looked at in each run whatever its rows do

_DATED = re.compile(r"(.*?[^0-9])(?:19|2[01])[0-9]{2}[-_]?[01][0-9][-_]?[0-3][0-9]")


@dataclass(frozen=True)
class Observation:
    table: str | None  # as the log names it; None where each top-level column stands for a table
    entries: list[Entry]  # what the ledger does not know yet
    dumps: list[Dump] = field(default_factory=list)  # those that are there and can be read again


def observe(engine: Engine, source: DatedSource, record: Record, *, afresh: bool) -> Observation:
    """`afresh` describes even the files that have not changed."""
    name = source.address.removeprefix("table:")
    if isinstance(source, Live):
        schema = next(iter(source.describe(source.dumps()).values()), None)
        table = name if source.address.startswith("table:") else source.name
        return _now(record, {table: schema} if isinstance(schema, tuple) else {})
    if not isinstance(source, Shards):
        return _files(engine, source, record, afresh=afresh)
    if (prefix := TableName.parse(name)).name == "*" and not source.entries:
        return _now(record, _tables_of(engine, replace(prefix, name="")))
    # `source.dumps()` may read every shard's rows to fingerprint them.
    dumps = [Dump(moment, (), str(entry.table)) for moment, entry in source.entries.items()]
    return Observation(name, _differing(record, source.describe(dumps)), dumps)


def _differing(record: Record, schemas: Mapping[datetime, Schema]) -> list[Entry]:
    same: dict[tuple[int, int], bool] = {}

    def is_known(day: datetime, schema: Schema) -> bool:
        known = record.standing[day].columns if day in record.standing else None
        if (pair := (id(known), id(schema))) not in same:
            same[pair] = known == schema
        return same[pair]

    return [Entry(day, Status.DONE, SEEN, columns=it) for day, it in schemas.items() if not is_known(day, it)]


def _files(engine: Engine, source: DatedSource, record: Record, *, afresh: bool) -> Observation:
    dumps, entries = source.dumps(), []
    known = {} if afresh else {day: entry.fingerprint for day, entry in record.latest.items()}
    changed = [dump for dump in dumps if known.get(dump.moment) != dump.fingerprint]
    for start in range(0, len(changed), CHUNK):
        engine.session.listener(Progress(source.name, "describing dumps", start, len(changed)))
        described = source.describe(some := changed[start : start + CHUNK])
        for dump in some:
            entry = Entry(dump.moment, Status.DONE, dump.fingerprint, size=dump.size)
            # An empty file is a failed export, not the removal of every column.
            found = described[dump.moment] or f"{dump.place}: it has no columns."
            if isinstance(found, str):
                entries.append(replace(entry, status=Status.HELD, reason=found))
            else:
                entries.append(replace(entry, columns=found))
    return Observation(source.name, entries, dumps)


def _now(record: Record, tables: Mapping[str, Schema]) -> Observation:
    """Tables as the records of one schema, so that one that comes or goes is a single change."""
    schema = tuple(Column(name, Type(Kind.STRUCT, fields=columns)) for name, columns in sorted(tables.items()))
    last, now = next(reversed(record.standing.values()), None), utc_now()
    is_known = last.columns == schema and last.day.date() == now.date() if last else not schema
    return Observation(None, [] if is_known else [Entry(now, Status.DONE, SEEN, columns=schema)])


def _tables_of(engine: Engine, schema: TableName) -> dict[str, Schema]:
    """Of dated shards the newest stands for all, or each day would add a table."""
    newest: dict[str, TableName] = {}
    for table in sorted((entry.table for entry in engine.tables(schema)), key=str):
        dated = _DATED.fullmatch(table.name)
        if not (dated and dated[1].lower().endswith("_intraday_")):
            newest[str(replace(table, name=f"{dated[1]}*") if dated else table)] = table
    described = engine.describe_all(list(newest.values()))
    return {name: described[table] for name, table in newest.items() if table in described}
