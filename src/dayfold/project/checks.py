"""The items of a node's `checks`, and their conversion to rules."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from dayfold.model import checks as rules
from dayfold.model.checks import Check, Checks, Limit, Placeholder
from dayfold.model.errors import UsageError
from dayfold.model.names import TableName, did_you_mean
from dayfold.model.nodes import Node
from dayfold.project.document import Document
from dayfold.project.options import Names, Options, Word
from dayfold.steps.spec import Materialized, StepSpec

_RULES = ("not_null", "unique", "accepted_values", "row_count", "max_removed", "max_changed", "sql")
_TAG = re.compile(r"\{\{\s*(.*?)\s*\}\}", re.DOTALL)
_REF = re.compile(r"""ref\(\s*(['"])(?P<node>[^'"]+)\1\s*\)""")


def _amount(text: str) -> str:
    if not re.fullmatch(r"[0-9]+|[0-9]+(\.[0-9]+)? ?%", text):
        raise ValueError("a limit is a number of rows, such as 100, or a percentage, such as 5%.")
    return text


def _as_text(given: Any) -> Any:
    if given is None:
        raise ValueError("NULL is always accepted, so leave it out. To refuse it, add a not_null check.")
    return str(given).lower() if isinstance(given, bool | date) else given


Amount = Annotated[str, AfterValidator(_amount), WithJsonSchema({"type": ["integer", "string"]})]
Value = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]


class _Part(Options):
    @model_validator(mode="before")
    @classmethod
    def _has_known_options(cls, given: Any) -> Any:
        known = list(cls.model_fields)
        if not isinstance(given, dict):
            raise ValueError(f"write `name: value` here, with one of {', '.join(known)}.")
        for name in (name for name in given if name not in known):
            hint = did_you_mean(str(name), known) or f" Use {', '.join(known)}."
            raise ValueError(f"there is no option {name}.{hint}")
        return given


class RowCountOptions(_Part):
    min: int | None = Field(None, ge=0)
    max: int | None = Field(None, ge=0)
    within: Amount | None = None
    """How far a day may be from the median of the recent days: a number of rows, or a percentage such as 30%."""
    days: int = Field(7, ge=1)
    """The number of stored days that count as recent."""

    @model_validator(mode="after")
    def _can_fail_and_pass(self) -> Self:
        if self.min is None and self.max is None and self.within is None:
            raise ValueError("row_count needs min, max or within.")
        if self.max is not None and (self.min or 0) > self.max:
            raise ValueError("row_count has a min above its max.")
        return self


class CheckOptions(_Part):
    """One rule that a day's rows must follow before they are published."""

    not_null: Names = ()
    """Each of these columns has a value in every row."""
    unique: Names = ()
    """No two rows of a day have the same values in these columns."""
    accepted_values: dict[Word, Annotated[tuple[Value, ...], Field(min_length=1)]] = {}
    """For each column, the values that it may have besides NULL."""
    row_count: RowCountOptions | None = None
    max_removed: Amount | None = None
    """For a history: how many keys of the dump before may be gone, such as 100 or 5%."""
    max_changed: Amount | None = None
    """For a history: how many keys of the dump before may have other values, such as 100 or 5%."""
    sql: Word | None = None
    """A query that returns the bad rows. {{ this }} stands for the day's rows."""
    name: Word | None = None
    """What messages and exports call the check."""
    severity: Literal["error", "warn"] = "error"
    """Whether a failure holds the day, or is only reported."""

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if len([rule for rule in _RULES if getattr(self, rule)]) != 1:
            raise ValueError(f"each check has exactly one of {', '.join(_RULES)}. Make a list item for each rule.")
        return self


def with_checks(node: Node, given: Sequence[CheckOptions], document: Document, named: Callable[[str], Node]) -> Node:
    """The nodes that a check's SQL reads are built first."""
    found: list[Check] = []
    read: list[Node] = []

    def table_of(name: str) -> TableName:
        read.append(named(name))
        return read[-1].table

    for index, options in enumerate(given):
        with document.blaming("checks", index):
            _refuse_unfit(node, options)
            for name, rule in _named_rules(options, table_of):
                found.append(Check(_unused(options.name or name, found), rule, options.severity == "warn"))
    upstream = (other.name for other in read if other.name != node.name)
    return replace(node, spec=replace(node.spec, checks=Checks(tuple(found))), depends_on=(*node.depends_on, *upstream))


def _refuse_unfit(node: Node, options: CheckOptions) -> None:
    if (options.max_removed or options.max_changed) and node.kind != "history":
        raise UsageError("max_removed and max_changed compare keys, so only a history takes them. Use row_count.")
    if isinstance(node.spec, StepSpec) and node.spec.materialized not in (Materialized.TABLE, Materialized.DAILY):
        raise UsageError(f"a {node.spec.materialized} step stages no rows to check. Only table and daily steps do.")


def _named_rules(options: CheckOptions, table_of: Callable[[str], TableName]) -> Iterator[tuple[str, rules.Rule]]:
    if options.not_null:
        yield f"not_null({', '.join(options.not_null)})", rules.NotNull(options.not_null)
    if options.unique:
        yield f"unique({', '.join(options.unique)})", rules.Unique(options.unique)
    for column, values in options.accepted_values.items():
        yield f"accepted_values({column})", rules.AcceptedValues(column, values)
    if count := options.row_count:
        within = _limit(count.within) if count.within else None
        yield "row_count", rules.RowCount(count.min, count.max, within, count.days)
    if options.max_removed:
        yield "max_removed", rules.MaxRemoved(_limit(options.max_removed))
    if options.max_changed:
        yield "max_changed", rules.MaxChanged(_limit(options.max_changed))
    if options.sql:
        yield "sql", rules.BadRowsQuery(tuple(_query_parts(options.sql, table_of)))


def _query_parts(text: str, table_of: Callable[[str], TableName]) -> Iterator[str | Placeholder | TableName]:
    pieces = _TAG.split(text)
    if Placeholder.THIS not in pieces[1::2]:
        raise UsageError("the check's SQL must read {{ this }}, which stands for the day's rows.")
    yield pieces[0]
    for tag, after in zip(pieces[1::2], pieces[2::2], strict=True):
        if tag in list(Placeholder):
            yield Placeholder(tag)
        elif ref := _REF.fullmatch(tag):
            yield table_of(ref["node"])
        else:
            raise UsageError("a check's SQL can use only {{ this }}, {{ run_day }} and {{ ref('NODE') }}.")
        yield after


def _limit(text: str) -> Limit:
    return Limit(Decimal(text.rstrip("% ")), text.endswith("%"))


def _unused(name: str, others: Sequence[Check]) -> str:
    names = (name, *(f"{name} {number}" for number in range(2, len(others) + 2)))
    return next(each for each in names if all(other.name != each for other in others))
