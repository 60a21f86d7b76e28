"""Files in an object store that the engine reads by itself: Parquet, and CSV whose columns are declared."""

import codecs
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from dayfold.engines import Engine
from dayfold.engines.remote import CsvLayout, RemoteFiles
from dayfold.model.names import TableName, name_key
from dayfold.model.types import NESTED, TEXT, Column, Kind, Schema, Type, widen
from dayfold.readers import csv as delimited
from dayfold.readers.encoding import HEAD, TAIL, looks_utf8
from dayfold.readers.formats import PARQUET_NAME, labels_of
from dayfold.readers.layouts import ColumnExpr, FileFormat
from dayfold.readers.limits import UnreadableError
from dayfold.readers.parquet import Parquet, layouts_of
from dayfold.readers.shaping import cells_named
from dayfold.readers.totals import labelled_rows
from dayfold.sources.base import Dump, Part, ReadOptions, flags_of
from dayfold.sources.open import SourceSpec
from dayfold.sources.store import THREADS, Bucket
from dayfold.sources.tables import TableBatch, TableScan, flag_value

_MAGIC = b"PAR1"
_ENDING = 8  # the footer's length, then the magic


@dataclass(frozen=True)
class DirectReader:
    engine: Engine
    bucket: Bucket
    folder: Path  # for footers

    def read(self, dumps: Sequence[Dump], reading: ReadOptions) -> TableBatch | None:
        """None if any dump is beyond the engine or is bad: the workbench reads more, and says better what is wrong."""
        flags = flags_of(dumps)
        scans: list[TableScan] = []
        for dump in dumps:
            if not (scan := self._scan(dump, flags[dump.moment])):
                return None
            scans.append(scan)

        def chosen(wanted: Mapping[datetime, int]) -> list[TableScan]:
            return [scan for dump, scan in zip(dumps, scans, strict=True) if dump.moment in wanted]

        batch = TableBatch(self.engine, chosen, flags, reading)
        return None if batch.problems else batch

    def _scan(self, dump: Dump, flag: int) -> TableScan | None:
        if not (schema := self.schema(dump.parts)):
            return None
        stored = self.engine.dialect.stored(schema)
        if [name_key(column.name) for column in stored] != [name_key(column.name) for column in schema]:
            return None
        table = self.engine.read_remote(RemoteFiles(tuple(self.bucket.url(part.name) for part in dump.parts), schema))
        return TableScan(dump.place, [dump.moment], table, stored, flag_value(flag)) if table else None

    def schema(self, parts: Sequence[Part]) -> Schema | None:
        """The columns of files that are all alike, and whose values need no mending."""
        if not all(
            PARQUET_NAME.search(part.name) and part.size > _ENDING and not labels_of(part.name) for part in parts
        ):
            return None
        paths = [self.folder / f"footer{number}" for number in range(len(parts))]
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(self._fetch_footer, parts, paths))
        match list(set(layouts_of(self.engine.local, paths).values())):
            case [Parquet() as layout] if layout.is_plain:
                return layout.schema
        return None

    def _fetch_footer(self, part: Part, path: Path) -> None:
        length = int.from_bytes(self.bucket.excerpt(part.name, -_ENDING)[:4], "little")
        path.write_bytes(_MAGIC + (self.bucket.excerpt(part.name, -length - _ENDING) if length < part.size else b""))


# An engine cannot tell which file a row came from, so each is read into a table, and one query reads them all.
MOST_FILES = 200


@dataclass(frozen=True)
class DirectFile:
    name: str
    table: TableName
    schema: Schema  # as the workbench would give it
    stored: Mapping[str, Column]  # the columns of `table`, by the `name_key` of the final names that they fill
    texts: Schema  # all the columns of `table`, if the file is text


@dataclass(frozen=True)
class _Recipe:
    files: RemoteFiles
    schema: Schema
    places: Sequence[int]  # of each column of `schema` in the file


def read_directly(reader: DirectReader, spec: SourceSpec, dump: Dump, reading: ReadOptions) -> list[DirectFile] | None:
    """None if any file needs more than that: the workbench reads more, and says better what is wrong."""
    if len(dump.parts) > MOST_FILES or spec.date_formats or any(pick.date_format for pick in reading.picks):
        return None
    files, engine = [], reader.engine
    for part in dump.parts:
        recipe = _parquet(reader, spec, part, reading) or _csv(reader, spec, part, reading)
        if not (recipe and (table := engine.read_remote(recipe.files))):
            return None
        stored = engine.dialect.stored(recipe.files.schema)
        keys = [name_key(reading.renamed(column.name)) for column in recipe.schema]
        columns = {key: stored[place] for key, place in zip(keys, recipe.places, strict=True)}
        files.append(DirectFile(part.name, table, recipe.schema, columns, stored if recipe.files.csv else ()))
    return files


