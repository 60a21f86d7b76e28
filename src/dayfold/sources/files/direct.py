"""Parquet in an object store that the engine reads by itself, so that only the files' footers come here."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from dayfold.engines import Engine
from dayfold.engines.remote import RemoteFiles
from dayfold.model.names import name_key
from dayfold.model.types import Schema
from dayfold.sources.base import Dump, Part, Reading, flags_of
from dayfold.sources.files.opening import PARQUET_NAME, labels_of
from dayfold.sources.files.parquet import Parquet, layouts_of
from dayfold.sources.files.store import THREADS, Bucket
from dayfold.sources.tables.batch import Scan, TableBatch
from dayfold.sources.tables.source import flag_value

_MAGIC = b"PAR1"
_ENDING = 8  # the footer's length, then the magic


@dataclass(frozen=True)
class DirectReader:
    engine: Engine
    bucket: Bucket
    folder: Path  # for footers

    def read(self, dumps: Sequence[Dump], reading: Reading) -> TableBatch | None:
        """None if any dump is beyond the engine or is bad: the workbench reads more, and says better what is wrong."""
        flags = flags_of(dumps)
        scans: list[Scan] = []
        for dump in dumps:
            if not (scan := self._scan(dump, flags[dump.moment])):
                return None
            scans.append(scan)

        def chosen(wanted: Mapping[datetime, int]) -> list[Scan]:
            return [scan for dump, scan in zip(dumps, scans, strict=True) if dump.moment in wanted]

        batch = TableBatch(self.engine, chosen, flags, reading)
        return None if batch.problems else batch

    def _scan(self, dump: Dump, flag: int) -> Scan | None:
        if not (schema := self.schema(dump.parts)):
            return None
        stored = self.engine.dialect.stored(schema)
        if [name_key(column.name) for column in stored] != [name_key(column.name) for column in schema]:
            return None
        table = self.engine.read_remote(RemoteFiles(tuple(self.bucket.url(part.name) for part in dump.parts), schema))
        return Scan(dump.place, [dump.moment], table, stored, flag_value(flag)) if table else None

    def schema(self, parts: Sequence[Part]) -> Schema | None:
        """The columns of files that are all alike, and whose values need no mending."""
        if not all(
            PARQUET_NAME.search(part.name) and part.size > _ENDING and not labels_of(part.name) for part in parts
        ):
            return None
        paths = [self.folder / f"footer{number}" for number in range(len(parts))]
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(self._fetch_footer, parts, paths))
        match list(set(layouts_of(self.engine.workbench, paths).values())):
            case [Parquet() as layout] if layout.is_plain:
                return layout.schema
        return None

    def _fetch_footer(self, part: Part, path: Path) -> None:
        length = int.from_bytes(self.bucket.excerpt(part.name, -_ENDING)[:4], "little")
        path.write_bytes(_MAGIC + (self.bucket.excerpt(part.name, -length - _ENDING) if length < part.size else b""))
