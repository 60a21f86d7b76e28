"""What one fold is asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from dayfold.dbt import Snapshot
from dayfold.history.plan import Wanted
from dayfold.history.spec import HistorySpec
from dayfold.model.days import DaySelection
from dayfold.model.names import TableName
from dayfold.sources import SourceSpec


@dataclass(frozen=True)
class FoldJob:
    source: SourceSpec
    options: Mapping[str, Any] | HistorySpec  # some fields of a spec, to amend the remembered one, or a whole spec
    into: TableName | None = None
    wanted: Wanted = field(default_factory=Wanted)
    skip_bad: bool = False
    rebuild: bool = False
    moved: bool = False
    snapshot: Snapshot | None = None  # gives the table and most options
    is_own_select: bool = False  # the source is the snapshot's select, as it is now
    dbt_since: datetime | None = None  # dbt's first write, which a table dated by `updated_at` does not show
    days: DaySelection = field(default_factory=DaySelection)

    @property
    def dbt_clock(self) -> datetime | None:
        return self.snapshot.clock if self.snapshot else None
