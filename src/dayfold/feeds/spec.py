"""What a feed loads, and into which table."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from dayfold.model.names import TableName, name_key
from dayfold.model.types import parse_type
from dayfold.schemas.changes import OnDrift
from dayfold.sources import ColumnMapping, ReadOptions, SourceSpec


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

    @cached_property
    def reading(self) -> ReadOptions:
        renames = {name_key(old): new.strip() for old, new in self.rename.items()}
        types = {name_key(column): parse_type(declared) for column, declared in self.types.items()}
        return ReadOptions(renames, types, picks=self.columns)

    @cached_property
    def digest(self) -> str:
        """Of all that decides which rows a day's files give. Unset options do not count, so new ones reload nothing."""
        format_ = {option: value for option, value in vars(self.source).items() if value is not None}
        del format_["address"]
        picks = [{option: value for option, value in vars(pick).items() if value} for pick in self.columns]
        types = sorted((column, str(type_)) for column, type_ in self.reading.types.items())
        meaning = repr((format_, picks, sorted(self.reading.renames.items()), types))
        return hashlib.sha256(meaning.encode()).hexdigest()[:8]

    def leaves_out(self, column: str) -> bool:
        """Whether no file can give a column of this name."""
        key = name_key(column)
        if self.columns:
            return all(name_key(pick.name) != key for pick in self.columns)
        return key in self.reading.renames and key not in map(name_key, self.rename.values())
