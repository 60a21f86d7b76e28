"""From the parts of dumps to local files with layouts."""

import codecs
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from dayfold.engines.duckdb import DuckDB
from dayfold.readers import csv as delimited
from dayfold.readers import json as records
from dayfold.readers import parquet
from dayfold.readers.encoding import BLOCK, head_of, in_utf8, unpacked
from dayfold.readers.layouts import FileFormat, Opened
from dayfold.readers.limits import UnreadableError
from dayfold.readers.totals import without_totals
from dayfold.sources.base import Part
from dayfold.sources.listing import Listing
from dayfold.sources.open import SourceSpec
from dayfold.sources.store import THREADS, Disk

PARQUET_NAME = re.compile(r"\.(parquet|pq)$", re.I)
_JSON = re.compile(r"\.(nd)?jsonl?(\.|$)", re.I)
_JSON_LINES = re.compile(r"\.(ndjson|jsonl)(\.|$)", re.I)
_DAY_LABEL = re.compile(r"_?(dt|ds|date|day|dd?|month|mm?|year|y|yyyy|hour|hr|hh?|min|minute)", re.I)


@dataclass(frozen=True)
class Ready:
    """A file as it is scanned, and as it is searched for the line of a message."""

    scanned: Opened
    written: Opened


@dataclass(frozen=True)
class Opener:
    listing: Listing
    spec: SourceSpec
    folder: Path  # for downloads and rewritten files

    def open(self, bench: DuckDB, parts: Sequence[Part]) -> Mapping[str, Ready | UnreadableError | None]:
        """By the name of each part. A file with nothing in it has None."""
        # Threads pay where files are fetched or unpacked. Over small ones on a disk they only wait for each other.
        is_light = isinstance(self.listing.store, Disk) and all(part.size < BLOCK for part in parts)
        with ThreadPoolExecutor(THREADS) as pool:
            found = list((map if is_light else pool.map)(self._tried, parts, range(len(parts))))
        layouts = parquet.layouts_of(bench, [path for path in found if isinstance(path, Path)])
        ready: dict[str, Ready | UnreadableError | None] = {}
        for part, file in zip(parts, found, strict=True):
            if not isinstance(file, Path):
                ready[part.name] = file
            elif isinstance(layout := layouts[file], UnreadableError):
                ready[part.name] = layout
            else:
                ready[part.name] = self._ready(part, file, layout)
        return ready

    def _tried(self, part: Part, number: int) -> Ready | Path | UnreadableError | None:
        """A Parquet file comes back as its path, since one statement finds the layouts of them all."""
        spare = self.folder / str(number)
        try:
            if not part.stamp:
                raise UnreadableError("it is a broken link or no ordinary file.")
            path = unpacked(self.listing.store.local(part.name, spare), spare.with_suffix(".unpacked"))
            head = head_of(path, 4096)
            if head.startswith(b"PAR1\x15") or (head and PARQUET_NAME.search(part.name)):
                return path
            return self._text(part, path, spare)
        except UnreadableError as error:
            return error
        except (FileNotFoundError, PermissionError) as error:
            return UnreadableError(f"it cannot be opened ({error.strerror}).")

    def _text(self, part: Part, path: Path, spare: Path) -> Ready | None:
        separator = self.spec.separator
        if head_of(path, 4) == b"PK\x03\x04":
            from dayfold.readers.xlsx import as_csv

            path, separator = as_csv(path, spare.with_suffix(".sheet"), self.spec.sheet), ","
        else:
            path = in_utf8(path, spare.with_suffix(".text"), self.spec.encoding)
            head = head_of(path).removeprefix(codecs.BOM_UTF8).lstrip()
            if head and (_JSON.search(part.name) or re.match(rb'(\[\s*)?\{\s*"', head)):
                by_line = bool(_JSON_LINES.search(part.name))
                return self._ready(part, *records.opened(path, spare.with_suffix(".rows"), by_line=by_line))
        if not (layout := delimited.layout_of(path, separator, headed=self.spec.header is not False)):
            return None
        path = without_totals(path, layout, spare.with_suffix(".body"), self.spec.totals)
        ready = self._ready(part, path, layout)
        if layout.is_plain:
            return ready
        tidy = replace(
            ready.scanned,
            path=layout.mended(path, spare.with_suffix(".rows")),
            layout=delimited.Delimited(layout.header, layout.separator, headed=layout.headed),
        )
        return replace(ready, scanned=tidy)

    def _ready(self, part: Part, path: Path, layout: FileFormat) -> Ready:
        file = Opened(self.listing.place(part.name), path, layout, labels_of(part.name))
        return Ready(file, file)


def labels_of(name: str) -> tuple[tuple[str, str | None], ...]:
    """The partition values that a writer such as Spark took out of a file and put in its path, the date aside."""
    pairs = [(unquote(key), unquote(value)) for key, value in re.findall(r"([^/=]+)=([^/]*)/", name)]
    dated = next((pair for pair in pairs if re.match(r"[0-9]{4}-?[0-9]{2}|[0-9-]{5}-[0-9]{4}", pair[1])), None)
    return tuple(
        (key, None if value == "__HIVE_DEFAULT_PARTITION__" else value)
        for key, value in pairs
        if (key, value) != dated and not (_DAY_LABEL.fullmatch(key) and value[:1].isdigit())
    )
