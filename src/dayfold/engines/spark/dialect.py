"""Spark's types and spellings."""

from dataclasses import replace

from dayfold.model import types
from dayfold.model.types import Column, Kind, Type, position
from dayfold.sql import Dialect, Value, joined_sums

# Left to itself, TO_JSON drops NULL fields and cuts times to milliseconds.
_JSON_OPTIONS = (
    "MAP('ignoreNullFields', 'false', 'timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSSX', "
    "'timestampNTZFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS')"
)

# Spark's hashes pass over NULLs and refuse maps, so a row is hashed as JSON.
_ROW = f"TO_JSON(STRUCT({{all}}), {_JSON_OPTIONS})"

# Spark prints ten million as 1.0E7; the other engines keep to plain digits for longer, and then write 1e+16.
_SHORTEST_FLOAT = (
    "CASE WHEN {0} = 0 OR ABS({0}) >= 1E-4 AND ABS({0}) < 1E16 "
    "THEN REGEXP_REPLACE(CAST(CAST(CAST({0} AS STRING) AS DECIMAL(38, 21)) AS STRING), '[.]?0*$', '') "
    "ELSE REPLACE(LOWER(REGEXP_REPLACE(REGEXP_REPLACE(REGEXP_REPLACE(CAST({0} AS STRING), "
    "'([.]0)?E', 'e'), 'e([0-9])', 'e+$1'), 'e-([0-9])$', 'e-0$1')), 'infinity', 'inf') END"
)


class SparkDialect(Dialect):
    grammar = "spark"
    takes_scripts = False
    instant = types.TIMESTAMPTZ
    type_names = {
        **Dialect.type_names,
        Kind.NULL: "STRING",
        Kind.FLOAT: "DOUBLE",
        Kind.TIME: "STRING",  # Delta has no TIME
        Kind.TIMESTAMP: "TIMESTAMP_NTZ",
        Kind.TIMESTAMPTZ: "TIMESTAMP_LTZ",
        Kind.TEXT: "STRING",
        Kind.BINARY: "BINARY",
        Kind.JSON: "STRING",
        Kind.OTHER: "STRING",
    }
    functions = {
        **Dialect.functions,
        "<<": "SHIFTLEFT(CAST({0} AS BIGINT), CAST({1} AS INT))",
        ">>": "SHIFTRIGHT({0}, CAST({1} AS INT))",
        "is not distinct from": "({0} <=> {1})",
        "same_key": "({0} <=> {1})",
        "dbt_text": "CAST({0} AS STRING)",
        "shortest_decimal": "REGEXP_REPLACE(CAST({0} AS STRING), '[.]?0*$', '')",
        "shortest_float": _SHORTEST_FLOAT,
        "to_json": f"TO_JSON({{0}}, {_JSON_OPTIONS})",
        "to_micros": "UNIX_MICROS(CAST({0} AS TIMESTAMP_LTZ))",
        "from_micros": "CAST(TIMESTAMP_MICROS({0}) AS TIMESTAMP_NTZ)",
        "checksum": joined_sums(
            *(f"SUM(CAST(CONV(SUBSTR(MD5({_ROW}), {start}, 16), 16, 10) AS DECIMAL(20, 0)))" for start in (1, 17)),
            text="STRING",
        ),
        "quick_checksum": f"SUM(CAST(XXHASH64({_ROW}) AS DECIMAL(20, 0)))",
        "epoch_now": "UNIX_SECONDS(CURRENT_TIMESTAMP())",
    }

    def type_name(self, type_: Type) -> str:
        if type_.kind is Kind.STRUCT:
            return f"STRUCT<{self.column_list(type_.fields)}>"
        if type_.kind in types.CONTAINERS:
            inner = ", ".join(self.type_name(field.type) for field in type_.fields)
            return f"ARRAY<{inner}>" if type_.kind is Kind.LIST else f"MAP<{inner}>"
        return super().type_name(type_).upper()

    def groupable(self, type_: Type) -> Type:
        """Spark cannot compare maps or variants, and a collation would hide a change of letter case."""
        if type_.kind in (Kind.MAP, Kind.JSON):
            return types.JSON
        if type_.kind is Kind.TEXT and type_.native != "string":
            return types.TEXT
        return replace(type_, fields=tuple(replace(f, type=self.groupable(f.type)) for f in type_.fields))

    def literal(self, value: Value) -> str:
        if isinstance(value, float):
            return f"CAST('{value}' AS DOUBLE)"  # a bare 0.1 is a decimal
        if isinstance(value, str):
            # Spark joins 'a''b' to ab or a'b, by version, and a console would fill in ${name}.
            return "'" + value.replace("\\", "\\\\").replace("'", "\\'").replace("${", "$\\{") + "'"
        return super().literal(value)

    def convert(self, value: str, old: Type, new: Type) -> str:
        if old.kind is Kind.NULL or self.type_name(old) == self.type_name(new):
            return super().convert(value, old, new)
        if old.kind is new.kind and old.kind in types.CONTAINERS:
            return self._rebuilt(value, old, new)
        if old.native == "variant" and new.kind in (Kind.JSON, Kind.TEXT):
            return self.say("to_json", value)
        if (
            old.kind is Kind.TIMESTAMPTZ and new.kind is Kind.TEXT
        ):  # as the other engines spell it; the session is in UTC
            return f"CONCAT(CAST({value} AS STRING), '+00')"
        if new.native == "variant":
            return f"PARSE_JSON({self.convert(value, old, types.JSON)})"
        return super().convert(value, old, new)

    def _rebuilt(self, value: str, old: Type, new: Type) -> str:
        """CAST would match the fields of a struct by position."""
        if new.kind is Kind.STRUCT:
            fields = ", ".join(f"{self.literal(field.name)}, {self._field(value, old, field)}" for field in new.fields)
            return f"IF({value} IS NULL, NULL, NAMED_STRUCT({fields}))"
        parts = [
            self.convert(variable, before.type, after.type)
            for variable, before, after in zip("xy", old.fields, new.fields, strict=False)
        ]
        if new.kind is Kind.LIST:
            return f"TRANSFORM({value}, x -> {parts[0]})"
        return f"TRANSFORM_VALUES(TRANSFORM_KEYS({value}, (x, y) -> {parts[0]}), (x, y) -> {parts[1]})"

    def _field(self, struct: str, old: Type, wanted: Column) -> str:
        index = position(old.fields, wanted.name)
        if index is None:
            return self.convert("NULL", types.NULL, wanted.type)
        field = old.fields[index]
        return self.convert(f"{struct}.{self.quote(field.name)}", field.type, wanted.type)
