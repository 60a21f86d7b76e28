"""Checking a history against its invariants, its ledger and the dumps that are still there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from dayfold.engines import Engine
from dayfold.history.chunk import Chunk
from dayfold.history.dbt.detect import lacking_metas, layout_of
from dayfold.history.handover import surveyed
from dayfold.history.intake import Intake
from dayfold.history.invariants import Problem, broken_invariants, example_keys
from dayfold.history.pieces import disagreements
from dayfold.history.plan import Wanted, plan
from dayfold.history.rewrite import Rewrite
from dayfold.history.seam import Stage
from dayfold.history.source import expressions_among, source_of
from dayfold.history.spec import HistorySpec
from dayfold.history.table import KIND, History, Layout, count_versions
from dayfold.history.widths import columns_for
from dayfold.ledger import Ledger, Status
from dayfold.model.days import label
from dayfold.model.errors import DayfoldError, some_of
from dayfold.model.names import TableName, name_key
from dayfold.model.types import Schema, widen_schemas
from dayfold.sql import Sql, func, internal, sql, union_all


@dataclass(frozen=True)
class VerifyResult:
    table: str
    versions: int
    problems: Sequence[Problem]
    dumps_checked: int = 0
    dumps_unchecked: int = 0  # gone, incomplete, or replaced by a dump that is held

    @property
    def ok(self) -> bool:
        return not self.problems


def verify_table(engine: Engine, table: TableName, given: HistorySpec) -> VerifyResult:
    """As a history if it is one, unless another key is given; else as a dbt snapshot."""
    ledger = Ledger(engine)
    record = ledger.record(ledger.node_of(table))
    if record.kind == KIND and any(entry.status is Status.DONE for entry in record.entries):
        history = History.open(engine, table, record)
        if set(map(name_key, given.key)) in (set(), history.layout.spec.reading.keys):
            return verify(engine, history)
    if given.key:
        return _verify_snapshot(engine, table, given)
    if not lacking_metas(engine.describe(table) or (), given):
        raise DayfoldError(f"{table} is no history that dayfold keeps. To check it as a dbt snapshot, add --key.")
    return verify(engine, History.open(engine, table, record))


def verify(engine: Engine, history: History) -> VerifyResult:
    survey = surveyed(engine, history, is_strict=False)
    if not survey:
        problems = broken_invariants(engine, history.layout, history.table, is_ours=True)
        versions, _ = count_versions(engine, history.layout, history.table)
        return _against_source(engine, history, VerifyResult(str(history.table), versions, problems))
    seam = survey.seam(history.layout.spec)
    result = _on_its_own(engine, seam.found, history.table)
    if seam.stage is Stage.ADOPTING:
        return result
    folded = seam.folded(engine, history.layout)
    odd = engine.scratch(seam.missing(history.layout, folded))
    if count := engine.fetch(sql("select count(*) from :odd", odd=odd))[0][0]:
        lost = Problem("folded versions that the table has lost", count, example_keys(engine, seam.found, odd))
        result = replace(result, problems=[*result.problems, lost])
    return _against_source(engine, replace(history, table=folded), result)


def _verify_snapshot(engine: Engine, table: TableName, spec: HistorySpec) -> VerifyResult:
    """Any table with dbt's meta columns, whoever keeps it."""
    columns = engine.describe(table)
    if columns is None:
        raise DayfoldError(f"There is no table {table} in this database. Check --db.")
    if lacking := lacking_metas(columns, spec):
        raise DayfoldError(
            f"{table} is no dbt snapshot: it has no {some_of(lacking)}. If they are renamed, add --meta-name META=NAME."
        )
    spec = replace(spec, computed=spec.computed or expressions_among(engine, spec.key, columns))
    return _on_its_own(engine, layout_of(engine, table, columns, spec), table)


def _on_its_own(engine: Engine, layout: Layout, table: TableName) -> VerifyResult:
    versions, _ = count_versions(engine, layout, table)
    return VerifyResult(str(table), versions, broken_invariants(engine, layout, table, is_ours=False))


def _against_source(engine: Engine, history: History, so_far: VerifyResult) -> VerifyResult:
    layout, standing, problems = history.layout, history.record.standing, list(so_far.problems)
    if not layout.spec.updated_at:
        problems += _against_ledger(engine, history)

    source = source_of(engine, history.source, layout.spec)
    todo = plan(source.dumps(), history.record, Wanted(), source.digest)
    dumps = [*todo.unchanged.values(), *(dump for dump in todo.arrivals if dump.moment in standing)]
    if layout.spec.updated_at and len(dumps) < len(standing):
        dumps = []
    intake = Intake(engine, source, layout.spec, so_far.table, standing)
    intake.read(dumps)
    for moment, schema in intake.good.items():
        if schema != standing[moment].columns and not _holds(layout, schema):
            intake.condemn(moment, "its columns are not those that were folded; run fold.")
    problems += [Problem(f"{label(bad.day)}: {bad.reason.rstrip('.')}", 1) for bad in intake.bad.values()]
    if chunks := intake.chunks(layout):
        problems += (_against_refold if layout.spec.updated_at else _against_dumps)(engine, history, chunks)
    dated = sum(not entry.detail.get("live") for entry in standing.values())
    return replace(so_far, problems=problems, dumps_checked=len(dumps), dumps_unchecked=dated - len(dumps))


