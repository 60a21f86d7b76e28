"""The `check` stage: finding the bad dumps, before anything is written."""

from collections.abc import Collection
from datetime import datetime

from dayfold.history.chunks import ReducedDumps, reduce
from dayfold.history.read import ReadDumps
from dayfold.history.results import BadDump, BadDumpsError
from dayfold.history.schema import Baseline, dumps_to_reread, too_long_for_floats
from dayfold.model.days import label
from dayfold.model.errors import Message, Option
from dayfold.model.types import position

_SHRINKS_FROM = 100  # rows, under which a dump may shrink freely


def check(reduced: ReducedDumps, baseline: Baseline) -> ReducedDumps:
    """Leave the bad dumps out, and read what else a repair needs.

    These depend on each other: a bad dump must not shape the columns, and a wider column can call for more reading.
    So the dumps are reduced again until nothing changes. Most often the first round finds nothing.
    """
    engine, node = reduced.dumps.reader.engine, reduced.dumps.reader.node
    as_text: list[str] = []
    while True:
        dumps, tables = reduced.dumps, [chunk.table for chunk in reduced.chunks]
        schemas = baseline.schemas_with(dumps.good).values()
        if bad := _bad_dumps(reduced, baseline):
            dumps = dumps.rejecting(bad)
        elif too_long := too_long_for_floats(engine, reduced.schema.layout, baseline, schemas, tables):
            as_text += too_long
        elif more := dumps_to_reread(node, reduced.schema, baseline, dumps.bad) - dumps.listed.keys():
            dumps = dumps.with_more([baseline.rereadable[moment] for moment in more])
        else:
            return reduced
        reduced = reduce(dumps, baseline, reduced, as_text)


def refuse_bad_dumps(dumps: ReadDumps, baseline: Baseline, held: Collection[datetime]) -> None:
    """A day that is held already stays so without stopping the run, unless the user asked for it by accepting it."""
    bad = [dumps.bad[moment] for moment in sorted(baseline.arrivals) if moment in dumps.bad]
    if any(dump.day not in held or dump.day in baseline.accepted for dump in bad):
        raise BadDumpsError(dumps.reader.node, bad)


def _bad_dumps(reduced: ReducedDumps, baseline: Baseline) -> list[BadDump]:
    """Each dump is judged against the accepted dump before it."""
    sizes = {moment: entry.rows for moment, entry in baseline.folded.items() if moment not in baseline.removed}
    bad, previous = [], None
    for moment in sorted({*sizes, *reduced.stats}):
        if moment in reduced.stats and moment not in reduced.dumps.bad:
            rows = reduced.stats[moment].keys
            # A table's days are all read again when it gains a column, and a size that was accepted still is.
            any_size = moment in baseline.accepted or moment not in baseline.arrivals or sizes.get(moment) == rows
            fault = _key_fault(reduced, moment) or (None if any_size else _size_fault(moment, rows, previous))
            if fault:
                bad.append(BadDump(moment, reduced.dumps.listed[moment].place, *fault))
            else:
                sizes[moment] = rows
        if moment in sizes:
            previous = moment, sizes[moment]
    return bad


def _key_fault(reduced: ReducedDumps, moment: datetime) -> tuple[str, str] | None:
    """The reason and the remedy, if some rows cannot be told by their keys."""
    stats, spec, schema = reduced.stats[moment], reduced.dumps.reader.spec, reduced.dumps.schemas[moment]
    if not (stats.lacks_key or stats.repeated_keys):
        return None
    key, longer_key = ", ".join(spec.key), Message("add a column to ", Option("key"))
    if stats.lacks_key and all(position(spec.reading.applied(schema), part) is None for part in spec.key):
        columns = ", ".join(column.name for column in schema[:12])
        return f"it has no column {key}, only {columns}.", Message("name its key with ", Option("rename", "OLD=NEW"))
    if stats.lacks_key:
        return f"a row has no value for {key}.", ""
    if spec.keep_latest_by:
        return f"{stats.repeated_keys} They tie on {spec.keep_latest_by}.", longer_key
    return stats.repeated_keys, Message(longer_key, ", settle it with ", Option("keep_latest_by", "COL"))


def _size_fault(moment: datetime, rows: int, previous: tuple[datetime, int] | None) -> tuple[str, str] | None:
    if not rows:
        reason = "it has no rows."
    elif previous and previous[1] >= _SHRINKS_FROM and rows * 2 < previous[1]:
        reason = f"it has {rows:,} rows, under half of the {previous[1]:,} of {label(previous[0])}."
    else:
        return None
    return reason, Message("take it at its word with ", Option("accept", label(moment).replace(" ", "T")))
