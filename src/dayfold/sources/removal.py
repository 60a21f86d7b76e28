"""Removing dumps from their source: the statements that would do it, and doing it if they are still unchanged."""

import codecs
import re
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from dayfold.engines import Engine
from dayfold.model.days import Span, days_span
from dayfold.model.errors import DayfoldError
from dayfold.readers.base import SourceSpec
from dayfold.readers.json_lists import record_lists
from dayfold.readers.xlsx import Workbook, filled_sheets
from dayfold.sources.base import DatedSource, Dump
from dayfold.sources.listing import Listing
from dayfold.sources.partitions import Partitions
from dayfold.sources.shards import Shards

_LIST_DEPTH = 5
_REMOVERS = {"s3": "aws s3 rm", "gs": "gcloud storage rm", "gcs": "gcloud storage rm"}


class Removal(Protocol):
    def obstacle(self, dump: Dump) -> str | None:
        """Why removing the dump would remove more than was read of it."""

    def statements(self, dumps: Sequence[Dump]) -> list[str]: ...

    def remove(self, dumps: Sequence[Dump]) -> list[Dump]:
        """Remove those that are still as they were listed, and return them."""


def removal_for(engine: Engine, spec: SourceSpec, source: DatedSource) -> Removal:
    if spec.kind == "files":
        return _Files(spec)
    if isinstance(source, Shards | Partitions):
        return _Tables(engine, source)
    raise DayfoldError(f"{spec.address} is read as it is now, so it has no old dumps to retire. Nothing was written.")


class _Files:
    def __init__(self, spec: SourceSpec) -> None:
        self._spec, self._store = spec, Listing.of(spec.address).store

    def obstacle(self, dump: Dump) -> str | None:
        names = [part.name for part in dump.parts]
        for file in self._files(dump):
            if file not in names and not self._store.every_member(file) <= set(names):
                return "its archive holds other files too"
        if not all(map(self._is_whole, names)):
            return "its file has other sheets or lists than the one that was read"
        return None

    def statements(self, dumps: Sequence[Dump]) -> list[str]:
        root = self._store.root
        command = _REMOVERS.get(root.partition("://")[0], "# remove") if "://" in root else "rm --"
        return [f"{command} {shlex.quote(f'{root}/{file}')}" for dump in dumps for file in self._files(dump)]

    def remove(self, dumps: Sequence[Dump]) -> list[Dump]:
        removed = []
        for dump in dumps:
            if self._store.stamps([part.name for part in dump.parts]) == [part.stamp for part in dump.parts]:
                for file in self._files(dump):
                    self._store.remove(file)
                removed.append(dump)
        return removed

    def _files(self, dump: Dump) -> list[str]:
        return list(dict.fromkeys(self._store.archive_of(part.name) or part.name for part in dump.parts))

    def _is_whole(self, name: str) -> bool:
        """Whether the table that was read is the file's only one."""
        spec = self._spec
        is_workbook = bool(spec.sheet or "sheet" in spec.settled)
        if not (is_workbook or spec.records or "records" in spec.settled):
            return True
        with tempfile.TemporaryDirectory(prefix="dayfold-") as folder:
            path = self._store.local(name, Path(folder, "file"))
            with path.open("rb") as file:
                start = file.read(1024).removeprefix(codecs.BOM_UTF8).lstrip()
            if is_workbook and re.match(Workbook.signature, start):
                return len(filled_sheets(path)) <= 1
            # What is packed, or in another encoding, is not looked into.
            return start[:1] == b"{" and sum(not rows.is_empty for rows in record_lists(path, _LIST_DEPTH)) <= 1


class _Tables:
    def __init__(self, engine: Engine, source: Shards | Partitions) -> None:
        self._engine, self._source = engine, source

    def obstacle(self, dump: Dump) -> str | None:
        return None

    def statements(self, dumps: Sequence[Dump]) -> list[str]:
        dialect, source = self._engine.dialect, self._source
        if isinstance(source, Shards):
            return [f"DROP TABLE {dialect.table(source.entries[dump.moment].table)};" for dump in dumps]
        return [dialect.render(source.deletion([dump.moment for dump in dumps])) + ";"] if dumps else []

    def remove(self, dumps: Sequence[Dump]) -> list[Dump]:
        """Where the engine has transactions, no write can come between the last look at a dump and its removal."""
        engine, source = self._engine, self._source
        if isinstance(source, Shards):
            return [dump for dump in dumps if self._remove_shard(source, dump)]
        with engine.transaction_if_supported():
            engine.exclude_writers(source.table)
            same = _unchanged(dumps, source.dumps(_span(dumps))) if dumps else []
            if same:
                engine.execute(source.deletion([dump.moment for dump in same]), "Delete the retired days.")
        return same

    def _remove_shard(self, source: Shards, dump: Dump) -> bool:
        table = source.entries[dump.moment].table
        with self._engine.transaction_if_supported():
            self._engine.exclude_writers(table)
            is_same = bool(_unchanged([dump], source.listed_again(dump.moment)))
            if is_same:
                self._engine.drop(table)
        return is_same


def _span(dumps: Sequence[Dump]) -> Span:
    return days_span(dumps[0].moment, dumps[-1].moment)


def _unchanged(dumps: Sequence[Dump], now: Sequence[Dump]) -> list[Dump]:
    there = {(dump.moment, dump.fingerprint) for dump in now}
    return [dump for dump in dumps if (dump.moment, dump.fingerprint) in there]
