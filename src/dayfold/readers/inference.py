"""From the forms that one dump's column takes to its type, and to how its values are spelled."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal

from dayfold.model import types
from dayfold.model.days import DATE_ORDERS
from dayfold.model.types import INSTANTS, MOST_DIGITS, NUMBERS, Kind, Type
from dayfold.readers.forms import NUMBER_FORMS, ValuePattern

# Few sizes, so that dumps' schemas repeat. Two numbers that fit 18 digits together are stored in half the space.
_SIZES = (10, 19)


@dataclass(frozen=True)
class ParseRule:
    """A column of text, understood."""

    type: Type
    mark: str | None = None  # the decimal mark, unless a plain cast reads the numbers
    order: str | None = None  # of day, month and year, unless a plain cast reads the dates
    untidy: bool = False


@dataclass(frozen=True)
class LocaleHints:
    """What settles a value that has two readings."""

    mark: str | None = None  # as the user gave it
    order: str | None = None
    marks: frozenset[str] = frozenset()  # what the dump's other columns show
    orders: frozenset[str] = frozenset()
    usual_mark: str | None = None  # what goes with the file's separator


class AmbiguousError(Exception):
    def __init__(self, why: str, forms: Iterable[str]) -> None:
        super().__init__(why)
        self.forms = sorted(forms)


def shown_by(columns: Iterable[Collection[ValuePattern]], habits: LocaleHints) -> LocaleHints:
    """`habits` with what those of a dump's columns show that have only one reading."""
    marks: set[str] = set()
    orders: set[str] = set()
    for forms in set(map(frozenset, columns)):
        names = {form.name for form in forms}
        if names <= NUMBER_FORMS:
            marks |= _marks(names - {"comma grouped"})
        elif _are_instants(names) and len(possible := _orders(names)) == 1:
            orders |= possible
    return replace(habits, marks=frozenset(marks), orders=frozenset(orders))


def spelling_of(forms: Collection[ValuePattern], habits: LocaleHints, *, is_key: bool) -> ParseRule:
    names = {form.name for form in forms}
    untidy = any(form.untidy for form in forms)
    if not names:
        return ParseRule(types.NULL)
    if names <= NUMBER_FORMS:
        prints_back = names <= {"whole", "long"} and not untidy
        found = _number(forms, habits) if prints_back or not is_key else None
    elif _are_instants(names):
        found = _instant(names, habits)
    else:
        simple = {"boolean": types.BOOLEAN, "boolean cased": types.BOOLEAN, "time": types.TIME, "json": types.JSON}
        kinds = {simple.get(name, types.TEXT) for name in names}
        found = ParseRule(kinds.pop()) if len(kinds) == 1 else None
    return replace(found, untidy=untidy) if found and found.type != types.TEXT else ParseRule(types.TEXT)


def resembled(forms: Collection[ValuePattern]) -> Kind:
    """What a text column looks like: 007 and 1/23/20 are kept as text only to be safe."""
    names = {form.name for form in forms}
    if names <= {"whole", "leading zeros"}:
        return Kind.INTEGER
    return max((Kind(name.split()[0]) for name in names), key=INSTANTS.index) if _are_instants(names) else Kind.TEXT


def declared(type_: Type, forms: Collection[ValuePattern], habits: LocaleHints) -> ParseRule:
    """How to read a column as a given type. Whether each value fits is still to be checked."""
    names = {form.name for form in forms}
    if type_.kind in NUMBERS:
        return ParseRule(type_, mark=_mark(names & NUMBER_FORMS, habits, surely_numbers=True) or ".", untidy=True)
    if type_.kind in INSTANTS:
        dates = {name for name in names if _are_instants({name})}
        return ParseRule(type_, order=_order(dates, habits) or habits.order or "ymd", untidy=True)
    return ParseRule(type_, untidy=type_.kind not in (Kind.TEXT, Kind.JSON))


def _marks(names: Collection[str]) -> set[str]:
    return {
        "." if name.startswith("point") else "," for name in names if name[:5] in ("point", "comma") and "?" not in name
    }


def _mark(names: set[str], habits: LocaleHints, *, surely_numbers: bool = False) -> str | None:
    """The decimal mark of a column, or None if it holds no numbers after all."""
    shown = _marks(names)
    if len(shown) > 1:
        return None
    if shown == {","} and habits.mark != "," and not surely_numbers:
        if names <= {"whole", "point?", "comma grouped"} and "," not in habits.marks:
            return None  # 1.100.200 is as likely a version or an address
        if habits.usual_mark == "." and names == {"whole", "comma"} and "." in habits.marks:
            return None  # lists such as "1,2", in a file whose numbers have points
    if shown or habits.mark or not names & {"point?", "comma?"}:
        return shown.pop() if shown else habits.mark or "."
    if len(habits.marks) == 1:
        return next(iter(habits.marks))
    if habits.usual_mark == "." or ("comma?" not in names and habits.usual_mark is None):
        return "."
    raise AmbiguousError(
        "may have a decimal mark or a thousands separator. Give the decimal mark with --decimal . or --decimal ,",
        names & {"point?", "comma?"},
    )


def _number(forms: Collection[ValuePattern], habits: LocaleHints) -> ParseRule | None:
    names = {form.name for form in forms}
    if not (mark := _mark(names, habits)):
        return None
    digits = scale = 0
    for form in forms:
        if len(form.example) > 2 * MOST_DIGITS:
            return None
        _, figures, power = Decimal(re.sub(rf"[^-0-9eE{mark}]", "", form.example).replace(",", ".")).as_tuple()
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


def _order(names: set[str], habits: LocaleHints) -> str | None:
    possible = _orders(names)
    if habits.order in possible:
        return habits.order
    if habits.order and possible and habits.order != "ymd":
        raise AmbiguousError(
            f"is no date in the order {habits.order}. Correct --date-order or the file.",
            {n for n in names if habits.order not in _orders({n})},
        )
    unsure = {name for name in names if "dmy mdy" in name and "dotted" not in name} | {n for n in names if "short" in n}
    if len(possible) > 1 and unsure and len(possible := possible & habits.orders) != 1:
        raise AmbiguousError("may have its day or its month first. Give --date-order dmy or --date-order mdy.", unsure)
    return min(possible, default=None)


def _instant(names: set[str], habits: LocaleHints) -> ParseRule | None:
    # Three short numbers may be no date at all, and their century is a guess, so they wait to be asked for.
    if not habits.order and any("short" in name for name in names):
        return None
    if not (order := _order(names, habits)):
        return None
    kind = max((Kind(name.split()[0]) for name in names), key=INSTANTS.index)
    return ParseRule(Type(kind), order=None if all(name.endswith(" iso") for name in names) else order)
