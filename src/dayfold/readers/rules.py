"""From the patterns that a column's values have to the rule by which its text is read: a type, a mark and an order."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal

from dayfold.model import types
from dayfold.model.days import DATE_ORDERS
from dayfold.model.errors import DayfoldError, Option
from dayfold.model.types import INSTANTS, MOST_DIGITS, NUMBERS, Kind, Type
from dayfold.readers import casts
from dayfold.readers.base import quoted
from dayfold.readers.casts import NUMBER_PATTERNS, ParseRule, ValuePattern

UNSURE_NUMBERS = frozenset({"point?", "comma?"})
_BOOLEANS = frozenset({"boolean", "boolean cased"})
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
    has_points: bool = False  # a program wrote the file's numbers
    series_marks: frozenset[str] = frozenset()  # what other dumps with that separator have shown
    series_orders: frozenset[str] = frozenset()


class AmbiguousError(DayfoldError):
    """Values with these patterns have two readings."""

    def __init__(self, patterns: Iterable[str], *why: str | Option) -> None:
        super().__init__(*why)
        self.patterns = sorted(patterns)


def with_evidence(columns: Iterable[Collection[ValuePattern]], hints: LocaleHints) -> LocaleHints:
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


def shown_orders(columns: Iterable[Collection[ValuePattern]]) -> set[str]:
    """The orders that a dump proves for its series. Dates with dots have the day first whatever the others have."""
    undotted = ([pattern for pattern in patterns if "dotted" not in pattern.name] for patterns in columns)
    return set(with_evidence(undotted, LocaleHints()).orders)


def is_short(patterns: Collection[ValuePattern]) -> bool:
    """Whether no number has more digits than a float is sure to give back."""
    return all(len(pattern.example) <= types.FLOAT_DIGITS and "power" not in pattern.name for pattern in patterns)


def inferred_rule(patterns: Collection[ValuePattern], hints: LocaleHints, *, is_key: bool) -> ParseRule:
    names = {pattern.name for pattern in patterns}
    untidy = any(pattern.untidy for pattern in patterns)
    if not names:
        return ParseRule(types.NULL)
    if names <= NUMBER_PATTERNS:
        prints_back = names <= {"whole", "long"} and not untidy
        found = _number(patterns, hints) if prints_back or not is_key else None
    elif is_key and names <= _BOOLEANS:
        found = ParseRule(types.BOOLEAN) if names == {"boolean"} and not untidy else None
    elif _are_instants(names):
        found = _instant(names, hints)
    else:
        simple = {"boolean": types.BOOLEAN, "boolean cased": types.BOOLEAN, "time": types.TIME, "json": types.JSON}
        kinds = {simple.get(name, types.TEXT) for name in names}
        found = ParseRule(kinds.pop()) if len(kinds) == 1 else None
    return replace(found, untidy=untidy) if found and found.type != types.TEXT else ParseRule(types.TEXT)


def resembled(names: set[str]) -> Kind:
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
    if hints.has_points and not shown and names & UNSURE_NUMBERS == {"point?"}:
        return "."
    if shown or hints.mark or not names & UNSURE_NUMBERS:
        return shown.pop() if shown else hints.mark or "."
    for marks in (hints.marks, hints.series_marks):
        if len(marks) == 1:
            return next(iter(marks))
    if hints.usual_mark == "." or not ("comma?" in names or hints.usual_mark or hints.series_marks):
        return "."
    why = "may have a decimal mark or a thousands separator. Give the decimal mark with "
    raise AmbiguousError(names & UNSURE_NUMBERS, why, Option("decimal", "."), " or ", Option("decimal", ","))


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
    if len(possible) > 1 and unsure and len(possible := possible & (hints.orders or hints.series_orders)) != 1:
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


def in_standard_spelling(text: str, patterns: Collection[ValuePattern], hints: LocaleHints, kind: Kind) -> str:
    """SQL for text in which the values of one kind are spelled as a column of that kind gives them as text."""
    own = [pattern for pattern in patterns if _is_of(pattern.name, kind)]
    try:
        rule = inferred_rule(own, hints, is_key=False)
    except AmbiguousError:
        return text
    if rule.type.kind is Kind.NULL or (rule.type.kind is Kind.TEXT and kind is not Kind.FLOAT):
        return text
    names = ", ".join(map(quoted, sorted({pattern.name for pattern in own})))
    is_own = f"{casts.pattern_of(casts.tidied(text))} in ({names})"
    type_ = rule.type if kind in (Kind.INTEGER, Kind.DECIMAL) else Type(kind)
    if kind is Kind.FLOAT:
        rule = replace(rule, type=type_)
        is_own += f" and ({casts.fits(text, replace(rule, mark=rule.mark or '.'))})"
    value = f"try({casts.parsed(text, rule, type_)})"
    if kind is Kind.INTEGER:
        is_own += f" and {value} = trunc({value})"
    return f"if({is_own}, {casts.converted(value, type_, types.TEXT)}, {text})"


def _is_of(pattern: str, kind: Kind) -> bool:
    if kind in NUMBERS:
        return pattern in NUMBER_PATTERNS
    if kind in INSTANTS:
        return pattern.split()[0] in INSTANTS[: INSTANTS.index(kind) + 1]
    return pattern.split()[0] == kind and kind in (Kind.BOOLEAN, Kind.TIME)
