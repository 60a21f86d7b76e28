"""The arguments that several functions share: the database, the source, and the options in the table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from dayfold.engines import DEFAULT_DB, Database
from dayfold.model.addresses import Place, enclosing
from dayfold.model.days import parse_date_format
from dayfold.model.names import split_names
from dayfold.model.options import SOURCE, OptionSpec, ValueKind
from dayfold.sources import SourceSpec

if TYPE_CHECKING:
    from dayfold.project.settings import Settings

D = TypeVar("D", bound=Database)

Columns = str | Sequence[str]  # a list, or text with commas


def settings_for(db: Database | None, project: Place | None, target: str | None) -> "Settings | None":
    """The project's settings, if the function is to work in the database of one of its targets."""
    if db or not (project or target or (not os.environ.get("DAYFOLD_DB") and enclosing())):
        return None
    from dayfold.project.settings import Settings

    return Settings.read(project, target)


def located(db: D | None, project: Place | None, target: str | None, table: str = "") -> tuple[D | Place, str]:
    """The database, and a table's name there: in a target's database, a bare name is in the target's schema."""
    if settings := settings_for(db, project, target):
        return settings.db, table and str(settings.placed(table))
    return db or os.environ.get("DAYFOLD_DB") or DEFAULT_DB, table


def options_given(options: Iterable[OptionSpec], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that have a value among a function's arguments. Lists become tuples."""
    given = {}
    for option in options:
        if (value := arguments.get(option.name)) is None:
            continue
        if option.kind is ValueKind.COLUMNS:
            names = split_names(value) if isinstance(value, str) else list(map(str, value))
            value = tuple(name.strip() for name in names if name.strip())
        elif option.kind is ValueKind.LIST:
            value = (value,) if isinstance(value, str) else tuple(value)
        given[option.name] = tuple(map(parse_date_format, value)) if option.name == "date_formats" else value
    return given


def source_spec(address: Place, options: Mapping[str, Any]) -> SourceSpec:
    return SourceSpec(os.fspath(address), **options_given(SOURCE, options))
