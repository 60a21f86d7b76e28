"""The one way in which users' tables change: a slice is replaced, atomically, by rows prepared beforehand."""

from dataclasses import dataclass
from datetime import date

from dayfold.model.names import TableName
from dayfold.model.types import Schema
from dayfold.sql import Sql, name, sql


@dataclass(frozen=True)
class ReplaceTable:
    """The table is created, or replaced together with its columns and types. Grants on it stand."""


@dataclass(frozen=True)
class ReplacePartitions:
    """The rows with one of these values in a column, such as the days of a partitioned table."""

    column: str
    values: tuple[date, ...]

    def condition(self) -> Sql:
        return sql(":column in (:values)", column=name(self.column), values=self.values)


@dataclass(frozen=True)
class ReplaceRows:
    """The rows whose value in a unique, never NULL column is in the same column of a scratch table.

    The list includes the new rows' values, so publishing twice does no harm.
    """

    column: str
    among: TableName

    def condition(self) -> Sql:
        return sql(":column in (select :column from :among)", column=name(self.column), among=self.among)


@dataclass(frozen=True)
class Publication:
    target: TableName
    schema: Schema  # the target's columns as stored; `rows` has the same names, in the same order
    rows: Sql | TableName  # may be empty; a query must not read the target
    replaces: ReplaceTable | ReplacePartitions | ReplaceRows
    partition_by: str | None = None  # a DATE column that slices are replaced by
    cluster_by: tuple[str, ...] = ()  # the columns that rows are looked up by
    comment: str = "Write the new rows."  # a dry run prints it above the statement that writes them

    def deletion(self) -> tuple[Sql, str]:
        """The statement that deletes the replaced rows, and its comment."""
        replaced = True if isinstance(self.replaces, ReplaceTable) else self.replaces.condition()
        statement = sql("delete from :target where :replaced", target=self.target, replaced=replaced)
        return statement, f"Delete the rows of {self.target} that are replaced."
