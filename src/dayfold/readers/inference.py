"""The name and type of each column of a dump, inferred from the patterns that its values have."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, reduce

from dayfold.engines import Engine
from dayfold.model import types
from dayfold.model.days import DATE_ORDERS
from dayfold.model.errors import DayfoldError, Message, Option
from dayfold.model.names import name_key
from dayfold.model.types import INSTANTS, MOST_DIGITS, NUMBERS, Column, Kind, Type, widen
from dayfold.readers import casts
from dayfold.readers.base import ColumnExpr, ReadOptions, SourceSpec, UnreadableError
from dayfold.readers.casts import NUMBER_PATTERNS, ParseRule, ValuePattern, find_patterns, pattern_of, tidied
from dayfold.readers.json import merged, nested_types
from dayfold.readers.scan import Scan
from dayfold.sql import verbatim

# Few sizes, so that dumps' schemas repeat. Two numbers that fit 18 digits together are stored in half the space.
_SIZES = (10, 19)


@dataclass(frozen=True)
class LocaleHints:
    """What settles a value that has two readings."""

    mark: str | None = None  # as the user gave it
    order: str | None = None
    marks: frozenset[str] = frozenset()  # what the dump's other columns show
    orders: frozenset[str] = frozenset()
    usual_mark: str | None = None  # what goes with the file's separator


class AmbiguousError(DayfoldError):
    """Values with these patterns have two readings."""

    def __init__(self, patterns: Iterable[str], *why: str | Option) -> None:
        super().__init__(*why)
        self.patterns = sorted(patterns)


def _with_evidence(columns: Iterable[Collection[ValuePattern]], hints: LocaleHints) -> LocaleHints:
    """The hints, with the marks and orders of those columns of a dump that have only one reading."""
    marks: set[str] = set()
    orders: set[str] = set()
    for patterns in set(map(frozenset, columns)):
        names = {pattern.name for pattern in patterns}
        if names <= NUMBER_PATTERNS:
            marks |= _marks(names - {"comma grouped"})
        elif _are_instants(names) and len(possible := _orders(names)) == 1:
            orders |= possible
    return replace(hints, marks=frozenset(marks), orders=frozenset(orders))


def inferred_rule(patterns: Collection[ValuePattern], hints: LocaleHints, *, is_key: bool) -> ParseRule:
    names = {pattern.name for pattern in patterns}
    untidy = any(pattern.untidy for pattern in patterns)
    if not names:
        return ParseRule(types.NULL)
    if names <= NUMBER_PATTERNS:
        prints_back = names <= {"whole", "long"} and not untidy
        found = _number(patterns, hints) if prints_back or not is_key else None
    elif _are_instants(names):
        found = _instant(names, hints)
    else:
        simple = {"boolean": types.BOOLEAN, "boolean cased": types.BOOLEAN, "time": types.TIME, "json": types.JSON}
        kinds = {simple.get(name, types.TEXT) for name in names}
        found = ParseRule(kinds.pop()) if len(kinds) == 1 else None
    return replace(found, untidy=untidy) if found and found.type != types.TEXT else ParseRule(types.TEXT)


def _resembled(names: set[str]) -> Kind:
    """What a text column looks like: 007 and 1/23/20 are kept as text only to be safe."""
    if names <= {"whole", "leading zeros"}:
        return Kind.INTEGER
    return max((Kind(name.split()[0]) for name in names), key=INSTANTS.index) if _are_instants(names) else Kind.TEXT


def declared_rule(type_: Type, patterns: Collection[ValuePattern], hints: LocaleHints) -> ParseRule:
    """How to read a column as a given type. Whether each value fits is still to be checked."""
    names = {pattern.name for pattern in patterns}
    if type_.kind in NUMBERS:
        return ParseRule(type_, mark=_mark(names & NUMBER_PATTERNS, hints, surely_numbers=True) or ".", untidy=True)
    if type_.kind in INSTANTS:
        dates = {name for name in names if _are_instants({name})}
        return ParseRule(type_, order=_order(dates, hints) or hints.order or "ymd", untidy=True)
    return ParseRule(type_, untidy=type_.kind not in (Kind.TEXT, Kind.JSON))


def _marks(names: Collection[str]) -> set[str]:
    return {
        "." if name.startswith("point") else "," for name in names if name[:5] in ("point", "comma") and "?" not in name
    }


def _mark(names: set[str], hints: LocaleHints, *, surely_numbers: bool = False) -> str | None:
    """The decimal mark of a column, or None if it holds no numbers after all."""
    shown = _marks(names)
    if len(shown) > 1:
        return None
    if shown == {","} and hints.mark != "," and not surely_numbers:
        if names <= {"whole", "point?", "comma grouped"} and "," not in hints.marks:
            return None  # 1.100.200 is as likely a version or an address
        if hints.usual_mark == "." and names == {"whole", "comma"} and "." in hints.marks:
            return None  # lists such as "1,2", in a file whose numbers have points
    if shown or hints.mark or not names & {"point?", "comma?"}:
        return shown.pop() if shown else hints.mark or "."
    if len(hints.marks) == 1:
        return next(iter(hints.marks))
    if hints.usual_mark == "." or ("comma?" not in names and hints.usual_mark is None):
        return "."
    why = "may have a decimal mark or a thousands separator. Give the decimal mark with "
    raise AmbiguousError(names & {"point?", "comma?"}, why, Option("decimal", "."), " or ", Option("decimal", ","))


def _number(patterns: Collection[ValuePattern], hints: LocaleHints) -> ParseRule | None:
    names = {pattern.name for pattern in patterns}
    if not (mark := _mark(names, hints)):
        return None
    digits = scale = 0
    for pattern in patterns:
        if len(pattern.example) > 2 * MOST_DIGITS:
            return None
        _, figures, power = Decimal(re.sub(rf"[^-0-9eE{mark}]", "", pattern.example).replace(",", ".")).as_tuple()
        assert isinstance(power, int)
        digits, scale = max(digits, len(figures) + power), max(scale, -power)
    if digits + scale > MOST_DIGITS:
        return None
    is_integer = not scale and (digits < 19 or names == {"whole"})
    size = next((size for size in _SIZES if digits <= size <= MOST_DIGITS - scale), digits)
    plain = names <= {"whole", "long"} or (mark == "." and not names & {"comma?", "point grouped", "spaced"})
    return ParseRule(Type(Kind.INTEGER if is_integer else Kind.DECIMAL, size, scale), None if plain else mark)


def _are_instants(names: Collection[str]) -> bool:
    return bool(names) and all(name.split()[0] in INSTANTS for name in names)


def _orders(names: Collection[str]) -> set[str]:
    """The orders that read every value."""
    possible = set(DATE_ORDERS)
    for words in map(str.split, names):
        if not {"iso", "any"} & set(words):
            possible &= {"dmy", "mdy"} if "any_last" in words else set(words)
    return possible


def _order(names: set[str], hints: LocaleHints) -> str | None:
    possible = _orders(names)
    if hints.order in possible:
        return hints.order
    if hints.order and possible and hints.order != "ymd":
        others = {name for name in names if hints.order not in _orders({name})}
        why = f"is no date in the order {hints.order}. Correct "
        raise AmbiguousError(others, why, Option("date_order"), " or the file.")
    unsure = {name for name in names if "dmy mdy" in name and "dotted" not in name} | {n for n in names if "short" in n}
    if len(possible) > 1 and unsure and len(possible := possible & hints.orders) != 1:
        dmy, mdy = Option("date_order", "dmy"), Option("date_order", "mdy")
        raise AmbiguousError(unsure, "may have its day or its month first. Give ", dmy, " or ", mdy, ".")
    return min(possible, default=None)


def _instant(names: set[str], hints: LocaleHints) -> ParseRule | None:
    # Three short numbers may be no date at all, and their century is a guess, so they wait to be asked for.
    if not hints.order and any("short" in name for name in names):
        return None
    if not (order := _order(names, hints)):
        return None
    kind = max((Kind(name.split()[0]) for name in names), key=INSTANTS.index)
    return ParseRule(Type(kind), order=None if all(name.endswith(" iso") for name in names) else order)


class BadDumpError(DayfoldError):
    """The message is the dump's problem, with its place."""


