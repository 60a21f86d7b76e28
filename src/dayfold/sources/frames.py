"""Tables in Python's memory as a source: pandas, Polars, Arrow, or anything else with Arrow's stream interface.

Each is written to a temporary Parquet file, so that it is read and typed as a file is, on every engine.
"""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dayfold.engines import Engine
from dayfold.model.days import DayLike, Span, label, span_of
from dayfold.model.errors import UsageError
from dayfold.readers.base import SourceSpec
from dayfold.sources.base import Dump, Part
from dayfold.sources.files import FileSource
from dayfold.sources.listing import Disk, Listing

if TYPE_CHECKING:
    import pyarrow as pa

_FILE = "%Y%m%dT%H%M%S%f.parquet"


@contextmanager
def as_files(frames: Mapping[DayLike, Any]) -> Iterator[Path]:
    """A folder with a file for each frame, for `Session.frames`."""
    import pyarrow as pa
    from pyarrow.parquet import write_table

    with tempfile.TemporaryDirectory(prefix="dayfold-") as folder:
        for day, frame in frames.items():
            moment = span_of(day).first
            path = Path(folder, moment.strftime(_FILE))
            if path.exists():
                raise UsageError(f"Two frames are given for {label(moment)}. Nothing was written.")
            if not hasattr(frame, "__arrow_c_stream__"):
                kinds = "pandas, Polars or Arrow table"
                raise UsageError(f"The {type(frame).__name__} for {label(moment)} is no {kinds}. Nothing was written.")
            try:
                write_table(_as_arrow(frame), path, store_schema=False)
            except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
                raise UsageError(
                    f"The frame for {label(moment)} cannot be read: {error}. Nothing was written."
                ) from None
        yield Path(folder)


def _as_arrow(frame: Any) -> pa.Table:
    """A pandas index is a column if it has a name. Otherwise it only numbers the rows."""
    import pyarrow as pa

    table = pa.table(frame)
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in table.column_names:
            numbers = pa.array(range(index["start"], index["stop"], index["step"]), pa.int64())
            table = table.append_column(str(index["name"]), numbers)
        elif isinstance(index, str) and re.fullmatch(r"__index_level_\d+__", index) and index in table.column_names:
            table = table.drop_columns(index)
    return table.replace_schema_metadata()


class FrameFolder(Disk):
    """The files are new in each run, so their bytes are their stamps."""

    def _stamps(self, names: Sequence[str]) -> list[str]:
        return [_digest(Path(self.root, name)) for name in names]


class FrameListing(Listing):
    def place(self, name: str) -> str:
        return f"the frame for {label(datetime.strptime(name, _FILE))}"


class FrameSource(FileSource):
    """The frames that this run was given. Any other run finds no dumps, as if their files had been deleted."""

    def __init__(self, spec: SourceSpec, engine: Engine) -> None:
        super().__init__(spec, engine)
        self._folder = engine.session.frames
        self._listing = FrameListing(spec.address, FrameFolder(str(self._folder)), None)
        self.address, self.name = spec.address, "frames"

    def dumps(self, within: Span = Span()) -> list[Dump]:
        return self._dumps

    @cached_property
    def _dumps(self) -> list[Dump]:
        return [
            Dump(
                datetime.strptime(path.name, _FILE),
                (Part(path.name, _digest(path), path.stat().st_size),),
                self._listing.place(path.name),
            )
            for path in (sorted(self._folder.iterdir()) if self._folder else ())
        ]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
