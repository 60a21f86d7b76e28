"""A history's source, with what its options do to each dump."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from dayfold.engines import Engine
from dayfold.history.spec import HistorySpec
from dayfold.model.errors import some_of
from dayfold.model.types import Schema, position, schema_from_json
from dayfold.sources import DatedSource, SourceSpec, open_source
from dayfold.sources.derived import Computed, Derived, Selected
from dayfold.sources.tables import Live
from dayfold.sql.user_sql import SqlSyntaxError, UserSql


def source_of(engine: Engine, where: SourceSpec, spec: HistorySpec, now: datetime | None = None) -> DatedSource:
    """`now` dates a live table, in place of our own clock."""
    source = open_source(where, engine, spec.dump_reading)
    if now and isinstance(source, Live):
        source.moment = now
    if spec.select:
        select, shape = UserSql(spec.select, engine.dialect), schema_from_json(list(spec.select_from))
        source = Selected(source, engine, select, shape, spec.dump_reading, where.day_column)
    return Computed(source, engine, spec.computed, spec.has_exact_names) if spec.computed else source


def layers(source: DatedSource) -> list[object]:
    """A source, and those that it is derived from."""
    return [source, *layers(source.inner)] if isinstance(source, Derived) else [source]


def is_live(source: DatedSource) -> bool:
    return isinstance(layers(source)[-1], Live)


def notes_on(source: DatedSource) -> list[str]:
    notes = []
    for selected in (layer for layer in layers(source) if isinstance(layer, Selected)):
        extra, lacking = selected.unmatched
        notes += [] if selected.shape else ["typed by the dumps, as the snapshot's source is not in the database"]
        notes += [f"left out, as the snapshot's source has no such column: {some_of(extra)}"] if extra else []
        notes += [f"read as NULL, as the dumps have no such column: {some_of(lacking)}"] if lacking else []
    return notes


def with_expressions(engine: Engine, where: SourceSpec, spec: HistorySpec, remembered: HistorySpec) -> HistorySpec:
    """A part of the key, or `updated_at`, is SQL if it names none of the newest dump's columns but reads only them."""
    named, before = ([text for text in (*each.key, each.updated_at) if text] for each in (spec, remembered))
    if named == before:
        return replace(spec, computed=remembered.computed)
    if all(text.isidentifier() for text in named):
        return replace(spec, computed=())
    source = open_source(where, engine, spec.reading)
    described = (source.describe([dump])[dump.moment] for dump in reversed(source.dumps()))
    newest = next((found for found in described if found and not isinstance(found, str)), ())
    return replace(spec, computed=expressions_among(engine, named, spec.reading.applied(newest)))


def expressions_among(engine: Engine, texts: Sequence[str], columns: Schema) -> tuple[str, ...]:
    def is_expression(text: str) -> bool:
        with suppress(SqlSyntaxError):
            read = UserSql(text, engine.dialect).columns
            return bool(read) and all(position(columns, column) is not None for column in read)
        return False

    return tuple(text for text in texts if position(columns, text) is None and is_expression(text))