@dataclass(frozen=True, eq=False)
class ScannedColumn:
    """One cell of one scan, with the patterns that it takes in each dump."""

    scan: Scan
    cell: ColumnExpr
    key: str  # the `name_key` of its final name
    patterns: Mapping[ValuePattern, int]

    def patterns_in(self, number: int) -> frozenset[ValuePattern]:
        return frozenset(pattern for pattern, bits in self.patterns.items() if bits >> number & 1)


@dataclass(frozen=True)
class TypedColumn:
    """One column of one dump."""

    column: Column
    origins: Sequence[ScannedColumn]
    rule: ParseRule  # of those that are text

    def origin_in(self, scan: Scan) -> ScannedColumn | None:
        return next((origin for origin in self.origins if origin.scan is scan), None)

    def value(self, origin: ScannedColumn, wanted: Type) -> str:
        cell = origin.cell
        if cell.type:
            return casts.converted(cell.value, cell.type, wanted)
        return casts.parsed(cell.value, self.rule, wanted)

    def described(self, local: Engine, number: int) -> Column:
        """The column as the drift log has it: with what its text looks like, or with the fields of its JSON."""
        if self.column.inferred is Kind.TEXT:
            names = {pattern.name for origin in self.origins for pattern in origin.patterns_in(number)}
            return replace(self.column, inferred=_resembled(names))
        if self.column.type.kind is not Kind.JSON:
            return self.column
        nested = [(origin.scan.projection.rows, origin.cell) for origin in self.origins if origin.cell.sample]
        found = [type_ for rows, cell in nested for type_ in nested_types(local, rows, cell, 1 << number)]
        return replace(self.column, type=merged([self.column.type, *found]))


