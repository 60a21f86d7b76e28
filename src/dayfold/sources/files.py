"""Dated files as a dated source."""

import hashlib
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from dayfold.engines import Engine
from dayfold.model.days import Span
from dayfold.model.names import TableName
from dayfold.model.types import Column, Kind, Schema, widen_schemas
from dayfold.readers.batch import FileBatch
from dayfold.readers.columns import BadDumpError, Typed, TypeInferrer, origins_of
from dayfold.readers.formats import Opener, Ready
from dayfold.readers.inference import LocaleHints, resembled
from dayfold.readers.json import merged, nested_types
from dayfold.readers.limits import UnreadableError
from dayfold.readers.parquet import Parquet
from dayfold.readers.rows import Rows, every_row, first_rows
from dayfold.readers.scan import Files, Gather, Scanner
from dayfold.readers.shaping import lacking, shaped
from dayfold.sources.base import CHUNK, Batch, Dump, ReadOptions
from dayfold.sources.listing import Listing
from dayfold.sources.open import SourceSpec, check_options
from dayfold.sources.remote_files import DirectFile, DirectReader, read_directly
from dayfold.sources.store import Bucket


class FileSource:
    def __init__(self, spec: SourceSpec, engine: Engine) -> None:
        check_options(spec)
        self._spec = spec
        self._engine = engine
        self._listing = Listing.of(spec.address)

    @property
    def address(self) -> str:
        return self._listing.address

    @property
    def name(self) -> str:
        """The last word of the address that is no date, extension or wildcard."""
        undated = re.sub(r"\{date[^}]*\}", "*", self.address)
        for segment in reversed(undated.split("/")):
            stem = re.sub(r"(\.[A-Za-z]\w*)+$|^\w+=.*|^part\b.*|\[.*?\]|[0-9][-_.0-9T]{3,}|^[0-9]+$", "", segment)
            if word := "_".join(re.findall(r"[^\W_]+", stem)):
                return word
        return "files"

    def includes(self, table: TableName) -> bool:
        return False

    def dumps(self, within: Span = Span()) -> list[Dump]:
        return self._listing.dumps()

    def digest(self, dump: Dump) -> str:
        digests = []
        with _spare_folder() as folder:
            for part in dump.parts:
                try:
                    with self._listing.store.local(part.name, folder / "part").open("rb") as file:
                        digests.append(hashlib.file_digest(file, "sha256").digest())
                except OSError:
                    return dump.fingerprint
        return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:32]

    def read(self, dumps: Sequence[Dump], reading: ReadOptions) -> Batch:
        store, engine = self._listing.store, self._engine
        with _spare_folder() as folder:
            if isinstance(store, Bucket) and engine is not engine.local:
                batch = DirectReader(engine, store, folder).read(dumps, reading)
                if batch and not self._changed(dumps):
                    return batch
            return self._read(dumps, *self._open(dumps, folder), reading, folder)

    @contextmanager
    def opened(
        self, dumps: Sequence[Dump], reading: ReadOptions
    ) -> Iterator[Callable[[Collection[datetime], bool], Rows]]:
        """A function that reads every row of some of these dumps, and is told whether it may guess their types."""
        names = {self._listing.place(part.name): part.name for dump in dumps for part in dump.parts}
        with _spare_folder() as folder:
            files, problems = self._open(dumps, folder)

            def read(only: Collection[datetime], may_guess: bool) -> Rows:
                chosen = [pair for pair in files if dumps[pair[0]].moment in only]
                batch = self._read(
                    dumps, chosen, dict(problems), reading, folder, first_rows if may_guess else every_row
                )
                columns = {number: typed for number, typed in batch.columns.items() if dumps[number].moment in only}
                bad = {moment: problem for moment, problem in batch.problems.items() if moment in only}
                return Rows(self._engine.local, batch.moments, names, batch.scans, columns, bad, may_guess)

            yield read

    def read_directly(self, dump: Dump, reading: ReadOptions) -> list[DirectFile] | None:
        """Every row of a dump as the engine read it from the object store, if it can."""
        store, engine = self._listing.store, self._engine
        if not isinstance(store, Bucket) or not engine.reads_stores:
            return None
        with _spare_folder() as folder:
            return read_directly(DirectReader(engine, store, folder), self._spec, dump, reading)

    def changed(self, dumps: Sequence[Dump]) -> dict[datetime, str]:
        """The dumps that are no longer as they were listed, each with its problem."""
        return {dumps[number].moment: problem for number, problem in self._changed(dumps).items()}

    def describe(self, dumps: Sequence[Dump]) -> Mapping[datetime, Schema | str]:
        described: dict[datetime, Schema | str] = {}
        for start in range(0, len(dumps), CHUNK):
            described |= self._describe(dumps[start : start + CHUNK])
        return described

    def _describe(self, dumps: Sequence[Dump]) -> dict[datetime, Schema | str]:
        with _spare_folder() as folder:
            files, problems = self._open(dumps, folder)
            # Only Parquet says what it holds without being read.
            unread = {n for n, file in files if not isinstance(file.scanned.layout, Parquet) or file.scanned.labels}
            batch = self._read(dumps, [pair for pair in files if pair[0] in unread], problems, ReadOptions(), folder)
        described: dict[datetime, Schema | str] = dict(batch.problems)
        for number, columns in batch.columns.items():
            layouts = [file.scanned.layout for n, file in files if n == number]
            schemas = list(dict.fromkeys(layout.schema for layout in layouts if isinstance(layout, Parquet)))
            if number in unread:
                schemas = [tuple(self._with_fields(typed, number) for typed in columns.values())]
            described[dumps[number].moment] = schemas[0] if len(schemas) == 1 else widen_schemas(schemas)
        for scan in batch.scans:
            self._engine.local.drop(scan.table)
        return dict(sorted(described.items()))

    def _with_fields(self, typed: Typed, number: int) -> Column:
        if typed.column.inferred is Kind.TEXT:
            forms = [form for origin in typed.origins for form in origin.forms_in(number)]
            return replace(typed.column, inferred=resembled(forms))
        if typed.column.type.kind is not Kind.JSON:
            return typed.column
        found = [
            type_
            for origin in typed.origins
            if origin.cell.sample
            for type_ in nested_types(self._engine.local, origin.scan.spread.rows, origin.cell, 1 << number)
        ]
        return replace(typed.column, type=merged([typed.column.type, *found]))

    def _open(self, dumps: Sequence[Dump], folder: Path) -> tuple[Files, dict[int, str]]:
        parts = [(number, part) for number, dump in enumerate(dumps) for part in dump.parts]
        opened = Opener(self._listing, self._spec, folder).open(self._engine.local, [part for _, part in parts])
        problems: dict[int, str] = {}
        for number, part in parts:
            if isinstance(error := opened[part.name], UnreadableError):
                problems.setdefault(number, error.at(self._listing.place(part.name)))
        files = [(n, file) for n, part in parts if n not in problems and isinstance(file := opened[part.name], Ready)]
        return files, problems

    def _read(
        self,
        dumps: Sequence[Dump],
        files: Files,
        problems: dict[int, str],
        reading: ReadOptions,
        folder: Path,
        gather: Gather | None = None,
    ) -> FileBatch:
        bench = self._engine.local
        scans = []
        for scan in Scanner(bench, folder, problems, gather, reading).scans(files):
            scans.append(shaped(bench, scan, self._spec, reading))
            for number, problem in lacking(scan, scans[-1], reading):
                problems.setdefault(number, problem)
        problems |= self._changed(dumps)
        habits = LocaleHints(self._spec.decimal, self._spec.date_order)
        typist = TypeInferrer(bench, reading, habits, [origins_of(bench, scan, reading) for scan in scans])
        columns = {}
        for number in range(len(dumps)):
            try:
                if number not in problems:
                    columns[number] = typist.columns(number)
            except BadDumpError as error:
                problems[number] = str(error)
        moments = [dump.moment for dump in dumps]
        return FileBatch(self._engine, moments, scans, columns, {moments[n]: problems[n] for n in sorted(problems)})

    def _changed(self, dumps: Sequence[Dump]) -> dict[int, str]:
        parts = [(number, part) for number, dump in enumerate(dumps) for part in dump.parts if part.stamp]
        stamps = self._listing.store.stamps([part.name for _, part in parts])
        return {
            number: f"{self._listing.place(part.name)}: it changed while it was read. Run this again once it is whole."
            for (number, part), stamp in zip(parts, stamps, strict=True)
            if stamp != part.stamp
        }


@contextmanager
def _spare_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="dayfold-") as folder:
        yield Path(folder)
