"""The files in feeds/."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dayfold.feeds.spec import FeedSpec
from dayfold.model.names import LOAD_COLUMNS, did_you_mean, name_key
from dayfold.model.nodes import Node
from dayfold.model.types import INSTANTS, parse_type
from dayfold.project.document import Document
from dayfold.project.formats import DateFormat, Format, NamedOrInline
from dayfold.project.kind import Context, Kind
from dayfold.project.options import NodeOptions, Options, TypeName, Word
from dayfold.schemas import OnDrift
from dayfold.sources import ColumnMapping
from dayfold.sources.dates import Pattern
from dayfold.sources.store import settled


class ColumnOptions(Options):
    name: Word
    from_: Word | None = Field(None, alias="from")
    """Its name in the files, its position ($1) or a nested path (customer.tags[0]). By default, its name, or in
    files without a header its place in this list."""
    type: TypeName | None = None
    """Such as integer, decimal(10,2), date or text. By default it is found from the values."""
    date_format: DateFormat | None = None
    """A strptime layout, such as %d.%m.%Y, for a date or timestamp."""
    optional: bool = False
    """Whether a file may lack it. Otherwise that fails the day."""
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
    on_drift: OnDrift = OnDrift.LOG
    """Whether a change of the files' columns is only logged, or stops the day until it is accepted."""


def _convert(node: Node, options: FeedOptions, context: Context) -> Node:
    _check_columns(options, context.document)
    path = context.document.expanded(options.path, "path").replace("{name}", node.short_name)
    address = path if "://" in path or path.startswith(("/", "~")) else f"{context.settings.files}/{path}"
    with context.document.blaming("path"):
        if "{date" in address:
            Pattern.parse(address[address.rfind("/", 0, address.index("{date")) + 1 :])
        settled(address)
    types = {**options.types, **{column.name: column.type for column in options.columns if column.type}}
    source = context.files(address, options.format)
    columns = tuple(
        ColumnMapping(
            c.name.strip(), c.from_ or (f"${place}" if source.header is False else c.name), c.date_format, c.optional
        )
        for place, c in enumerate(options.columns, 1)
    )
    spec = FeedSpec(
        node.short_name, node.table, source, columns, options.rename, types, options.wait_for, options.on_drift
    )
    return replace(node, spec=spec)


def _check_columns(options: FeedOptions, document: Document) -> None:
    names: set[str] = set()
    for index, column in enumerate(options.columns):
        if (key := name_key(column.name)) in LOAD_COLUMNS:
            raise document.error(("columns", index), f"{column.name} is added to every row. Choose another name.")
        if key in names:
            raise document.error(("columns", index), f"two columns are named {column.name}.")
        if key in map(name_key, options.rename):
            raise document.error(("columns", index), f"`rename` gives {column.name} another name. Write that one.")
        if column.date_format and column.type and parse_type(column.type).kind not in INSTANTS:
            raise document.error(("columns", index, "date_format"), "date_format is for a date or a timestamp.")
        names.add(key)
    for name in options.types if names else ():
        if name_key(name) not in names:
            raise document.error(("types", name), f"{name} is none of `columns`.{did_you_mean(name, names)}")


KIND = Kind("feed", "feeds", FeedOptions, _convert, is_raw=True)
