"""Telling which added column is a removed one under another name, by type, position, name and values."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from difflib import SequenceMatcher

from dayfold.engines import Engine
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName
from dayfold.model.types import INSTANTS, NESTED, NUMBERS, TEXT, Column, Kind
from dayfold.schemas.changes import SchemaChange
from dayfold.schemas.compare import Field, Path, Transition
from dayfold.sources import DatedSource, Dump, ReadOptions
from dayfold.sql import Sql, func, internal, sql, union_all

_SAMPLE = 200  # of a column's distinct values: those with the least digests, so that two samples can be compared
_FEW_VALUES = 5  # under which two columns share them by chance
_MOST_CANDIDATES = 200  # past which a table was replaced, not renamed

Samples = Mapping[str, frozenset[str]]
Sampler = Callable[[tuple[datetime, datetime], Sequence[str]], Samples]


def renames_at(transition: Transition, sampler: Sampler) -> dict[SchemaChange, str]:
    """Find each addition that looks like a rename, and give its old name."""
    if len(transition.removed) + len(transition.added) > _MOST_CANDIDATES:
        return {}
    pairs = [
        (old, new)
        for old in transition.removed
        for new in transition.added
        if old[:-1] == new[:-1]
        and transition.added[new].column_name
        and _may_be(transition.before[old], transition.after[new])
    ]
    fields = {**transition.before, **transition.after}
    plain = {key for pair in pairs for key in pair if len(key) == 1 and fields[key].type.kind not in NESTED}
    samples = sampler(transition.days, [fields[key].path[0] for key in sorted(plain)]) if plain else {}
    places_before, places_after = _places(transition.before), _places(transition.after)

    def score(old: Path, new: Path) -> float:
        same_place = any(a == b for a, b in zip(places_before[old], places_after[new], strict=True))
        values = [samples.get(fields[key].path[0]) if key in plain else None for key in (old, new)]
        return same_place + _name_points(old[-1], new[-1]) + _value_points(*values)

    found: dict[SchemaChange, str] = {}
    for points, old, new in sorted(((score(*pair), *pair) for pair in pairs), key=lambda each: -each[0]):
        was = transition.removed[old].column_name or ""
        if points >= 2 and transition.added[new] not in found and was not in found.values():
            found[transition.added[new]] = was
    return found


def _may_be(old: Field, new: Field) -> bool:
    def sorts(field: Field) -> set[object]:
        kinds = (field.type.kind, field.inferred or field.type.kind)
        return {NUMBERS if kind in NUMBERS else INSTANTS if kind in INSTANTS else kind for kind in kinds}

    return Kind.NULL in (old.type.kind, new.type.kind) or bool(sorts(old) & sorts(new))


def _places(fields: Mapping[Path, Field]) -> dict[Path, tuple[int, Path | None]]:
    """Each field's number among those of its record, and the one that it follows."""
    siblings: dict[Path, list[Path]] = defaultdict(list)
    places = {}
    for key in fields:
        earlier = siblings[key[:-1]]
        places[key] = len(earlier), earlier[-1] if earlier else None
        earlier.append(key)
    return places


def _name_points(old: str, new: str) -> float:
    short, long = sorted((re.sub(r"[\W_]", "", name) for name in (old, new)), key=len)
    if short == long:
        return 3
    return (len(short) > 2 and short in long) or SequenceMatcher(None, short, long).ratio() >= 0.8


def _value_points(old: frozenset[str] | None, new: frozenset[str] | None) -> float:
    """Without values to go by, the same place or a like name is enough. Values that differ outweigh both."""
    if not old or not new:
        return 1
    cutoff = min(max(sample) if len(sample) == _SAMPLE else "g" for sample in (old, new))
    sizes = [sum(digest <= cutoff for digest in sample) for sample in (old, new)]
    shared = len(old & new) / max(min(sizes), 1)
    if shared >= 0.5 and min(len(old), len(new)) >= _FEW_VALUES:
        return 2 + shared
    return 1 + shared / 2 if shared >= 0.2 else -1


def sample_values(
    engine: Engine,
    source: DatedSource,
    dumps: Sequence[Dump],
    reading: ReadOptions,
    days: tuple[datetime, datetime],
    columns: Sequence[str],
) -> Samples:
    """Read the named columns of two dumps, if both are still there."""
    both = [dump for dump in dumps if dump.moment in days]
    if len(both) < len(days) or not engine.fills_scratch:
        return {}
    try:
        batch = source.read(both, reading)
        if batch.problems:
            return {}
        rows = batch.distinct_rows(tuple(Column(column, TEXT) for column in columns), days)
        found = engine.fetch(union_all(_least_digests(rows, n) for n in range(len(columns))))
    except DayfoldError:  # A role may be allowed to see the tables' metadata and no more.
        return {}
    return {column: frozenset(digest for n, digest in found if n == at) for at, column in enumerate(columns)}


def _least_digests(rows: TableName, n: int) -> Sql:
    value = internal(f"c{n}")
    return sql(
        """
        select :n as n, digest
        from (select distinct :digest as digest from :rows as r where :value is not null order by 1 limit :most) as s
        """,
        n=n,
        digest=func("md5", value),
        rows=rows,
        value=value,
        most=_SAMPLE,
    )
