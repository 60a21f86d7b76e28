"""Column types that mean the same on every engine, and how they widen."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from typing import Any

from dayfold.model.errors import UsageError
from dayfold.model.names import name_key

MOST_DIGITS = 38
FLOAT_DIGITS = 15  # a float gives back any number of no more


class Kind(StrEnum):
    NULL = "null"  # no value seen yet, so any type will do
    BOOLEAN = "boolean"
    INTEGER = "integer"  # fits 64 bits; a larger whole number is a DECIMAL
    DECIMAL = "decimal"
    FLOAT = "float"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    TEXT = "text"
    BINARY = "binary"
    JSON = "json"
    STRUCT = "struct"
    LIST = "list"
    MAP = "map"
    OTHER = "other"  # known to one engine alone, by `native`


EXACT = (Kind.INTEGER, Kind.DECIMAL)
NUMBERS = (*EXACT, Kind.FLOAT)
INSTANTS = (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)
CONTAINERS = (Kind.STRUCT, Kind.LIST, Kind.MAP)
NESTED = (*CONTAINERS, Kind.JSON)


@dataclass(frozen=True)
class Type:
    kind: Kind
    digits: int = 0  # at most this many before the point
    scale: int = 0
    fields: "Schema" = ()  # a struct's fields, a list's `element`, a map's `key` and `value`
    native: str | None = None  # the engine's own spelling, where the type was read from one of its tables

    @property
    def fits_float(self) -> bool:
        """Whether a float gives back every exact number of this type."""
        return self.digits + self.scale <= FLOAT_DIGITS

    @property
    def float_limit(self) -> Decimal:
        """The size from which one of its values may be rounded in a float."""
        return Decimal(10) ** (FLOAT_DIGITS - self.scale) if self.scale else Decimal(2**53)

    def __str__(self) -> str:
        if self.kind is Kind.DECIMAL:
            return f"decimal({self.digits + self.scale},{self.scale})"
        if self.kind is Kind.STRUCT:
            return f"struct<{', '.join(f'{field.name} {field.type}' for field in self.fields)}>"
        if self.kind in CONTAINERS:
            return f"{self.kind}<{', '.join(str(field.type) for field in self.fields)}>"
        return self.native or "" if self.kind is Kind.OTHER else self.kind.value


@dataclass(frozen=True)
class Column:
    name: str
    type: Type
    nullable: bool = True
    inferred: Kind | None = None  # what its values look like, where the type was found from them and not declared
    fits_float: bool = False  # a float gives back each of its values, although its type has longer numbers
    spelled_as: Kind | None = None  # in text that was once of this kind, such values have their standard spelling


Schema = tuple[Column, ...]

NULL = Type(Kind.NULL)
BOOLEAN = Type(Kind.BOOLEAN)
INTEGER = Type(Kind.INTEGER, digits=19)
FLOAT = Type(Kind.FLOAT)
DATE = Type(Kind.DATE)
TIME = Type(Kind.TIME)
TIMESTAMP = Type(Kind.TIMESTAMP)
TIMESTAMPTZ = Type(Kind.TIMESTAMPTZ)
TEXT = Type(Kind.TEXT)
BINARY = Type(Kind.BINARY)
JSON = Type(Kind.JSON)

_SPELLINGS = {
    BOOLEAN: "boolean bool",
    INTEGER: "integer int bigint smallint int64 long",
    FLOAT: "float double real float64",
    DATE: "date",
    TIME: "time",
    TIMESTAMP: "timestamp datetime timestamp_ntz",
    TIMESTAMPTZ: "timestamptz timestamp_tz",
    TEXT: "text string varchar",
    JSON: "json",
}


def decimal(precision: int, scale: int) -> Type:
    return Type(Kind.DECIMAL, digits=precision - scale, scale=scale)


def parse_type(text: str) -> Type:
    """A type as users declare it."""
    word = text.strip().lower()
    if sized := re.fullmatch(r"(?:decimal|numeric|number)\s*\(\s*([0-9]{1,2})\s*(?:,\s*([0-9]{1,2})\s*)?\)", word):
        precision, scale = int(sized[1]), int(sized[2] or 0)
        if max(scale, 1) <= precision <= MOST_DIGITS:
            return decimal(precision, scale)
    for type_, spellings in _SPELLINGS.items():
        if re.sub(r"^varchar\s*\(\d+\)$", "text", word) in spellings.split():
            return type_
    raise UsageError(f"{text!r} is not a type. Use decimal(P,S) or one of: {', '.join(map(str, _SPELLINGS))}.")


def widen(first: Type, second: Type) -> Type:
    """The narrowest type that holds the values of both. The order of widening makes no difference.

    An exact number of over 15 digits may not survive as a FLOAT: whoever converts must look at the values.
    """
    kinds = {first.kind, second.kind}
    if first == second or second.kind is Kind.NULL:
        return first
    if first.kind is Kind.NULL:
        return second
    if kinds <= set(EXACT):
        digits, scale = max(first.digits, second.digits), max(first.scale, second.scale)
        kind = Kind.DECIMAL if Kind.DECIMAL in kinds else Kind.INTEGER
        return Type(kind, digits, scale) if digits + scale <= MOST_DIGITS else TEXT
    if kinds <= set(NUMBERS):
        return FLOAT
    if kinds <= set(INSTANTS):
        return Type(max(kinds, key=INSTANTS.index))
    if len(kinds) == 1 and first.kind is not Kind.OTHER:
        return Type(first.kind, fields=_widened([first.fields, second.fields]))
    return JSON if kinds <= set(NESTED) else TEXT


def widen_schemas(schemas: Iterable[Schema]) -> Schema:
    """Every column of any of them, in its first place and spelling, and as wide as it ever is.

    A list, map or struct becomes JSON where a float inside it could round another's whole numbers or decimals.
    """
    distinct = list(dict.fromkeys(schemas))
    widest = _widened(distinct)
    nested = {name_key(column.name): column.type for column in widest if column.type.kind in CONTAINERS}
    columns = (column for schema in distinct for column in schema) if nested else ()
    rounded = {key for c in columns if (key := name_key(c.name)) in nested and _may_round(c.type, nested[key])}
    return tuple(replace(column, type=JSON) if name_key(column.name) in rounded else column for column in widest)


def _may_round(own: Type, wide: Type) -> bool:
    if own.kind in EXACT:
        return wide.kind is Kind.FLOAT and not own.fits_float
    places = ((field, position(wide.fields, field.name)) for field in own.fields)
    return any(place is not None and _may_round(field.type, wide.fields[place].type) for field, place in places)


def _widened(schemas: Iterable[Schema]) -> Schema:
    columns: dict[str, Column] = {}
    for schema in dict.fromkeys(schemas):
        for column in schema:
            known = columns.setdefault(name_key(column.name), column)
            type_, spelled_as = widen(known.type, column.type), known.spelled_as or column.spelled_as
            columns[name_key(column.name)] = Column(known.name, type_, spelled_as=spelled_as)
    return tuple(columns.values())


def once_of(text: Column, type_: Type) -> Column:
    """A text column that holds the values of another type, and none of their own spellings."""
    has_spellings = type_.kind in (*NUMBERS, *INSTANTS, Kind.BOOLEAN, Kind.TIME)
    return replace(text, spelled_as=type_.kind) if text.type.kind is Kind.TEXT and has_spellings else text


def position(schema: Schema, name: str) -> int | None:
    key = name_key(name)
    return next((index for index, column in enumerate(schema) if name_key(column.name) == key), None)


def schema_to_json(schema: Schema) -> list[dict[str, Any]]:
    """The stored form, which later releases must still read."""

    def described(column: Column) -> dict[str, Any]:
        facts = {**vars(column.type), "fields": schema_to_json(column.type.fields), "required": not column.nullable}
        facts |= {"inferred": column.inferred, "fits_float": column.fits_float, "spelled_as": column.spelled_as}
        return {"name": column.name, **{fact: value for fact, value in facts.items() if value}}

    return [described(column) for column in schema]


def schema_from_json(stored: list[dict[str, Any]]) -> Schema:
    def column(name: str, kind: str, required: bool = False, inferred: str = "", **facts: Any) -> Column:
        fields = schema_from_json(facts.pop("fields", []))
        fits_float, spelled_as = facts.pop("fits_float", False), facts.pop("spelled_as", None)
        type_ = replace(Type(Kind(kind), **facts), fields=fields)
        looks_like = Kind(inferred) if inferred else None
        return Column(name, type_, not required, looks_like, fits_float, spelled_as and Kind(spelled_as))

    return tuple(column(**facts) for facts in stored)
