"""Retiring dumps: proving that the history gives each one back, sealing its day, and removing it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import cast

from dayfold.engines import Access, Engine
from dayfold.history.chunks import Chunk, reduce_to
from dayfold.history.integrity import check_table, check_values
from dayfold.history.merge import disagreements
from dayfold.history.read import DumpReader, read
from dayfold.history.schema import ResolvedSchema, as_folded, widest_layout
from dayfold.history.seals import broken_seals, sealed_columns, sums_of
from dayfold.history.spec import HardDeletes
from dayfold.history.table import KIND, History, Layout
from dayfold.history.target import open_history
from dayfold.ledger import Change, Entry, Ledger, Status
from dayfold.model.days import Span, gaps, label
from dayfold.model.errors import DayfoldError, counted, some_of
from dayfold.model.events import Progress
from dayfold.model.names import TableName, name_key
from dayfold.sources import DatedSource, Dump
from dayfold.sources.derived import Selected
from dayfold.sources.removal import Removal, removal_for
from dayfold.sql import Sql, cte, sql
from dayfold.sql.user_sql import UserSql


@dataclass(frozen=True)
class KeptDump:
    day: datetime
    reason: str


@dataclass(frozen=True)
class RetireResult:
    table: str
    proven: Sequence[datetime]  # the days that this run compared and sealed
    sealed: Sequence[datetime]  # all sealed days up to the given one
    kept: Sequence[KeptDump]  # the dumps that must stay
    bytes_freed: int  # by the statements; 0 where the source does not tell its sizes
    statements: Sequence[str]  # those that remove the sealed dumps which are still there
    deleted: Sequence[datetime] = ()
    view: str | None = None
    dry_run: bool = False


def retire(engine: Engine, table: TableName, days: Span, *, delete: bool = False) -> RetireResult:
    """Days are sealed before anything is removed, so a run that is killed in between is simply run again."""
    ledger = Ledger(engine)
    with ledger.writing(ledger.node_of(table)) as record:
        history = History.open(engine, table, record)
        if not check_table(engine, history, dbt_may_write=history.dbt_may_write):
            check_values(engine, history)
        reader = DumpReader.of(engine, history)
        removal = removal_for(engine, history.source, cast(DatedSource, reader.layers[-1]))
        dumps = [dump for dump in reader.source.dumps(days) if dump.moment in days]
        found = open_history(engine, table, record)
        if record.sealed and (broken := broken_seals(engine, found)):
            changed = some_of(map(label, broken))
            raise DayfoldError(f"{history.table}: its retired days {changed} have changed. Nothing was written.")

        unsealed = [dump for dump in dumps if not _is_sealed(history, dump)]
        kept = dict(_obstacles(history, reader, removal, unsealed))
        kept |= _differences(reader, found, [dump for dump in unsealed if dump.moment not in kept])
        kept |= _needed_for_repairs(history, [dump.moment for dump in unsealed if dump.moment not in kept])
        proven = [dump for dump in unsealed if dump.moment not in kept]
        if proven:
            record = ledger.commit(record, Change(KIND, record.settings, _seals(engine, found, proven)))

        kept |= _still_needed(ledger, history, [dump.moment for dump in dumps if dump.moment not in kept])
        going = [dump for dump in dumps if dump.moment not in kept]
        statements, is_dry = removal.statements(going), engine.session.access is Access.DRY_RUN
        deleted = [dump.moment for dump in removal.remove(going)] if delete and not is_dry else []
        if delete and not is_dry:
            kept |= {dump.moment: "it changed while it was retired" for dump in going if dump.moment not in deleted}
    return RetireResult(
        table=str(history.table),
        proven=[dump.moment for dump in proven],
        sealed=[day for day in record.sealed if day in days],
        kept=[KeptDump(*pair) for pair in sorted(kept.items())],
        bytes_freed=sum(dump.size for dump in going if dump.moment not in kept),
        statements=statements,
        deleted=deleted,
        dry_run=is_dry,
    )


def _is_sealed(history: History, dump: Dump) -> bool:
    """Whether this very dump was proven. A run that was killed may have removed some of its files."""
    if not (seal := history.record.sealed.get(dump.moment)):
        return False
    is_rest = history.source.kind == "files" and dump.stamps.items() <= seal.detail["parts"].items()
    return is_rest or dump.fingerprint == seal.fingerprint


def _obstacles(
    history: History, reader: DumpReader, removal: Removal, dumps: Sequence[Dump]
) -> Iterator[tuple[datetime, str]]:
    """The dumps that need not be read to know that they must stay."""
    record, spec = history.record, history.layout.spec
    unchanged, for_all = as_folded(dumps, record.standing), _what_the_options_lose(history, reader)
    for dump in dumps:
        if dump.moment in unchanged:
            reason = for_all or removal.obstacle(dump)
        elif dump.moment in record.held:
            reason = "it is held"
        elif dump.moment in record.standing:
            reason = "it is not the dump that was folded; fold it first"
        else:
            reason = "it was never folded" + (
                ", since dbt keeps that day" if history.dbt_since and dump.moment >= history.dbt_since else ""
            )
        if not reason and spec.exclude_cols:
            columns = [column.name for column in record.standing[dump.moment].columns]
            excluded = [name for name in columns if name_key(spec.dump_reading.renamed(name)) in spec.reading.excluded]
            reason = f"{some_of(excluded)} is not stored" if excluded else None
        if reason:
            yield dump.moment, reason


def _what_the_options_lose(history: History, reader: DumpReader) -> str | None:
    layout, spec = history.layout, history.layout.spec
    if spec.select and not UserSql(spec.select, layout.dialect).is_select_star:
        return "the snapshot's select may leave out rows or columns"
    if spec.updated_at:
        return f"a repair of a history dated by {spec.updated_at} needs every dump"
    return None if layout.records_deletes else "deletions are not recorded, so a repair needs every dump"


def _differences(reader: DumpReader, history: History, dumps: Sequence[Dump]) -> dict[datetime, str]:
    """Compare every column of every row, whichever the options track."""
    engine, spec = reader.engine, history.layout.spec
    if not dumps:
        return {}
    if not engine.fills_scratch:
        return {dump.moment: "a dry run in this database reads no rows" for dump in dumps}
    exact = replace(
        spec, check_cols=(), ignore_cols=(), current_cols=(), keep_latest_by=None, hard_deletes=HardDeletes.INVALIDATE
    )
    found = read(replace(reader, spec=exact, folded=None), dumps)
    layout = widest_layout(exact, found.good, engine.dialect, also=[history.layout.schema])
    reduced = reduce_to(ResolvedSchema(layout), found)
    query = "select :cells, valid_from, valid_to from :rows"
    stored = cte(
        "stored", sql(query, cells=layout.cells_from(history.layout), rows=history.layout.live_rows(history.table))
    )
    reasons = dict.fromkeys(found.bad, "it can no longer be read")
    for selected in (layer for layer in reader.layers if isinstance(layer, Selected)):
        if extra := selected.unmatched[0]:
            return {dump.moment: f"the snapshot does not have its {some_of(extra)}" for dump in dumps}
    for done, chunk in enumerate(reduced.chunks):
        engine.session.listener(Progress(reader.node, "comparing dumps", done, len(reduced.chunks)))
        reasons |= {
            moment: _why_it_differs(history, chunk, moment, keys)
            for moment, keys in _differing(engine, layout, chunk, stored).items()
        }
    return reasons


def _differing(engine: Engine, layout: Layout, chunk: Chunk, stored: Sql) -> dict[datetime, int]:
    wrong = engine.scratch(disagreements(layout, chunk, stored), "disagreements", "Compare the dumps with the history.")
    keys = cte(
        "keys_by_dump",
        sql("select distinct dump_bit, :key from :rows", key=layout.key_cells(), rows=chunk.by_dump(wrong)),
    )
    counts = engine.fetch(sql("select dump_bit, count(*) from :keys group by dump_bit", keys=keys))
    return {chunk.moment_of(bit): count for bit, count in counts}


def _why_it_differs(history: History, chunk: Chunk, moment: datetime, keys: int) -> str:
    spec = history.layout.spec
    if spec.keep_latest_by and chunk.stats[moment].repeated_keys:
        return f"of some keys' rows, the history has only the one with the greatest {spec.keep_latest_by}"
    untracked = [column.name for column in history.layout.schema if not spec.tracks(column.name)]
    where = f", whose {some_of(untracked)} it does not track" if untracked else ""
    return f"the history differs from it for {counted(keys, 'key')}{where}"


def _needed_for_repairs(history: History, proven: Sequence[datetime]) -> dict[datetime, str]:
    """Where columns are not tracked, the repair of a day reads its neighbours. So those must be beyond repair too."""
    record, spec = history.record, history.layout.spec
    if history.layout.is_lossless:
        return {}
    days, closed = list(record.standing), {*proven, *record.sealed}
    holes = {(gap.after, gap.before) for gap in gaps(days)}
    needed = []
    for earlier, later in zip([None, *days], [*days, None], strict=True):
        is_settled = (earlier, later) not in holes and not any(
            earlier and later and earlier < day < later for day in record.held
        )
        needed += [later] if earlier and not (is_settled and earlier in closed) else []
        needed += [earlier] if spec.current_cols and not (is_settled and later in closed) else []
    return {day: "a repair of the day beside it would need it" for day in proven if day in needed}


def _seals(engine: Engine, history: History, dumps: Sequence[Dump]) -> list[Entry]:
    columns = sealed_columns(history)
    sums = sums_of(engine, history, columns, [dump.moment for dump in dumps])

    def seal(dump: Dump) -> Entry:
        rows, total = sums[dump.moment]
        detail = {"checksum": str(total), "parts": dump.stamps}
        return Entry(dump.moment, Status.SEALED, dump.fingerprint, rows, dump.size, columns=columns, detail=detail)

    return list(map(seal, dumps))


def _still_needed(ledger: Ledger, history: History, days: Sequence[datetime]) -> dict[datetime, str]:
    """The sealed days whose dumps belong to another node, or that another node has yet to read or prove."""
    records, address = ledger.records(), history.source.address
    if (owner := records.get(address.removeprefix("table:").lower())) and owner.kind:
        return dict.fromkeys(
            days, f"it is a day of the {owner.kind} {owner.node}, and only a feed's keep_days removes such"
        )
    done_with = {
        other.node: other.sealed if other.kind == KIND else other.standing
        for other in records.values()
        if other.node != history.record.node
        and other.kind in (KIND, "feed")
        and _may_overlap(other.settings.get("source", {}).get("address", ""), address)
    }
    readers = {day: [node for node, its in done_with.items() if day not in its] for day in days}
    return {day: f"{some_of(nodes)} still needs it" for day, nodes in readers.items() if nodes}


def _may_overlap(first: str, second: str) -> bool:
    """Whether two addresses can name the same dumps. Each is cut where its pattern begins."""
    one, other = (re.split(r"[*?\[{]", address)[0].rstrip("/") for address in (first, second))
    is_pattern = (one, other) != (first, second)
    return bool(one) and (
        one == other or any(a.startswith(b if is_pattern else f"{b}/") for a, b in ((one, other), (other, one)))
    )
