"""A column read as the type declared for it. Engines round and truncate when they cast, so values are checked first."""

from dataclasses import dataclass, replace

from dayfold.engines import Engine
from dayfold.model import types
from dayfold.model.errors import Message, Option
from dayfold.model.names import TableName
from dayfold.model.types import EXACT, FLOAT, MOST_DIGITS, TEXT, TIMESTAMP, TIMESTAMPTZ, Column, Kind, Type
from dayfold.sql import Dialect, Sql, all_of, convert, func, name, sql, verbatim

_SECOND_PLACES = 6


@dataclass(frozen=True)
class Declaration:
    column: Column
    type: Type
    dialect: Dialect
    decimal_mark: str = "."

    @property
    def is_safe(self) -> bool:
        """Whether the type holds every value that the column can have."""
        old, new = self.column.type, self.type
        if new.kind is Kind.TEXT or new == self.dialect.groupable(old):
            return True
        if new.kind is Kind.FLOAT and old.kind in EXACT:
            return old.fits_float
        return replace(types.widen(old, new), native=None) == new

    def value(self) -> Sql:
        if self.is_safe:
            return convert(name(self.column.name), self.column.type, self.type)
        return convert(convert(self._spelled, TEXT, self._parsed_as), self._parsed_as, self.type)

    def misfit(self) -> Sql:
        fits = all_of([sql(":parsed is not null", parsed=self._parsed), *self._loses_nothing()])
        return sql(":value is not null and not coalesce(:fits, false)", value=name(self.column.name), fits=fits)

    def refusal(self, example: str) -> str:
        why = f"{self.column.name} is declared as {self.type}, which cannot hold {example[:60]!r} as it is."
        return Message(f"{why} Correct the value, or declare another ", Option("types"), ".")

    @property
    def _spelled(self) -> Sql:
        text = sql("trim(:text)", text=convert(name(self.column.name), self.column.type, TEXT))
        if self.column.type.kind is not Kind.TEXT or self.type.kind not in types.NUMBERS:
            return text
        return _ungrouped(sql("translate(:text, '.,', ',.')", text=text) if self.decimal_mark == "," else text)

    @property
    def _parsed_as(self) -> Type:
        """Not every engine reads 1.0 as an integer, or a midnight as a date."""
        return {Kind.INTEGER: types.decimal(MOST_DIGITS, 0), Kind.DATE: TIMESTAMP}.get(self.type.kind, self.type)

    @property
    def _parsed(self) -> Sql:
        return self._tried(self._spelled, self._parsed_as)

    def _tried(self, text: Sql, type_: Type) -> Sql:
        return func("try_cast", text, verbatim(self.dialect.type_name(type_)))

    def _loses_nothing(self) -> list[Sql]:
        kind, spelled, parsed = self.type.kind, self._spelled, self._parsed
        printed = convert(parsed, self._parsed_as, TEXT)
        if kind in EXACT:
            limit = 2**63 if kind is Kind.INTEGER else 10**self.type.digits
            return [
                sql("abs(:parsed) < :limit", parsed=parsed, limit=limit),
                sql("lower(:text) like '%e%' or :short", text=spelled, short=self._has_places(self.type.scale)),
                sql(":a = :b", a=self._tried(spelled, FLOAT), b=self._tried(printed, FLOAT)),
            ]
        if kind is Kind.FLOAT:
            whole = types.decimal(MOST_DIGITS, min(self.column.type.scale, 18))
            return [sql(":a is not distinct from :b", a=self._tried(spelled, whole), b=self._tried(printed, whole))]
        if kind is Kind.TIME:
            return [self._has_places(_SECOND_PLACES)]
        if kind not in types.INSTANTS:
            return []
        # 01/02/2024 means different days to different engines, and a type without a zone would drop an offset.
        conditions = [
            sql(":text like '____-__-__%'", text=spelled),
            sql(
                ":text like '%.%+%' or :text like '%.%-%' or :fits", text=spelled, fits=self._has_places(_SECOND_PLACES)
            ),
            sql(":a = :b", a=self._tried(spelled, TIMESTAMPTZ), b=convert(parsed, self._parsed_as, TIMESTAMPTZ)),
        ]
        if kind is Kind.DATE:
            midnight = convert(convert(parsed, TIMESTAMP, types.DATE), types.DATE, TIMESTAMP)
            conditions.append(sql(":parsed = :midnight", parsed=parsed, midnight=midnight))
        return conditions

    def _has_places(self, most: int) -> Sql:
        """Whether at most so many digits that count follow the point."""
        return sql("not rtrim(:text, '0Z') like :longer", text=self._spelled, longer=f"%.{'_' * (most + 1)}%")


def _ungrouped(number: Sql) -> Sql:
    """Text without the commas between its thousands. Any other comma stays, so that `1,23` is no number.

    The engines share no regular expressions, so this looks at the text with every digit written as 9.
    """
    return sql(
        """case when :text not like '%,%' then :text
                when substring(ltrim(:shape, '-'), 1, 1) = '9' and replace(:shape, ',999', '') not like '%,%'
                     and :shape not like '%9999,%' and :shape not like '%,9999%' and :shape not like '%.%,%'
                     and ltrim(:text, '-') not like '0%' and lower(:text) not like '%e%'
                then replace(:text, ',', '') else :text end""",
        text=number,
        shape=sql("translate(:text, '012345678', '999999999')", text=number),
    )


def rounds_as_float(engine: Engine, rows: Sql | TableName, value: Sql, type_: Type) -> bool:
    """Whether some row has an exact number that is too long to be sure that a float gives it back."""
    query = sql("select 1 from :rows as r where abs(:v) >= :limit limit 1", rows=rows, v=value, limit=type_.float_limit)
    return not type_.fits_float and bool(engine.fetch(query))
