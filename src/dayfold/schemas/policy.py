"""What a node does about a change of its source's schema."""

from collections.abc import Sequence
from enum import StrEnum

from dayfold.model.days import label
from dayfold.model.errors import DayfoldError, counted
from dayfold.schemas.changes import SchemaChange

_MOST_LISTED = 20


class OnDrift(StrEnum):
    LOG = "log"
    STOP_ON_BREAKING = "stop_on_breaking"
    STOP_ON_ANY = "stop_on_any"

    def stops_at(self, change: SchemaChange) -> bool:
        return self is OnDrift.STOP_ON_ANY or (self is OnDrift.STOP_ON_BREAKING and change.breaking)


class DriftError(DayfoldError):
    """The schema changed in a way that the policy stops at, and nobody has accepted it yet."""

    def __init__(self, node: str, changes: Sequence[SchemaChange], renames: Sequence[str], written: str) -> None:
        self.changes = changes
        lines = [f"  {change}{' (breaking)' if change.breaking else ''}" for change in changes[:_MOST_LISTED]]
        if len(changes) > _MOST_LISTED:
            lines.append(f"  and {len(changes) - _MOST_LISTED:,} more")
        days = dict.fromkeys(label(change.day).replace(" ", "T") for change in changes)
        accept = " ".join(f"--accept {day}" for day in days)
        rename = f"If columns were only renamed, add {' '.join(renames)}. Otherwise go" if renames else "Go"
        super().__init__(
            "\n".join([f"{node}: {counted(len(changes), 'schema change')} to be accepted:", *lines, ""])
            + f"{written} {rename} on with {accept}."
        )
