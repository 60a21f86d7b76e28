"""The files in feeds/."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dayfold.feeds.spec import FeedColumn, FeedSpec
from dayfold.model.names import LOAD_COLUMNS, did_you_mean, name_key
from dayfold.model.nodes import Node
from dayfold.project.document import Document
from dayfold.project.formats import Format, NamedOrInline
from dayfold.project.kind import Context, Kind
from dayfold.project.options import NodeOptions, Options, TypeName, Word


class ColumnOptions(Options):
    name: Word
    from_: Word | None = Field(None, alias="from")
    """Its name in the files, its position ($1) or a nested path (customer.tags[0]). By default, its name."""
    type: TypeName | None = None
    """Such as integer, decimal(10,2), date or text. By default it is found from the values."""
    date_format: Word | None = None
    """A strptime layout, such as %d.%m.%Y, for a date or timestamp."""
    description: str | None = None


def _by_name(given: Any) -> Any:
    return {"name": given} if isinstance(given, str | int) else given


class FeedOptions(NodeOptions):
    """Dated files to load into a raw table."""

    path: Word = "{name}/{date}/"
    """Where the files are, from the target's `files`. {name} is the feed's, and {date} or {date:%Y-%m-%d} the day."""
    format: NamedOrInline = Format()
    """The name of a format in dayfold.yml, or a format's options."""
    columns: tuple[
        Annotated[ColumnOptions, BeforeValidator(_by_name, json_schema_input_type=str | ColumnOptions)], ...
    ] = ()
    """The columns to load, in order. By default, all that the files have."""
    rename: dict[str, Word] = {}
    """Other names for the files' columns, as old: new."""
    types: dict[str, TypeName] = {}
    """Types for columns, by their names after renaming."""
    wait_for: Word | None = None
    """A marker file, such as _SUCCESS, without which a day's folder is not loaded."""


def _convert(node: Node, options: FeedOptions, context: Context) -> Node:
    _check_columns(options, context.document)
    path = context.document.expanded(options.path, "path").replace("{name}", node.short_name)
    address = path if "://" in path or path.startswith(("/", "~")) else f"{context.settings.files}/{path}"
    columns = tuple(FeedColumn(c.name.strip(), c.from_ or c.name, c.type, c.date_format) for c in options.columns)
    source = context.files(address, options.format)
    spec = FeedSpec(node.short_name, node.table, source, columns, options.rename, options.types, options.wait_for)
    return replace(node, spec=spec)


def _check_columns(options: FeedOptions, document: Document) -> None:
    names: set[str] = set()
    for index, column in enumerate(options.columns):
        if (key := name_key(column.name)) in LOAD_COLUMNS:
            raise document.error(("columns", index), f"{column.name} is added to every row. Choose another name.")
        if key in names:
            raise document.error(("columns", index), f"two columns are named {column.name}.")
        names.add(key)
    for name in options.types if names and "types" in document.data else ():
        if name_key(name) not in names:
            raise document.error(("types", name), f"{name} is none of `columns`.{did_you_mean(name, names)}")


KIND = Kind("feed", "feeds", FeedOptions, _convert, is_raw=True)
