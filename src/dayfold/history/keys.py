"""Help with options that name columns: which would do as a key, and which name nothing."""

from collections.abc import Collection, Sequence
from itertools import combinations

from dayfold.engines import Engine
from dayfold.history.intake import Intake
from dayfold.history.source import layers
from dayfold.history.spec import HistorySpec
from dayfold.history.widths import columns_for
from dayfold.model.days import label
from dayfold.model.errors import DayfoldError, UsageError, some_of
from dayfold.model.names import TableName, did_you_mean, name_key
from dayfold.model.types import NESTED, NULL, Column, Kind, Schema, position, widen_schemas
from dayfold.reduce.distinct_rows import cells
from dayfold.sources import DatedSource, Dump
from dayfold.sources.derived import Selected
from dayfold.sql import sql, union_all

_DUMPS_TRIED = 3
_PAIRED_COLUMNS = 8


def missing_key_error(engine: Engine, source: DatedSource, spec: HistorySpec, dumps: Sequence[Dump]) -> UsageError:
    asked = f"{source.name}: --key is needed, the column or columns that identify a row."
    for dump in reversed(dumps[-_DUMPS_TRIED:] if engine.fills_scratch else []):
        batch = source.read([dump], spec.reading)
        if schema := columns_for(spec, batch.schemas):
            rows = batch.distinct_rows(schema, [dump.moment])
            if keys := _unique(engine, rows, schema):
                return UsageError(f"{asked} In the dump of {label(dump.moment)}, any of these would do: {keys}.")
            asked = f"{asked.partition(' No column')[0]} No column or pair is unique among {_names(schema)}."
    return UsageError(asked)


def _unique(engine: Engine, rows: TableName, schema: Schema) -> str:
    usable = [n for n, column in enumerate(schema) if column.type.kind not in (*NESTED, Kind.NULL, Kind.OTHER)]
    counts = [sql("count(distinct :cell)", cell=cells(len(schema))[n]) for n in usable]
    [(total, *distinct)] = engine.fetch(sql("select count(*), :counts from :rows", counts=counts, rows=rows))
    if singles := [schema[n].name for n, count in zip(usable, distinct, strict=True) if count == total > 0]:
        return some_of(singles, most=20)
    pairs = list(combinations(usable[:_PAIRED_COLUMNS], 2))
    if not (pairs and total):
        return ""
    query = "select :number as pair, count(*) as n from (select distinct :cells from :rows) as d"
    found = engine.fetch(
        union_all(
            sql(query, number=number, cells=[cells(len(schema))[n] for n in pair], rows=rows)
            for number, pair in enumerate(pairs)
        )
    )
    return "; ".join(",".join(schema[n].name for n in pairs[number]) for number, n in sorted(found) if n == total)


def check_named_columns(intake: Intake, remembered: HistorySpec, folded: Collection[Schema]) -> None:
    """Refuse a newly given option that names a column which no dump has, be it one that this run leaves unread."""
    schemas = {*folded, *intake.schemas.values()}
    if not any(schemas) or not _unknown(intake.spec, remembered, schemas):
        return
    described = intake.source.describe([dump for dump in intake.source.dumps() if dump.moment not in intake.dumps])
    schemas |= {schema for schema in described.values() if not isinstance(schema, str)}
    if unknown := _unknown(intake.spec, remembered, schemas):
        option, column, known = unknown[0]
        renamed = intake.spec.reading.renames.get(name_key(column))
        hint = f" Use its new name, {renamed}." if renamed and option != "--rename" else None
        hint = hint or did_you_mean(column, [c.name for c in known]) or f" The columns are {_names(known)}."
        raise DayfoldError(f"{intake.node}: {option} names {column}, which no dump has.{hint} Nothing was written.")


def check_dump_options(intake: Intake, remembered: HistorySpec) -> None:
    """The same for the renames and types that come before a snapshot's select."""
    for selected in (layer for layer in layers(intake.source) if isinstance(layer, Selected)):
        new, old = (HistorySpec(rename=spec.rename, types=spec.types) for spec in (intake.spec, remembered))
        shape = selected.shape or (Column("", NULL),)
        check_named_columns(Intake(intake.engine, selected.inner, new, intake.node), old, [shape])


def _unknown(spec: HistorySpec, remembered: HistorySpec, schemas: Collection[Schema]) -> list[tuple[str, str, Schema]]:
    as_written, renamed = widen_schemas(schemas), widen_schemas(map(spec.reading.applied, schemas))
    named = [("--rename", old, as_written) for old in spec.rename if old not in remembered.rename and not spec.select]
    named += [(*use, renamed) for use in spec.named_columns() if use not in remembered.named_columns()]
    return [(option, column, known) for option, column, known in named if position(known, column) is None]


def _names(schema: Schema) -> str:
    return some_of((column.name for column in schema), most=20)
