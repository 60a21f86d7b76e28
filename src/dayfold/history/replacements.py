"""Judging a dump that comes in the place of a folded one: it is the same, a correction, or a loss of data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from dayfold.engines import Engine
from dayfold.guards import Comparison, held_replacement, loss, part_details
from dayfold.history.chunks import Chunk, ReducedDumps, filled_columns, reduce_to
from dayfold.history.merge import wrong_first_values
from dayfold.history.schema import Baseline, ResolvedSchema, widest_layout
from dayfold.history.table import Layout
from dayfold.ledger import Entry, Status
from dayfold.model.names import name_key
from dayfold.model.types import Kind, Schema
from dayfold.sources import Dump
from dayfold.sources.partitions import Partitions
from dayfold.sql import Sql, cte, internal, sql, union_all


@dataclass(frozen=True)
class _Differences:
    added: int = 0  # keys whose row the stored day does not have
    gone: int = 0  # keys of the stored day that the dump lacks
    other: int = 0  # versions that start at the dump with values that it does not have
    filled_before: Collection[int] = ()
    filled_now: Collection[int] = ()


def judge_replacements(reduced: ReducedDumps, baseline: Baseline, moments: Collection[datetime]) -> list[Entry]:
    """An entry for each of these replacements that is not to be folded, because it is the same or loses data."""
    dumps, old = reduced.dumps, baseline.layout
    differences: dict[datetime, _Differences] = {}
    judged = []
    if old and (in_place := [moment for moment in moments if moment in baseline.folded]):
        # Both sides are compared in columns that hold them both, so that narrower types hide nothing.
        layout = widest_layout(old.spec, {}, old.dialect, also=[old.schema, reduced.schema.layout.schema])
        wide = reduced if layout.is_stored_like(reduced.schema.layout) else reduce_to(ResolvedSchema(layout), dumps)
        layout, dropped = wide.schema.layout, _dropped_from_source(reduced, baseline, in_place)
        query = "select :cells, valid_from, valid_to from :rows"
        stored = cte("stored", sql(query, cells=layout.cells_from(old), rows=old.live_rows(baseline.table)))
        for chunk in wide.chunks:
            if bits := {moment: bit for moment, bit in chunk.bits.items() if moment in in_place}:
                differences |= _compare(dumps.reader.engine, layout, replace(chunk, bits=bits), stored, dropped)
        judged = [_verdict(reduced, baseline, moment, differences[moment], layout, dropped) for moment in in_place]
    by_counts = (_verdict_by_counts(reduced, baseline, moment) for moment in moments if moment not in differences)
    return [entry for entry in (*judged, *by_counts) if entry]


def _verdict(
    reduced: ReducedDumps, baseline: Baseline, moment: datetime, found: _Differences, layout: Layout, dropped: set[str]
) -> Entry | None:
    stored, dump, rows = baseline.folded[moment], reduced.dumps.listed[moment], reduced.stats[moment].keys
    had, has = (layout.spec.reading.applied(schema) for schema in (stored.columns, reduced.dumps.schemas[moment]))
    with_values = {name_key(column.name) for column in had if column.type.kind is not Kind.NULL}
    lost = (layout.schema[index].name for index in found.filled_before if index not in found.filled_now)
    emptied = [column for column in lost if name_key(column) in with_values]
    is_same = rows == stored.rows and not (found.added or found.gone or found.other) and _names(has) <= _names(had)
    if is_same and dropped & _names(had):
        return Entry(moment, Status.CHECKED, dump.fingerprint)  # the past keeps a column that the source has dropped
    if is_same and not (emptied or layout.spec.updated_at or (layout.current and moment not in baseline.sealed)):
        detail = {**stored.detail, **part_details(dump)}
        return replace(stored, status=Status.CONFIRMED, fingerprint=dump.fingerprint, detail=detail, seconds=None)
    reason = loss(stored, dump, Comparison(rows, found.added, max(found.gone, stored.rows - rows), emptied))
    return _held(baseline, dump, reason)


def _verdict_by_counts(reduced: ReducedDumps, baseline: Baseline, moment: datetime) -> Entry | None:
    """In a rebuild, and for a day whose first instant has moved, no stored rows can be compared."""
    stored, dump = baseline.folded[baseline.moved.get(moment, moment)], reduced.dumps.listed[moment]
    rows = reduced.stats[moment].keys
    # A day that now starts earlier has gained rows. One that starts later may only have been purged.
    reason = loss(stored, dump, Comparison(rows, added=int(moment < stored.day), gone=stored.rows - rows))
    return _held(baseline, dump, reason)


def _held(baseline: Baseline, dump: Dump, reason: str | None) -> Entry | None:
    if not reason and baseline.moved.get(dump.moment, dump.moment) in baseline.sealed:
        reason = "its day was retired, and this is not the dump that was proven then."
    return held_replacement(dump, dump.fingerprint, reason) if reason and not baseline.accepts(dump.moment) else None


def _dropped_from_source(reduced: ReducedDumps, baseline: Baseline, moments: Sequence[datetime]) -> set[str]:
    """A table with a day column has one schema, so a column that it drops is gone from its old days too."""
    reader = reduced.dumps.reader
    if not (baseline.layout and any(isinstance(layer, Partitions) for layer in reader.layers)):
        return set()
    return _names(baseline.layout.schema) - _names(reader.spec.reading.applied(reduced.dumps.schemas[moments[0]]))


def _compare(
    engine: Engine, layout: Layout, chunk: Chunk, stored: Sql, dropped: Collection[str]
) -> Mapping[datetime, _Differences]:
    spec, bits = layout.spec, sum(chunk.bits.values())
    indexes = (*layout.key, *layout.compared)
    tracked = [internal(f"c{n}") for n in indexes if name_key(layout.schema[n].name) not in dropped]
    # Versions that are dated by `updated_at` do not say in which dumps they stood, so any of them may have.
    since, until = (chunk.bits_from(internal(edge)) for edge in ("valid_from", "valid_to"))
    mask = (
        sql("cast(:bits as bigint)", bits=bits) if spec.updated_at else sql(":since - :until", since=since, until=until)
    )
    stored_rows = cte(
        "stored_days",
        sql("select :cells, :mask as dump_mask from :stored", cells=layout.cells(), mask=mask, stored=stored),
    )
    both = sql(
        """select :tracked, dump_mask & :bits as new_mask, 0 as old_mask from :new
           union all select :tracked, 0 as new_mask, dump_mask as old_mask from :old where dump_mask <> 0""",
        tracked=tracked,
        bits=bits,
        new=chunk.table,
        old=stored_rows,
    )
    rows = sql(
        "select :key, bit_or(b.new_mask) as new_mask, bit_or(b.old_mask) as old_mask from :both as b group by :tracked",
        key=layout.key_cells(),
        both=cte("both_sides", both),
        tracked=tracked,
    )
    keys = sql(
        """select bit_or(r.new_mask & ~r.old_mask) as added, bit_or(r.old_mask) & ~bit_or(r.new_mask) as gone
           from :rows as r group by :key""",
        rows=cte("compared_rows", rows),
        key=layout.key_cells(),
    )
    query = sql("select * from :keys where added <> 0 or gone <> 0", keys=cte("compared_keys", keys))
    differing = engine.scratch(query, "replaced_keys", "Compare the replacements with the stored days.")
    masks = {"added": sql("select added as dump_mask from :keys", keys=differing)}
    if layout.records_deletes and not spec.updated_at:
        masks["gone"] = sql("select gone as dump_mask from :keys", keys=differing)
    if not (layout.is_lossless or spec.updated_at or dropped):
        masks["other"] = sql("select dump_mask from :wrong", wrong=wrong_first_values(layout, chunk, stored))
    query = union_all(
        sql(
            "select :kind as kind, dump_bit, count(*) as n from :rows group by dump_bit",
            kind=kind,
            rows=chunk.by_dump(cte(kind, its)),
        )
        for kind, its in masks.items()
    )
    counts: dict[datetime, dict[str, int]] = {moment: {} for moment in chunk.bits}
    for kind, bit, count in engine.fetch(query):
        counts[chunk.moment_of(bit)][kind] = count
    before, now = (filled_columns(engine, layout, chunk, rows) for rows in (stored_rows, chunk.table))
    return {at: _Differences(**counts[at], filled_before=before[at], filled_now=now[at]) for at in chunk.bits}


def _names(schema: Schema) -> set[str]:
    return {name_key(column.name) for column in schema}