def _holds(layout: Layout, dump: Schema) -> bool:
    wider = widen_schemas([layout.schema, columns_for(layout.spec, {datetime.min: dump})])
    return Layout(layout.spec, wider, layout.dialect).is_stored_like(layout)


def _against_ledger(engine: Engine, history: History) -> Iterator[Problem]:
    """Versions start and end at dumps, and as many stand at each dump as it had rows. This needs no dump."""
    rows = history.layout.live_rows(history.table)
    events = [
        sql("select valid_from as moment, 1 as step from :rows as s", rows=rows),
        sql("select valid_to as moment, -1 as step from :rows as s where valid_to is not null", rows=rows),
    ]
    query = sql("select moment, sum(step) from :events as e group by moment", events=union_all(events))
    steps = {moment: int(step) for moment, step in engine.fetch(query)}
    standing = history.record.standing
    if strays := sorted(moment for moment in steps if moment and moment not in standing):
        yield Problem("times at which no dump was folded", len(strays), tuple(map(label, strays[:5])))
    wrong, count = [], 0
    for moment in sorted({*standing, *strays}):
        count += steps.get(moment, 0)
        if moment in standing and count != standing[moment].rows and history.layout.records_deletes:
            wrong.append(label(moment))
    if wrong:
        yield Problem("dumps whose number of rows the history does not give back", len(wrong), tuple(wrong[:5]))


def _against_dumps(engine: Engine, history: History, chunks: Sequence[Chunk]) -> Iterator[Problem]:
    layout = history.layout
    stored = layout.live_rows(history.table)
    for chunk in chunks:
        found = [disagreements(layout, chunk, stored)]
        if not layout.tracks_all:
            found.append(_wrong_first_values(layout, chunk, stored))
        by_dump = chunk.by_dump(engine.scratch(union_all(found)))
        keys = sql("select distinct flag, :key from :rows as d", key=layout.key_cells(), rows=by_dump)
        for flag, count in sorted(engine.fetch(sql("select flag, count(*) from :keys as k group by flag", keys=keys))):
            examples = example_keys(engine, layout, sql("select * from :keys as k where flag = :f", keys=keys, f=flag))
            yield Problem(f"keys that differ from the dump of {label(chunk.moment_of(flag))}", count, examples)


def _wrong_first_values(layout: Layout, chunk: Chunk, stored: Sql) -> Sql:
    """A version's untracked values are those of the dump that started it."""
    both = [
        sql("select :cells, dump_mask, 0 as started from :pile as p", cells=layout.cells(), pile=chunk.table),
        sql(
            """select :cells, 0 as dump_mask, t.flag as started
               from :stored as s join :slots as t on s.valid_from = t.valid_from""",
            cells=layout.cells(),
            stored=stored,
            slots=chunk.slots({}),
        ),
    ]
    dump_mask, started = (func("bit_or", internal(column, "b")) for column in ("dump_mask", "started"))
    return sql(
        "select * from (select :key, :wrong as dump_mask from :both as b group by :cells) as g where dump_mask <> 0",
        key=layout.key_cells(),
        wrong=func("bit_and", started, func("bit_not", dump_mask)),
        both=union_all(both),
        cells=layout.cells(),
    )


def _against_refold(engine: Engine, history: History, chunks: Sequence[Chunk]) -> Iterator[Problem]:
    """Versions dated by `updated_at` cannot be matched to single dumps, so all are folded again."""
    layout = history.layout
    again = Rewrite(history.table, layout, chunks, list(history.record.standing)).rows(engine)
    columns = [*layout.cells(), internal("valid_from"), internal("valid_to"), internal("scd_id")]
    both = union_all(
        sql("select :columns, :side as side from :rows as r", columns=columns, side=side, rows=rows)
        for side, rows in ((1, again), (-1, layout.stored_rows(history.table)))
    )
    query = "select :key from :both as b group by :columns having sum(side) <> 0"
    odd = engine.scratch(sql(query, key=layout.key_cells(), both=both, columns=columns))
    [(count,)] = engine.fetch(sql("select count(*) from :odd", odd=odd))
    if count:
        yield Problem("versions that differ from a fresh fold of the dumps", count, example_keys(engine, layout, odd))