DumpColumns = Mapping[str, TypedColumn]  # by the `name_key` of their final names


def _scanned_columns(local: Engine, scan: Scan, reading: ReadOptions) -> list[ScannedColumn]:
    cells = [_as_declared(cell, reading) for cell in scan.projection.cells]
    samples = list(dict.fromkeys(cell.sample or cell.value for cell in cells if not cell.type))
    patterns = dict(zip(samples, find_patterns(local, scan.projection.rows, samples), strict=True))
    return [
        ScannedColumn(scan, cell, name_key(reading.renamed(cell.name)), patterns.get(cell.sample or cell.value, {}))
        for cell in cells
    ]


def _as_declared(cell: ColumnExpr, reading: ReadOptions) -> ColumnExpr:
    """A value that is to have another type than its own is judged by its spelling, as any text is."""
    wanted = reading.types.get(name_key(reading.renamed(cell.name)))
    if not wanted or cell.type == wanted:
        return cell
    return replace(cell, value=_as_text(cell), type=None, sample=None, nullable=True)


def _as_text(cell: ColumnExpr) -> str:
    return casts.converted(cell.value, cell.type or types.TEXT, types.TEXT)


class TypeInferrer:
    """Infers the types of the dumps of one read. Dumps tend to be alike, so each case is decided once."""

    def __init__(self, local: Engine, scans: Sequence[Scan], spec: SourceSpec, reading: ReadOptions) -> None:
        self.local, self.reading = local, reading
        self.hints = LocaleHints(spec.decimal, spec.date_order)
        self.origins = [_scanned_columns(local, scan, reading) for scan in scans]
        self._rules: dict[object, ParseRule] = {}
        self._dumps_where: dict[tuple[ScannedColumn, str], int] = {}
        self._alike: dict[tuple[int, ...], dict[str, TypedColumn]] = {}

    def columns(self, number: int) -> dict[str, TypedColumn]:
        """The columns of one dump. Dumps that are alike share one mapping. Raises BadDumpError."""
        traits = tuple(bits >> number & 1 for bits in self._traits)
        if traits not in self._alike or self.reading.types:  # declared types are checked against each dump's values
            self._alike[traits] = self._columns(number)
        return self._alike[traits]

    @cached_property
    def _traits(self) -> set[int]:
        """For each layout, column and pattern of value, the dumps that have it."""
        origins = (origin for of_scan in self.origins for origin in of_scan)
        return {bits for origin in origins for bits in (origin.scan.bits, origin.cell.bits, *origin.patterns.values())}

    def _columns(self, number: int) -> dict[str, TypedColumn]:
        named = self._named(number)
        patterns = {key: frozenset().union(*(o.patterns_in(number) for o in origins)) for key, origins in named.items()}
        usual = next((origins[0].scan.layout.mark for origins in named.values()), None)
        hints = _with_evidence(patterns.values(), replace(self.hints, usual_mark=usual))
        return {key: self._typed(number, origins, patterns[key], hints) for key, origins in named.items()}

    def _named(self, number: int) -> dict[str, list[ScannedColumn]]:
        named: dict[str, list[ScannedColumn]] = defaultdict(list)
        for origins in self.origins:
            if not origins or not origins[0].scan.bits >> number & 1:
                continue
            for place, origin in enumerate(origins, 1):
                if not origin.cell.bits >> number & 1:
                    continue
                if not origin.key:
                    if not origin.cell.type and not origin.patterns_in(number):
                        continue
                    name = f"column{place}"
                    origin = replace(
                        origin, cell=replace(origin.cell, name=name), key=name_key(self.reading.renamed(name))
                    )
                if twin := next((other for other in named[origin.key] if other.scan is origin.scan), None):
                    place_ = next(file.place for file in origin.scan.files if file.dump == number)
                    raise BadDumpError(
                        f"{place_}: the columns {twin.cell.name!r} and {origin.cell.name!r} are both named "
                        f"{self.reading.renamed(origin.cell.name)}. Give each its own name."
                    )
                named[origin.key].append(origin)
        return named

    def _typed(
        self, number: int, origins: Sequence[ScannedColumn], patterns: frozenset[ValuePattern], hints: LocaleHints
    ) -> TypedColumn:
        key = origins[0].key
        wanted, is_key = self.reading.types.get(key), key in self.reading.keys
        if (case := (patterns, hints, wanted, is_key)) not in self._rules:
            try:
                self._rules[case] = (
                    declared_rule(wanted, patterns, hints) if wanted else inferred_rule(patterns, hints, is_key=is_key)
                )
            except AmbiguousError as error:
                origin = next(
                    o for o in origins if any(pattern.name in error.patterns for pattern in o.patterns_in(number))
                )
                unclear = f"{pattern_of(tidied(origin.cell.value))} in (select unnest({error.patterns}))"
                why = Message(error.message, " Or declare the column text with ", Option("types"), ".")
                raise self._bad_value(number, origin, unclear, why) from None
        rule = self._rules[case]
        for origin in origins if wanted and wanted.kind is not Kind.TEXT else ():
            self._check(number, origin, rule)
        type_ = wanted or reduce(widen, (origin.cell.type or rule.type for origin in origins))
        inferred = None if wanted or all(origin.cell.type for origin in origins) else type_.kind
        nullable = any(origin.cell.nullable for origin in origins)
        return TypedColumn(Column(origins[0].cell.name.strip(), type_, nullable, inferred), origins, rule)

    def _check(self, number: int, origin: ScannedColumn, rule: ParseRule) -> None:
        if origin.cell.type:
            return
        misfit = f"{origin.cell.value} is not null and ({casts.fits(origin.cell.value, rule)}) is not true"
        if self._has_row(number, origin, misfit):
            why = f"does not fit its declared type, {rule.type}. Correct the file, or declare a wider type."
            raise self._bad_value(number, origin, misfit, why)

    def _has_row(self, number: int, origin: ScannedColumn, condition: str) -> bool:
        """One query answers for all the dumps of the scan."""
        if (origin, condition) not in self._dumps_where:
            query = f"select coalesce(bit_or(dump_mask), 0) from {origin.scan.projection.rows} where {condition}"
            self._dumps_where[origin, condition] = self.local.fetch(verbatim(query))[0][0]
        return bool(self._dumps_where[origin, condition] >> number & 1)

    def _bad_value(self, number: int, origin: ScannedColumn, condition: str, why: str) -> BadDumpError:
        cell, scan = origin.cell, origin.scan
        whole = cell.whole or cell
        rows = f"{scan.projection.rows} where dump_mask & {1 << number} <> 0 and {condition}"
        query = f"select {cell.shown or cell.value}, {_as_text(whole)} from {rows} order by 1 limit 1"
        ((value, written),) = self.local.fetch(verbatim(query))
        files = [file.original or file for file in scan.files if file.dump == number]
        found = (
            (file, line) for file in files if (line := file.layout.line_of(self.local, file.path, whole.name, written))
        )
        file, line = next(found, (files[0], None))
        return BadDumpError(UnreadableError(f"{value[:80]!r} in {cell.name.strip()} ", why, line=line).at(file.place))
