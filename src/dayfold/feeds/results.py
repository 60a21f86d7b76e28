"""What a load came to."""

from dataclasses import dataclass, field
from datetime import datetime

from dayfold.model.days import label
from dayfold.model.errors import DayfoldError, NotYetError
from dayfold.schemas import SchemaChange

_MOST_LISTED = 10


@dataclass(frozen=True)
class FeedResult:
    feed: str
    table: str
    loaded: dict[datetime, int] = field(default_factory=dict)  # with each day's rows, which a dry run may not know
    unchanged: list[datetime] = field(default_factory=list)
    failed: dict[datetime, str] = field(default_factory=dict)  # with the reason; an earlier load of the day stands
    missing: list[str] = field(default_factory=list)  # what was asked for and is not there yet
    incomplete: list[datetime] = field(default_factory=list)  # loaded, and since then short of some files
    schema_changes: list[SchemaChange] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # what stopped the feed as a whole

    @property
    def failures(self) -> list[str]:
        return [*(f"{label(day)}: {reason}" for day, reason in sorted(self.failed.items())), *self.errors]

    @property
    def problems(self) -> list[str]:
        days = [f"{self.feed}, {label(day)}: {reason}" for day, reason in sorted(self.failed.items())]
        if len(days) > _MOST_LISTED:
            days[_MOST_LISTED:] = [f"{self.feed}: and {len(days) - _MOST_LISTED:,} more days."]
        return days + [f"{self.feed}: {why}" for why in (*self.errors, *self.missing)]


@dataclass(frozen=True)
class LoadResult:
    feeds: list[FeedResult]
    sql: list[str] = field(default_factory=list)  # of a dry run

    def feed(self, name: str) -> FeedResult:
        return {feed.feed: feed for feed in self.feeds}[name]

    def checked(self) -> "LoadResult":
        problems = "\n".join(problem for feed in self.feeds for problem in feed.problems)
        if any(feed.failed or feed.errors for feed in self.feeds):
            raise LoadError(f"{problems}\nWhat failed is unchanged in its table. The other days went ahead.", self)
        if problems:
            raise LoadWaitingError(f"{problems}\nRun this again when the files are there.", self)
        return self


class LoadError(DayfoldError):
    """Some days or feeds were not loaded. `result` has those that were, too."""

    def __init__(self, message: str, result: LoadResult) -> None:
        super().__init__(message)
        self.result = result


class LoadWaitingError(NotYetError, LoadError):
    """Nothing failed, but a day that was asked for has no files yet."""
