"""A step, as far as can be told without a database."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from dayfold.model.errors import UsageError
from dayfold.sql import Dialect
from dayfold.sql.tokens import sql_tokens
from dayfold.steps.macros import HistoryMacros
from dayfold.steps.reads import Read
from dayfold.steps.template import ANY_DAY_MARK, DayNeededError, Library, Scope, TemplateError, template_tokens

if TYPE_CHECKING:
    from dayfold.model.checks import Checks

KIND = "step"

_SOME_DAY = date(2024, 1, 1)


class Materialized(StrEnum):
    VIEW = "view"
    TABLE = "table"
    DAILY = "daily"
    SCRIPT = "script"
    DBT = "dbt"


OWNING = (Materialized.VIEW, Materialized.TABLE, Materialized.DAILY)  # the kinds whose table dayfold makes


@dataclass(frozen=True)
class DbtCall:
    folder: Path
    arguments: tuple[str, ...]
    profiles_dir: Path | None = None
    target: str | None = None
    vars: Mapping[str, Any] = field(default_factory=dict)
    project_target: str = ""  # dayfold's own
    is_first_target: bool = True  # then dbt's default target will do, if dbt has none of that name
    artifacts: Path = Path("target")  # where dbt writes its manifest and results, from `folder`

    @property
    def chosen_target(self) -> str:
        return self.target or self.project_target


@dataclass
class Trace:
    """What one rendering asked for."""

    text: str = ""
    reads: dict[Read, None] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)
    reads_itself: bool = False
    varies: bool = False  # other days may ask for other things


@dataclass(frozen=True)
class StepSpec:
    materialized: Materialized
    text: str
    template: jinja2.Template
    library: Library
    after: tuple[Read, ...] = ()  # depends_on
    start: date | None = None
    transaction: bool = True
    dbt: DbtCall | None = None
    allow_empty: bool = False
    keep_replaced_days: int = 30
    checks: "Checks | None" = None

    @cached_property
    def trace(self) -> Trace:
        with suppress(DayNeededError, TemplateError):
            return self._traced(None)
        return self._traced(_SOME_DAY)

    @cached_property
    def definition(self) -> str:
        """This hash changes with whatever can change the SQL. Tags and unused macros do not change it."""
        trace = self.trace
        meaning = (trace.text, self.text, self.library.macro_text, trace.variables) if trace.varies else trace.text
        return self._digest(meaning)

    def meaning(self, dialect: Dialect) -> str:
        """Like `definition`, but comments and white space do not change it."""
        trace = self.trace
        tokens = sql_tokens(self.library.secrets.without_credentials(trace.text), dialect)
        if not trace.varies:
            return self._digest(tokens)
        templates = [template_tokens(text, dialect) for text in (self.text, self.library.macro_text)]
        return self._digest((tokens, templates, trace.variables))

    def _digest(self, facts: object) -> str:
        dbt = self.dbt and (self.dbt.arguments, self.dbt.vars)
        text = self.library.secrets.without_credentials(repr((self.materialized.value, facts, dbt)))
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    @cached_property
    def follows_run_day(self) -> bool:
        trace = self.trace
        return trace.varies or ANY_DAY_MARK in trace.text or any(read.follows_run_day for read in trace.reads)

    @property
    def is_per_day(self) -> bool:
        """Whether each day has an outcome of its own, where the others have one for the newest day."""
        if self.materialized is Materialized.SCRIPT:
            return self.follows_run_day
        return self.materialized in (Materialized.DAILY, Materialized.DBT)

    def reads_on(self, day: date | None = None) -> tuple[Read, ...]:
        return (*(self._traced(day) if day and self.trace.varies else self.trace).reads, *self.after)

    def sql(
        self, day: date, relation: Callable[[Read], str], this: str, is_incremental: bool, macros: HistoryMacros
    ) -> str:
        scope = Scope(day, relation, lambda: this, lambda: is_incremental, _refuse_unset, macros)
        return self.library.render(self.template, scope)

    def _traced(self, day: date | None) -> Trace:
        trace = Trace(varies=day is not None)
        asked: list[bool] = []

        def relation(read: Read) -> str:
            trace.reads[read] = None
            return f"<{' '.join(str(fact) for fact in vars(replace(read, allow_empty=False)).values() if fact)}>"

        def this() -> str:
            trace.reads_itself = True
            return "<this>"

        def rendered(is_incremental: bool) -> str:
            def ask() -> bool:
                asked.append(True)
                return is_incremental

            scope = Scope(day, relation, this, ask, lambda name: f"${{{name}}}")
            return self.library.render(self.template, scope, trace.variables)

        trace.text = rendered(True)
        trace.text += rendered(False) if asked else ""
        return trace


def _refuse_unset(name: str) -> str:
    raise UsageError(f"the environment variable {name} is not set.")
