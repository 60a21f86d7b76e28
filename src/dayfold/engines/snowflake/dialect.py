"""Snowflake's types and spellings."""

import re

from dayfold.model import types
from dayfold.model.types import Kind, Type
from dayfold.sql import Dialect, Value, joined_sums

_SIMPLE = {
    "BOOLEAN": types.BOOLEAN,
    "FLOAT": types.FLOAT,
    "REAL": types.FLOAT,
    "DATE": types.DATE,
    "TIME": types.TIME,
    "TIMESTAMP_NTZ": types.TIMESTAMP,
    "TIMESTAMP_TZ": types.TIMESTAMPTZ,
    "TIMESTAMP_LTZ": Type(Kind.TIMESTAMPTZ, native="TIMESTAMP_LTZ"),
    "TEXT": types.TEXT,
    "BINARY": types.BINARY,
    "VARIANT": types.JSON,
    "OBJECT": types.JSON,
    "ARRAY": types.JSON,
    "MAP": types.JSON,
}
_COLLATED = Type(Kind.TEXT, native="VARCHAR")  # text for which a and A may be equal, which would hide a change
_SHAPES = ("GEOGRAPHY", "GEOMETRY")
# By default a time prints without its fraction, or with three digits of it.
_TIME_FORMATS = {
    Kind.TIME: "HH24:MI:SS.FF9",
    Kind.TIMESTAMP: "YYYY-MM-DD HH24:MI:SS.FF9",
    Kind.TIMESTAMPTZ: "YYYY-MM-DD HH24:MI:SS.FF9",
}


def type_of(word: str, precision: int | None, scale: int | None, collation: str | None = None) -> Type:
    """Our type for one as the information schema or the driver names it."""
    if collation:
        return _COLLATED
    if word not in ("NUMBER", "FIXED"):
        return _SIMPLE.get(word) or Type(Kind.OTHER, native=word)
    digits = precision or types.MOST_DIGITS
    # Every integer type is another name for NUMBER(38, 0).
    if not scale and not types.INTEGER.digits < digits < types.MOST_DIGITS:
        return Type(Kind.INTEGER, min(digits, types.INTEGER.digits))
    return types.decimal(digits, scale or 0)


def folded(identifier: str) -> str:
    """What an identifier means when it is written without quotes, if it can be."""
    return identifier.upper() if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", identifier) else identifier


class SnowflakeDialect(Dialect):
    grammar = "snowflake"
    takes_scripts = False
    type_names = {
        **Dialect.type_names,
        Kind.NULL: "VARCHAR",
        Kind.INTEGER: "NUMBER(38, 0)",
        Kind.DECIMAL: "NUMBER({precision}, {scale})",
        Kind.FLOAT: "DOUBLE",
        Kind.TIMESTAMP: "TIMESTAMP_NTZ",
        Kind.TIMESTAMPTZ: "TIMESTAMP_TZ",
        Kind.TEXT: "VARCHAR",
        Kind.BINARY: "BINARY",
        Kind.JSON: "VARIANT",
    }
    functions = {
        **Dialect.functions,
        "bit_or": "BITOR_AGG({0})",
        "&": "BITAND({0}, {1})",
        "|": "BITOR({0}, {1})",
        "~": "BITNOT({0})",
        "<<": "BITSHIFTLEFT({0}, {1})",
        ">>": "BITSHIFTRIGHT({0}, {1})",
        "dbt_text": "CAST({0} AS VARCHAR)",
        "shortest_decimal": (
            "IFF(CAST({0} AS VARCHAR) LIKE '%.%', REGEXP_REPLACE(CAST({0} AS VARCHAR), '[.]?0*$', ''), "
            "CAST({0} AS VARCHAR))"
        ),
        # A plain cast drops a float's last digits.
        "shortest_float": (
            "IFF(CAST(CAST({0} AS VARCHAR) AS DOUBLE) = {0}, REGEXP_REPLACE(CAST({0} AS VARCHAR), '[.]0$', ''), "
            "TRIM(TO_VARCHAR({0}, '9.0000000000000000EE')))"
        ),
        "to_json": "TO_JSON(CAST({0} AS VARIANT))",
        "parse_json": "PARSE_JSON({0})",
        "to_micros": "DATE_PART(EPOCH_MICROSECOND, {0})",
        "from_micros": "TO_TIMESTAMP_NTZ({0}, 6)",
        "checksum": joined_sums(
            "SUM(MD5_NUMBER_UPPER64(TO_JSON(ARRAY_CONSTRUCT({all}))))",
            "SUM(MD5_NUMBER_LOWER64(TO_JSON(ARRAY_CONSTRUCT({all}))))",
            text="VARCHAR",
        ),
        "matches": "REGEXP_LIKE({0}, {1})",
        "epoch_now": "DATE_PART(EPOCH_SECOND, CURRENT_TIMESTAMP())",
    }

    def column_name(self, spelled: str) -> str:
        return folded(spelled)

    def groupable(self, type_: Type) -> Type:
        return types.TEXT if type_.native in _SHAPES or type_ == _COLLATED else type_

    def id_text(self, value: str, type_: Type) -> str:
        """A plain cast follows the account's formats, and by default stops at milliseconds."""
        return self.convert(value, type_, types.TEXT)

    def checksummed(self, value: str, type_: Type) -> str:
        """TO_JSON would drop a float's last digit, and print times in the account's formats."""
        if (type_.native or "").startswith("VECTOR"):
            return f"TO_JSON(CAST({value} AS ARRAY))"
        return self.convert(value, type_, types.TEXT)

    def literal(self, value: Value) -> str:
        return f"CAST('{value!r}' AS DOUBLE)" if isinstance(value, float) else super().literal(value)

    def convert(self, value: str, old: Type, new: Type) -> str:
        if old.kind is Kind.TIMESTAMPTZ and new.kind is not Kind.TIMESTAMPTZ:
            # Each value keeps its own offset, whatever the session's time zone.
            value = f"CONVERT_TIMEZONE('UTC', {value})"
        if new.kind is not Kind.TEXT:
            return super().convert(value, old, new)
        if old.kind in types.NESTED:
            return self.say("to_json", value)
        if old == _COLLATED:
            return f"COLLATE({value}, '')"
        if old.native in _SHAPES:
            return f"ST_ASEWKT({value})"
        if old.kind in _TIME_FORMATS:
            text = self.say("shortest_decimal", f"TO_VARCHAR({value}, '{_TIME_FORMATS[old.kind]}')")
            return f"({text} || '+00')" if old.kind is Kind.TIMESTAMPTZ else text
        return super().convert(value, old, new)
