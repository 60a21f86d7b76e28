"""Files in an object store that the engine reads by itself: Parquet, and CSV whose columns are declared."""

import codecs
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from dayfold.engines import Engine
from dayfold.engines.remote import CsvLayout, RemoteFiles
from dayfold.model.names import TableName, name_key
from dayfold.model.types import NESTED, TEXT, Column, Kind, Schema, Type, widen
from dayfold.readers.base import ColumnExpr, FileFormat, ReadOptions, SourceSpec, UnreadableError
from dayfold.readers.csv import Delimited
from dayfold.readers.encoding import HEAD, TAIL, looks_utf8
from dayfold.readers.footer import may_have_footer
from dayfold.readers.formats import refuse_unread
from dayfold.readers.header import find_header
from dayfold.readers.parquet import PARQUET_NAME, Parquet
from dayfold.readers.scan import labels_of
from dayfold.readers.shaping import cells_named
from dayfold.sources.base import Dump, Part, dump_bits_of
from dayfold.sources.listing import THREADS, Bucket
from dayfold.sources.tables import TableBatch, TableScan, bit_value

_MAGIC = b"PAR1"
_ENDING = 8  # the footer's length, then the magic
# An engine cannot tell which file a row came from, so a feed reads each into a table, and one query reads them all.
MOST_FILES = 200


@dataclass(frozen=True)
class DirectFile:
    name: str
    table: TableName
    schema: Schema  # as the local DuckDB would give it
    stored: Mapping[str, Column]  # the columns of `table`, by the `name_key` of the final names that they fill
    texts: Schema  # all the columns of `table`, if the file is text


