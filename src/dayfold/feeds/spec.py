"""What a feed loads, and into which table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dayfold.model.names import TableName
from dayfold.sources import SourceSpec


@dataclass(frozen=True)
class FeedColumn:
    name: str
    source: str  # a column's name, a position such as $1, or a nested path such as customer.address.city
    type: str | None = None
    date_format: str | None = None


@dataclass(frozen=True)
class FeedSpec:
    name: str
    table: TableName
    source: SourceSpec
    columns: tuple[FeedColumn, ...] = ()  # none means all that the files have
    rename: Mapping[str, str] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    wait_for: str | None = None  # the name of a marker file in the day's folder