def _parquet(reader: DirectReader, spec: SourceSpec, part: Part, reading: ReadOptions) -> _Recipe | None:
    own = None if spec.nulls else reader.schema([part])
    if not own or [name_key(c.name) for c in reader.engine.dialect.stored(own)] != [name_key(c.name) for c in own]:
        return None
    if not (chosen := _chosen(Parquet(own), [column.name for column in own], reading)):
        return None
    schema = []
    for name, place in chosen:
        type_ = reading.types.get(name_key(reading.renamed(name)), own[place].type)
        if not surely_fits(own[place].type, type_):
            return None
        schema.append(replace(own[place], name=name, type=type_))
    return _Recipe(RemoteFiles((reader.bucket.url(part.name),), own), tuple(schema), [place for _, place in chosen])


def surely_fits(own: Type, wanted: Type) -> bool:
    """Whether every engine casts each value alike, and loses nothing."""
    if own == wanted or (own.kind, wanted.kind) == (Kind.INTEGER, Kind.TEXT):
        return True
    return wanted.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.TIMESTAMP) and widen(own, wanted) == wanted


def _csv(reader: DirectReader, spec: SourceSpec, part: Part, reading: ReadOptions) -> _Recipe | None:
    declared = [reading.types.get(name_key(pick.name)) for pick in reading.picks]
    types = [type_ for type_ in declared if type_ and type_.kind not in NESTED]
    if not types or len(types) < len(declared) or not (layout := _plain_layout(reader, spec, part)):
        return None
    has_fractions = any(type_.kind in (Kind.DECIMAL, Kind.FLOAT) for type_ in types)
    chosen = _chosen(layout, layout.header, reading)
    places = [place for _, place in chosen]
    if len(set(places)) < len(types) or (has_fractions and (spec.decimal or layout.mark) != "."):
        return None
    read_as = dict(zip(places, types, strict=True))
    columns = tuple(Column(f"c{place}", read_as.get(place, TEXT)) for place in range(layout.width))
    csv = CsvLayout(layout.separator, header_rows=int(layout.headed), nulls=spec.nulls or ())
    schema = tuple(Column(name, read_as[place]) for name, place in chosen)
    return _Recipe(RemoteFiles((reader.bucket.url(part.name),), columns, csv), schema, places)


def _plain_layout(reader: DirectReader, spec: SourceSpec, part: Part) -> delimited.Delimited | None:
    is_utf8 = codecs.lookup(spec.encoding or "utf-8").name == "utf-8"
    if not (is_utf8 and part.size and part.name.lower().endswith((".csv", ".tsv", ".txt"))) or labels_of(part.name):
        return None
    head, path = reader.bucket.excerpt(part.name, 0, min(HEAD, part.size)), reader.folder / "head"
    # Without a header to skip, a byte order mark might end up in the first value.
    if not looks_utf8(head) or (spec.header is False and head.startswith(codecs.BOM_UTF8)):
        return None
    path.write_bytes(head if len(head) == part.size else head[: head.rfind(b"\n") + 1])
    try:
        layout = delimited.layout_of(path, spec.separator, headed=spec.header is not False)
    except UnreadableError:
        return None
    if not (layout and layout.is_plain):
        return None
    tail = head if len(head) == part.size else reader.bucket.excerpt(part.name, part.size - TAIL)
    return layout if spec.totals == "keep" or not labelled_rows(tail, layout) else None


def _chosen(layout: FileFormat, names: Sequence[str], reading: ReadOptions) -> list[tuple[str, int]]:
    """The name and place of each column to load. None at all if a pick is not just one of the file's columns."""
    if not reading.picks:
        is_distinct = len({name_key(reading.renamed(name)) for name in names} - {""}) == len(names)
        return [(name.strip(), place) for place, name in enumerate(names) if is_distinct]
    cells = [ColumnExpr(name, str(place)) for place, name in enumerate(names)]
    found = {pick.name: cells_named(pick.source, layout, cells, reading) for pick in reading.picks}
    return [(name, int(cell.value)) for name, (cell,) in found.items()] if {*map(len, found.values())} == {1} else []