@dataclass(frozen=True)
class DirectReader:
    """Its methods give None for what the engine cannot read. The local DuckDB reads more, and explains more."""

    engine: Engine
    bucket: Bucket
    spec: SourceSpec
    reading: ReadOptions
    folder: Path  # for the heads and footers of files

    def batch(self, dumps: Sequence[Dump]) -> TableBatch | None:
        """Dumps of Parquet files, to be reduced as tables are."""
        dump_bits, scans = dump_bits_of(dumps), {}
        for dump in dumps:
            urls, schema = tuple(self.bucket.url(part.name) for part in dump.parts), self._parquet_schema(dump.parts)
            if not (schema and (table := self.engine.read_remote(RemoteFiles(urls, schema)))):
                return None
            stored, bit = self.engine.dialect.stored(schema), bit_value(dump_bits[dump.moment])
            scans[dump.moment] = TableScan(dump.place, [dump.moment], table, stored, bit)
        batch = TableBatch(self.engine, lambda wanted: [scans[moment] for moment in wanted], dump_bits, self.reading)
        return None if batch.problems else batch

    def files(self, dump: Dump) -> list[DirectFile] | None:
        """Every row of a dump, file by file."""
        if len(dump.parts) > MOST_FILES or self.spec.date_formats or any(p.date_format for p in self.reading.picks):
            return None
        files = []
        for part in dump.parts:
            if not (file := self._parquet(part) or self._csv(part)):
                return None
            files.append(file)
        # Files with other columns may hold another table, which the local reader checks.
        return files if len({frozenset(file.stored) for file in files}) == 1 else None

    def _read(self, part: Part, own: Schema, wanted: Mapping[Column, int], csv: CsvLayout | None) -> DirectFile | None:
        """`wanted` has the columns to load, each with its place among the file's own."""
        if not (table := self.engine.read_remote(RemoteFiles((self.bucket.url(part.name),), own, csv))):
            return None
        stored = self.engine.dialect.stored(own)
        columns = {name_key(self.reading.renamed(column.name)): stored[place] for column, place in wanted.items()}
        return DirectFile(part.name, table, tuple(wanted), columns, stored if csv else ())

    def _parquet(self, part: Part) -> DirectFile | None:
        own = None if self.spec.nulls else self._parquet_schema([part])
        if not (own and (chosen := _chosen(Parquet(own), self.reading))):
            return None
        wanted = {}
        for name, place in chosen:
            type_ = self.reading.types.get(name_key(self.reading.renamed(name)), own[place].type)
            if not surely_fits(own[place].type, type_):
                return None
            wanted[replace(own[place], name=name, type=type_)] = place
        return self._read(part, own, wanted, None)

    def _parquet_schema(self, parts: Sequence[Part]) -> Schema | None:
        """The columns of files that are all alike, if the engine takes their names and values as they are."""
        if not all(re.search(PARQUET_NAME, p.name) and p.size > _ENDING and not labels_of(p.name) for p in parts):
            return None
        paths = [self.folder / f"footer{number}" for number in range(len(parts))]
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(self._fetch_footer, parts, paths))
        match list(set(Parquet.layouts(self.engine.local, paths).values())):
            case [Parquet() as layout] if layout.is_plain:
                stored = [name_key(column.name) for column in self.engine.dialect.stored(layout.schema)]
                return layout.schema if stored == list(map(name_key, layout.names)) else None
        return None

    def _fetch_footer(self, part: Part, path: Path) -> None:
        length = int.from_bytes(self.bucket.excerpt(part.name, -_ENDING)[:4], "little")
        path.write_bytes(_MAGIC + (self.bucket.excerpt(part.name, -length - _ENDING) if length < part.size else b""))

    def _csv(self, part: Part) -> DirectFile | None:
        declared = [self.reading.types.get(name_key(pick.name)) for pick in self.reading.picks]
        types = [type_ for type_ in declared if type_ and type_.kind not in NESTED]
        if not types or len(types) < len(declared) or not (layout := self._csv_layout(part)):
            return None
        has_fractions = any(type_.kind in (Kind.DECIMAL, Kind.FLOAT) for type_ in types)
        chosen = _chosen(layout, self.reading)
        places = [place for _, place in chosen]
        if len(set(places)) < len(types) or (has_fractions and (self.spec.decimal or layout.mark) != "."):
            return None
        read_as = dict(zip(places, types, strict=True))
        own = tuple(Column(f"c{place}", read_as.get(place, TEXT)) for place in range(layout.width))
        csv = CsvLayout(layout.separator, header_rows=layout.header.rows, nulls=self.spec.nulls or ())
        return self._read(part, own, {Column(name, read_as[place]): place for name, place in chosen}, csv)

    def _csv_layout(self, part: Part) -> Delimited | None:
        spec = self.spec
        if spec.widths or spec.skip_bottom or spec.quote not in (None, '"'):
            return None
        is_utf8 = codecs.lookup(spec.encoding or "utf-8").name == "utf-8"
        if not (is_utf8 and part.size and part.name.lower().endswith((".csv", ".tsv", ".txt"))) or labels_of(part.name):
            return None
        head, path = self.bucket.excerpt(part.name, 0, min(HEAD, part.size)), self.folder / "head"
        # Without a header to skip, a byte order mark might end up in the first value.
        if not looks_utf8(head) or (spec.header is False and head.startswith(codecs.BOM_UTF8)):
            return None
        path.write_bytes(head if len(head) == part.size else head[: head.rfind(b"\n") + 1])
        try:
            refuse_unread(head)
            header = find_header(path, spec)
        except UnreadableError:
            return None
        if not header or header.top or (layout := Delimited(header)).needs_rewriting:
            return None
        if layout.separator != "," and not spec.quote and b'"' in head:  # the quotes may be plain characters
            return None
        path.write_bytes(head if len(head) == part.size else self.bucket.excerpt(part.name, part.size - TAIL))
        return None if may_have_footer(path, header, spec) else layout


def surely_fits(own: Type, wanted: Type) -> bool:
    """Whether every engine casts each value alike, and loses nothing."""
    if own == wanted or (own.kind, wanted.kind) == (Kind.INTEGER, Kind.TEXT):
        return True
    return wanted.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.TIMESTAMP) and widen(own, wanted) == wanted


def _chosen(layout: FileFormat, reading: ReadOptions) -> list[tuple[str, int]]:
    """The name and place of each column to load. None at all if a pick is not just one of the file's columns."""
    names = layout.names
    if not reading.picks:
        is_distinct = len({name_key(reading.renamed(name)) for name in names} - {""}) == len(names)
        return [(name.strip(), place) for place, name in enumerate(names) if is_distinct]
    cells = [ColumnExpr(name, str(place)) for place, name in enumerate(names)]
    found = {pick.name: cells_named(pick.source, layout, cells, reading) for pick in reading.picks}
    return [(name, int(cell.value)) for name, (cell,) in found.items()] if {*map(len, found.values())} == {1} else []
