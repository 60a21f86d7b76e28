"""The days that will never come. One record of the ledger has them for all nodes, so no node's own record changes."""

import shlex
from collections.abc import Iterable, Mapping
from datetime import date

from dayfold.engines import Engine
from dayfold.ledger import INTERNAL, Change, Ledger, Summary
from dayfold.model.errors import DayfoldError, some_of
from dayfold.model.nodes import Node

SKIPS = "dayfold_meta.skips"
_COMMAND = "`dayfold skip {node} {days} --why TEXT`"


def skips_of(node: str, summaries: Mapping[str, Summary]) -> dict[date, str]:
    """Each skipped day with its reason. `node` is the ledger's name for it."""
    stored = summaries[SKIPS].settings.get(node, {}) if SKIPS in summaries else {}
    return {date.fromisoformat(day): why for day, why in stored.items()}


def record_skips(engine: Engine, node: Node, days: Iterable[date], why: str | None) -> None:
    """Without a reason, the days are waited for again."""
    ledger, named = Ledger(engine), set(map(str, days))
    key = ledger.node_of(node.table)
    stored = named.intersection(str(moment.date()) for moment in ledger.summaries([key])[key].days.stored)
    if why and stored and not node.timetable.has_hours:
        raise DayfoldError(
            f"{node.name} already has {some_of(sorted(stored))}. Nothing was written. "
            "`dayfold retract` takes a stored day out."
        )
    with ledger.writing(SKIPS) as record:
        others = {day: reason for day, reason in record.settings.get(key, {}).items() if day not in named}
        skips = others | (dict.fromkeys(sorted(named), why) if why else {})
        ledger.commit(record, Change(INTERNAL, {**record.settings, key: skips}))


def skip_command(node: str, first: date, last: date) -> str:
    return _COMMAND.format(node=shlex.quote(node), days=f"{first}..{last}" if last > first else first)
