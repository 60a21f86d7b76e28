"""The column that dates a table's rows, and filters on it that let the engine skip partitions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal

from dayfold.model.days import Span, days_span, span_of
from dayfold.model.errors import DayfoldError, UsageError
from dayfold.model.names import TableName, did_you_mean
from dayfold.model.types import DATE, INSTANTS, NUMBERS, TIMESTAMP, Column, Kind, Schema, position
from dayfold.sql import Sql, all_of, any_of, convert, literal, name, sql

TICK = timedelta(microseconds=1)

Stored = str | int | date  # a value of a column that holds days, not instants
Slice = Span | tuple[Stored, ...]  # the rows of one dump: a stretch of instants, or the spellings of its day


@dataclass(frozen=True)
class DayColumn:
    table: TableName
    column: Column

    @classmethod
    def find(cls, table: TableName, schema: Schema, wanted: str) -> "DayColumn":
        index = position(schema, wanted)
        if index is None:
            hint = did_you_mean(wanted, (column.name for column in schema))
            raise DayfoldError(f"--day-column: {table} has no column {wanted}. Nothing was written.{hint}")
        found = cls(table, schema[index])
        if not (found.holds_instants or found.column.type.kind in (Kind.DATE, Kind.TEXT, *NUMBERS)):
            raise DayfoldError(
                f"--day-column: {wanted} in {table} holds {found.column.type}. Nothing was written. "
                "Name a DATE or TIMESTAMP column, or one with YYYYMMDD as text or number."
            )
        return found

    @property
    def holds_instants(self) -> bool:
        type_ = self.column.type
        return type_.kind in INSTANTS[1:] or (type_.kind is Kind.OTHER and "timestamp" in str(type_).lower())

    @property
    def value(self) -> Sql:
        """As it is fetched: an instant as a plain timestamp in UTC."""
        stored = name(self.column.name)
        return convert(stored, self.column.type, TIMESTAMP) if self.holds_instants else stored

    @property
    def day(self) -> Sql:
        """What the rows of one day have in common."""
        return convert(self.value, TIMESTAMP, DATE) if self.holds_instants else self.value

    def moment_of(self, value: object) -> datetime:
        with suppress(UsageError):
            moment = span_of(_hour_apart(str(plain(value)))).first
            if datetime.min.year < moment.year < datetime.max.year:  # those stand for infinity
                return moment
        # Leaving such rows out would end their keys' versions.
        raise DayfoldError(
            f"{self.table} has rows whose {self.column.name} is {'NULL' if value is None else repr(str(value))}, which "
            "is no day such as 2024-03-04 or 20240304. Nothing was written. Date them, or use a view without them."
        )

    def among(self, slices: Sequence[Slice]) -> Sql:
        """Constants in the column's own type."""
        stored = name(self.column.name)
        days = [value for each in slices if isinstance(each, tuple) for value in each]
        if days:
            return sql(":stored in (:days)", stored=stored, days=days)
        return any_of(self._between(span) for span in _merged([each for each in slices if isinstance(each, Span)]))

    def before(self, early: Sequence[Slice], next_slice: Slice) -> Sql:
        """Whether a row that is in the early slices, the next one or a later one is in the early ones."""
        if isinstance(next_slice, Span):
            return self._between(Span(last=next_slice.first - TICK))
        if self.column.type.kind is Kind.DATE:
            return sql(":stored < :day", stored=name(self.column.name), day=next_slice[0])
        return self.among(early)

    def near(self, span: Span) -> Sql:
        """At least the days that a span touches. Spellings of days as text have no order to rely on."""
        if self.column.type.kind is Kind.TEXT or self.column.type.kind in NUMBERS:
            return literal(True)
        return self._between(days_span(span.first, span.last))

    def _between(self, span: Span) -> Sql:
        def constant(moment: datetime) -> Sql:
            if not self.holds_instants:
                return literal(moment.date())
            return convert(literal(moment), TIMESTAMP, self.column.type)

        stored, bounds = name(self.column.name), []
        if span.first > datetime.min:
            bounds.append(sql(":stored >= :first", stored=stored, first=constant(span.first)))
        if span.last < datetime.max:
            bounds.append(sql(":stored < :end", stored=stored, end=constant(span.last + TICK)))
        return all_of(bounds)


def whole_day(moment: date) -> Span:
    return days_span(moment, moment)


def plain(value: object) -> Stored:
    """A fetched day as a constant."""
    if isinstance(value, Decimal | float) and value % 1 == 0:
        return int(value)
    return value if isinstance(value, int | date) else str(value)


def _hour_apart(text: str) -> str:
    """YYYYMMDDHH, with or without minutes and seconds, as ISO 8601 has it."""
    return f"{text[:8]}T{text[8:]}" if text.isdigit() and len(text) > 8 else text


def _merged(spans: Sequence[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans, key=lambda each: each.first):
        if merged and merged[-1].last + TICK == span.first:
            span = Span(merged.pop().first, span.last)
        merged.append(span)
    return merged
