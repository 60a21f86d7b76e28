"""What a feed loads, and into which table."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

from dayfold.model.names import TableName, name_key
from dayfold.model.types import parse_type
from dayfold.schemas.changes import OnDrift
from dayfold.sources import ColumnMapping, Dump, ReadOptions, SourceSpec

if TYPE_CHECKING:
    from dayfold.model.checks import Checks

# These names are hashed into every stored fingerprint, so a change to them would load all feeds again.
_HASHED_MAPPING = ("name", "source", "date_format", "optional")


class Drops(StrEnum):
    """What a day's files mean that differ only in the time in their names."""

    ADD = "add"
    LATEST = "latest"


@dataclass(frozen=True)
class Naming:
    """Where a spec takes its columns from, all by `name_key`. The ledger keeps it, to tell a renamed column later."""

    renames: Mapping[str, str] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)  # for each of `columns`


@dataclass(frozen=True)
class FeedSpec:
    name: str
    table: TableName
    source: SourceSpec
    columns: tuple[ColumnMapping, ...] = ()  # none means all that the files have
    rename: Mapping[str, str] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    wait_for: str | None = None  # the name of a marker file in the day's folder
    on_drift: OnDrift = OnDrift.LOG
    drops: Drops | None = None
    allow_empty: bool = False
    keep_replaced_days: int = 30
    keep_days: int | None = None
    stored_address: str = ""  # the source's, with ${VAR} in place of each secret
    keys: frozenset[str] = frozenset()  # the keys of the histories that read it, by `name_key`
    checks: "Checks | None" = None

    @cached_property
    def reading(self) -> ReadOptions:
        renames = {name_key(old): new.strip() for old, new in self.rename.items()}
        types = {name_key(column): parse_type(declared) for column, declared in self.types.items()}
        return ReadOptions(renames, types, self.keys, picks=self.columns)

    @cached_property
    def digest(self) -> str:
        """A hash of the options that decide a day's rows. Unset ones do not count, so new ones reload nothing."""
        format_ = {
            name: value for name, value in self.source.stored().items() if name != "address" and value is not None
        }
        picks = [{name: value for name in _HASHED_MAPPING if (value := getattr(pick, name))} for pick in self.columns]
        types = sorted((column, str(type_)) for column, type_ in self.reading.types.items())
        meaning = repr((format_, picks, sorted(self.reading.renames.items()), types))
        return hashlib.sha256(meaning.encode()).hexdigest()[:8]

    def fingerprint(self, dump: Dump) -> str:
        """This changes with a day's files, and with the way they are read."""
        is_one_file = isinstance(dump.parts, tuple) and len(dump.parts) == 1  # to count an archive's would open it
        return dump.fingerprint + self.digest + ("" if is_one_file else self.drops or "")

    @cached_property
    def naming(self) -> Naming:
        sources = {name_key(pick.name): name_key(pick.source.removeprefix("$1:")) for pick in self.columns}
        if self.source.header is False:
            sources = {key: re.sub(r"^\$(?=[0-9]+$)", "column", source) for key, source in sources.items()}
        return Naming({old: name_key(new) for old, new in self.reading.renames.items()}, sources)

    def leaves_out(self, column: str) -> bool:
        """Whether no file can give a column of this name."""
        key = name_key(column)
        if self.columns:
            return all(name_key(pick.name) != key for pick in self.columns)
        return key in self.reading.renames and key not in map(name_key, self.rename.values())
