"""How one engine spells things. Printing needs no connection. The defaults are standard SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import ClassVar

from sqlglot import ErrorLevel, TokenError, TokenType, exp
from sqlglot.dialects.dialect import Dialect as Grammar
from sqlglot.generator import Generator

from dayfold.model.names import TableName
from dayfold.model.types import NESTED, TIMESTAMP, Kind, Schema, Type
from dayfold.sql.build import Sql, Value, name, table


class Dialect:
    grammar: ClassVar[str] = ""  # SQLGlot's name for it
    takes_scripts: ClassVar[bool] = True  # several statements in one call, sharing variables and blocks
    most_tables: ClassVar[int | None] = None  # that one query may read
    instant: ClassVar[Type] = TIMESTAMP  # what the engine's dbt adapter dates snapshots with

    type_names: ClassVar[Mapping[Kind, str]] = {
        Kind.NULL: "TEXT",
        Kind.BOOLEAN: "BOOLEAN",
        Kind.INTEGER: "BIGINT",
        Kind.DECIMAL: "DECIMAL({precision}, {scale})",
        Kind.FLOAT: "DOUBLE PRECISION",
        Kind.DATE: "DATE",
        Kind.TIME: "TIME",
        Kind.TIMESTAMP: "TIMESTAMP",
        Kind.TIMESTAMPTZ: "TIMESTAMP WITH TIME ZONE",
        Kind.TEXT: "TEXT",
        Kind.BINARY: "BYTEA",
        Kind.JSON: "JSON",
    }

    # Arguments arrive printed and safe to use as operands, and each phrase must be safe as one too.
    phrases: ClassVar[Mapping[str, str]] = {
        "bit_or": "BIT_OR({0})",
        "bit_and": "({0} & {1})",
        "bit_not": "(~{0})",
        "shift_left": "(CAST({0} AS BIGINT) << {1})",
        "shift_right": "({0} >> {1})",
        "same": "({0} IS NOT DISTINCT FROM {1})",
        "same_key": "({0} IS NOT DISTINCT FROM {1})",  # the same, in a form that the engine can join on by hashing
        "md5": "MD5({0})",  # lower-case hex
        "dbt_text": "CAST({0} AS TEXT)",  # as the engine's dbt adapter casts the parts of an id
        "shortest_decimal": "RTRIM(RTRIM(CAST({0} AS TEXT), '0'), '.')",  # of a number that prints with a point
        "shortest_float": "REGEXP_REPLACE(CAST({0} AS TEXT), '[.]0$', '')",
        "to_json": "TO_JSON({0})",
        "to_micros": "EPOCH_US({0})",  # a TIMESTAMP as microseconds since 1970
        "from_micros": "MAKE_TIMESTAMP({0})",
        "checksum": "SUM(HASH({all}))",  # of a group's rows in any order; sees NULLs, and columns of any type
        "relation": "({0})",  # a query after FROM, whether or not an alias follows; {1} is a name that is free
        "try_cast": "TRY_CAST({0} AS {1})",  # text as the type named, or NULL
    }

    def __init__(self) -> None:
        self._grammar = Grammar.get_or_raise(self.grammar)
        self._tables: dict[TableName, str] = {}

    def render(self, statement: Sql, *, pretty: bool = False) -> str:
        tree = statement.tree(self)
        if isinstance(tree, exp.Var):  # already text
            return str(tree.this).strip()
        if pretty:
            # Indenting would change text that spans lines inside a literal.
            for text in tree.find_all(exp.Var):
                text.set("this", text.name.replace("\n", Generator.SENTINEL_LINE_BREAK))
        return self._grammar.generate(tree, copy=False, pretty=pretty, unsupported_level=ErrorLevel.RAISE)

    def statements(self, script: str) -> list[str]:
        """A user's script cut at its semicolons, each part as written."""
        if ";" not in script:
            return [script]
        try:
            tokens = self._grammar.tokenize(script)
        except TokenError:  # the engine will say what is wrong, or knows better
            return [script]
        found, start, is_empty = [], 0, True
        for token in tokens:
            if token.token_type is TokenType.SEMICOLON:
                found += [] if is_empty else [script[start : token.start].strip()]
                start = token.end + 1
            is_empty = token.token_type is TokenType.SEMICOLON
        return found if is_empty else [*found, script[start:].strip()]

    def say(self, phrase: str, *arguments: str) -> str:
        return self.phrases[phrase].format(*arguments, all=", ".join(arguments))

    def quote(self, column: str) -> str:
        return self.render(name(column))

    def table(self, which: TableName) -> str:
        if which not in self._tables:
            self._tables[which] = self.render(table(which))
        return self._tables[which]

    def catalog_of(self, which: TableName) -> str | None:
        """The catalog to write before a table's name, if any."""
        return which.catalog

    def column_name(self, spelled: str) -> str:
        """The name under which a new column is stored. A bare lower-case word must find it in a query."""
        return spelled

    def stored(self, schema: Schema) -> Schema:
        return tuple(replace(column, name=self.column_name(column.name)) for column in schema)

    def type_name(self, type_: Type) -> str:
        if type_.native:
            return type_.native
        # Two sizes only, so that a longer number seldom rewrites a table.
        precision = 18 if type_.digits + type_.scale <= 18 else 38
        kind = Kind.JSON if type_.kind in NESTED else type_.kind
        return self.type_names[kind].format(precision=precision, scale=type_.scale)

    def groupable(self, type_: Type) -> Type:
        """The type itself or, if the engine cannot group by it, one that it can and to which `convert` leads."""
        return type_

    def column_list(self, schema: Schema) -> str:
        return ", ".join(f"{self.quote(column.name)} {self.type_name(column.type)}" for column in schema)

    def literal(self, value: Value) -> str:
        if isinstance(value, datetime):
            return f"CAST('{value.isoformat(sep=' ')}' AS {self.type_names[Kind.TIMESTAMP]})"
        if isinstance(value, date):
            return f"CAST('{value.isoformat()}' AS DATE)"
        if isinstance(value, str):
            return self._grammar.generate(exp.Literal.string(value), copy=False)
        text = "NULL" if value is None else str(value).upper()
        return f"({text})" if text.startswith("-") else text

    def convert(self, value: str, old: Type, new: Type) -> str:
        """Numbers that become text take their shortest spelling, and nested values become JSON."""
        if old.kind is Kind.NULL:
            return f"CAST(NULL AS {self.type_name(new)})"
        if self.type_name(old) == self.type_name(new):
            return value
        if new.kind is Kind.TEXT and old.kind is Kind.DECIMAL and old.scale:
            return self.say("shortest_decimal", value)
        if new.kind is Kind.TEXT and old.kind is Kind.FLOAT:
            return self.say("shortest_float", value)
        if new.kind in (Kind.TEXT, Kind.JSON) and old.kind in NESTED and old.kind is not Kind.JSON:
            value = self.say("to_json", value)
        return f"CAST({value} AS {self.type_name(new)})"

    def id_text(self, value: str, type_: Type) -> str:
        """A part of an id. Different values must give different text, whatever the session's settings."""
        return self.say("dbt_text", value)

    def values(self, schema: Schema, rows: Sequence[Sequence[Value]]) -> str:
        """A query for a few literal rows. The columns are dayfold's own, so their names stand bare."""
        tuples = ", ".join(f"({', '.join(map(self.literal, row))})" for row in rows)
        typed = ", ".join(f"CAST({c.name} AS {self.type_name(c.type)}) AS {c.name}" for c in schema)
        return f"SELECT {typed} FROM (VALUES {tuples}) AS v ({', '.join(column.name for column in schema)})"
