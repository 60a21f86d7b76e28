"""The macros for histories, in steps. Their one source is the dbt package, and this gives it what it asks of dbt."""

import datetime
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from inspect import Parameter, Signature
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn
from zlib import crc32

from dayfold.engines import Engine
from dayfold.ledger import Summary
from dayfold.model.errors import DayfoldError, UsageError
from dayfold.model.names import TableName
from dayfold.model.types import Kind
from dayfold.sources.partitions import recorded

if TYPE_CHECKING:
    import jinja2

HISTORY = "history"  # the kind of such a node
PUBLIC = ("history", "history_as_of", "join_version", "join_histories", "column_changes")

_FOLDER = Path(__file__).parents[1] / "dbt_package" / "macros"
_SHARED_FILES = ("words.sql", "history_table.sql", "history.sql")


class NoHistoryError(DayfoldError):
    """A macro needs the columns of a table that is not there."""


class _Return(Exception):
    """A macro has called dbt's `return`."""


class HistoryMacros:
    """It looks at each table once, so it must not outlive a build."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._macros = SimpleNamespace(_describe=cache(self._describe), _subquery=self._subquery)

    def call(self, name: str, /, *given: Any, **named: Any) -> Any:
        if not hasattr(self._macros, name):
            self._load()
        return getattr(self._macros, name)(*given, **named)

    def _load(self) -> None:
        dialect = self._engine.dialect
        words = {
            "dayfold": self._macros,
            "execute": True,
            "return": _return,
            "modules": SimpleNamespace(re=re, datetime=datetime),
            "exceptions": SimpleNamespace(raise_compiler_error=_refuse),
            "adapter": SimpleNamespace(quote=dialect.quote),
            "target": SimpleNamespace(type=dialect.grammar),
        }
        template = _template()
        # Jinja does not export the names that begin with an underscore, but the context has them.
        context = template.new_context(words)
        "".join(template.root_render_func(context))
        vars(self._macros).update({name: partial(_returned, macro) for name, macro in context.vars.items()})

    def _describe(self, name: object) -> Mapping[str, Any]:
        engine, dialect = self._engine, self._engine.dialect
        table = engine.resolve(TableName.parse(str(name).strip()))
        if (schema := engine.describe(table)) is None:
            raise NoHistoryError(f"There is no table {table} yet.")
        summary = summary_of(engine, table)
        settings = summary.settings if summary.kind == HISTORY else {}
        columns = [
            {
                "name": column.name,
                "sql": dialect.quote(column.name),
                "type": dialect.type_name(column.type),
                "is_instant": column.type.kind is Kind.TIMESTAMPTZ,
            }
            for column in schema
        ]
        zone = settings.get("timezone", "UTC") if settings else None
        facts = {"columns": columns, "spec": settings.get("spec", {}), "timezone": zone}
        return {"name": str(table), "sql": dialect.table(table), **facts}

    def _subquery(self, query: str) -> str:
        return self._engine.dialect.say("relation", query, f"dayfold_read_{crc32(query.encode())}")


def arguments_of(name: str, given: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call by their names. Wrong ones are refused, and that needs no database."""
    from jinja2 import nodes

    [macro] = (it for it in _tree().find_all(nodes.Macro) if it.name == name)
    defaults = [Parameter.empty] * (len(macro.args) - len(macro.defaults)) + [None] * len(macro.defaults)
    pairs = zip(macro.args, defaults, strict=True)
    signature = Signature([Parameter(it.name, Parameter.POSITIONAL_OR_KEYWORD, default=value) for it, value in pairs])
    try:
        return signature.bind(*given, **named).arguments
    except TypeError as error:
        raise UsageError(f"dayfold.{name}({', '.join(signature.parameters)}): {error}.") from None


def summary_of(engine: Engine, table: TableName) -> Summary:
    return recorded(engine, table, lambda ledger, node: ledger.summaries([node])[node]) or Summary()


@cache
def _jinja() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(undefined=jinja2.StrictUndefined, extensions=["jinja2.ext.do"])


@cache
def _tree() -> "jinja2.nodes.Template":
    return _jinja().parse("".join((_FOLDER / name).read_text(encoding="utf-8") for name in _SHARED_FILES))


@cache
def _template() -> "jinja2.Template":
    return _jinja().from_string(_tree())


def _return(value: object) -> NoReturn:
    raise _Return(value)


def _returned(macro: Callable[..., str], /, *given: Any, **named: Any) -> Any:
    try:
        return macro(*given, **named)
    except _Return as signal:
        return signal.args[0]


def _refuse(why: str) -> NoReturn:
    raise UsageError(why)
