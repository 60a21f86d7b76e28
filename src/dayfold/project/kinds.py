"""The kinds of node: the options in each one's files, and their conversion to the feature's own spec."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dayfold.feeds.spec import FeedSpec
from dayfold.history.spec import FoldJob, HistorySpec
from dayfold.model.addresses import has_scheme
from dayfold.model.names import LOAD_COLUMNS, did_you_mean, name_key
from dayfold.model.nodes import Node
from dayfold.model.options import HISTORY, OPTIONS
from dayfold.model.types import INSTANTS, parse_type
from dayfold.project.document import Document, Key, Location, SpecError, read_document, text_of
from dayfold.project.nodes import Context, NodeKind, Nodes
from dayfold.project.options import (
    DateFormat,
    Day,
    Format,
    NamedOrInline,
    NodeOptions,
    Options,
    TypeName,
    Word,
    taking,
)
from dayfold.project.settings import Settings
from dayfold.schemas import OnDrift, drift
from dayfold.sources import ColumnMapping
from dayfold.sources.dates import Pattern
from dayfold.sources.listing import settled
from dayfold.steps import spec
from dayfold.steps.spec import DbtCall, Materialized, StepSpec
from dayfold.steps.template import Library, TemplateError, configured, whole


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


@taking(OPTIONS["rename"], OPTIONS["types"], OPTIONS["on_drift"])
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
    wait_for: Word | None = None
    """A marker file, such as _SUCCESS, without which a day's folder is not loaded."""


def _feed(node: Node, options: FeedOptions, context: Context) -> Node:
    _check_columns(options, context.document)
    path = context.document.expanded(options.path, "path").replace("{name}", node.short_name)
    address = path if has_scheme(path) or path.startswith(("/", "~")) else f"{context.settings.files}/{path}"
    with context.document.blaming("path"):
        if "{date" in address:
            Pattern.parse(address[address.rfind("/", 0, address.index("{date")) + 1 :])
        settled(address)
    given = options.given()
    rename, on_drift = given.get("rename", {}), OnDrift(given.get("on_drift", OnDrift.LOG))
    types = {**given.get("types", {}), **{column.name: column.type for column in options.columns if column.type}}
    source = context.files(address, options.format)
    columns = tuple(
        ColumnMapping(
            c.name.strip(), c.from_ or (f"${place}" if source.header is False else c.name), c.date_format, c.optional
        )
        for place, c in enumerate(options.columns, 1)
    )
    spec = FeedSpec(node.short_name, node.table, source, columns, rename, types, options.wait_for, on_drift)
    return replace(node, spec=spec)


def _check_columns(options: FeedOptions, document: Document) -> None:
    names: set[str] = set()
    given = options.given()
    for index, column in enumerate(options.columns):
        if (key := name_key(column.name)) in LOAD_COLUMNS:
            raise document.error(("columns", index), f"{column.name} is added to every row. Choose another name.")
        if key in names:
            raise document.error(("columns", index), f"two columns are named {column.name}.")
        if key in map(name_key, given.get("rename", ())):
            raise document.error(("columns", index), f"`rename` gives {column.name} another name. Write that one.")
        if column.date_format and column.type and parse_type(column.type).kind not in INSTANTS:
            raise document.error(("columns", index, "date_format"), "date_format is for a date or a timestamp.")
        names.add(key)
    for name in given.get("types", ()) if names else ():
        if name_key(name) not in names:
            raise document.error(("types", name), f"{name} is none of `columns`.{did_you_mean(name, names)}")


@taking(*HISTORY, OPTIONS["skip_bad"], OPTIONS["day_column"], required="key")
class HistoryOptions(NodeOptions):
    """A type-2 history of a source's dumps."""

    source: Word
    """A feed such as raw.members, dated files (from the project's folder, or from {files}/), or table:SCHEMA.NAME."""
    invalidate_hard_deletes: bool | None = None
    """dbt's older spelling of hard_deletes."""
    format: NamedOrInline = Format()
    """For files: the name of a format in dayfold.yml, or a format's options."""


def _history(node: Node, options: HistoryOptions, context: Context) -> Node:
    given = options.given()
    source, upstream = context.source(options.source, options.format, given.pop("day_column", None))
    skip_bad = given.pop("skip_bad", False)
    if options.invalidate_hard_deletes is not None:
        if "hard_deletes" in given:
            raise context.document.error(("invalidate_hard_deletes",), "give hard_deletes alone.")
        given["hard_deletes"] = "invalidate" if options.invalidate_hard_deletes else "ignore"
    job = FoldJob(source, HistorySpec.from_json(given), node.table, skip_bad=skip_bad)
    return replace(node, spec=job, depends_on=(*node.depends_on, *upstream))


@taking(OPTIONS["rename"], OPTIONS["on_drift"])
class DriftOptions(NodeOptions):
    """A log of the changes in a source's schema."""

    source: Word
    """Dated files, table:SCHEMA.PREFIX_* for shards, table:SCHEMA.NAME, table:SCHEMA.* or another node."""
    format: NamedOrInline = Format()
    """For files: the name of a format in dayfold.yml, or a format's options."""


def _drift(node: Node, options: DriftOptions, context: Context) -> Node:
    source, upstream = context.source(options.source, options.format, None)
    given = options.given()
    job = drift.DriftJob(source, node.table, given.get("rename", {}), OnDrift(given.get("on_drift", OnDrift.LOG)))
    return replace(node, spec=job, depends_on=(*node.depends_on, *upstream))


class StepOptions(NodeOptions):
    """A query or script to run for each day, or a selection of a dbt project."""

    materialized: Literal["view", "table", "daily", "script", "dbt"] = "table"
    start: Day | None = None
    """The first day to build. By default the project's, or else the first that its inputs allow."""
    transaction: bool = True
    """Whether a script's statements commit together, where the engine can do that."""
    project: Word | None = None
    """The folder of a dbt step's project, from this project's."""
    select: Word | None = None
    """What dbt selects. By default, everything."""
    exclude: Word | None = None
    """What dbt excludes."""
    command: Literal["build", "run", "test", "snapshot", "seed"] = "build"
    """The dbt command."""
    profiles_dir: Word | None = None
    """The folder of dbt's profiles.yml, from this project's folder."""
    target: Word | None = None
    """The target in dbt's profile."""
    vars: dict[str, Any] = {}
    """Variables for dbt, besides partition_run_id."""


def _read_step(path: Path) -> Document:
    if path.suffix.lower() != ".sql":
        return read_document(path).over(Document(path, {"materialized": "dbt"}))
    with _placed():
        options = list(configured(path, text_of(path)))
    places: dict[Key, Location] = {(name,): Location(path, line) for name, _, line in options}
    return Document(path, {name: value for name, value, _ in options}, places)


def _step(node: Node, options: StepOptions, context: Context) -> Node:
    materialized, is_sql = Materialized(options.materialized), node.path.suffix.lower() == ".sql"
    if not is_sql and materialized is not Materialized.DBT:
        raise context.document.error(("materialized",), f"a {materialized} step is a .sql file.")
    text = text_of(node.path) if is_sql else ""
    after = tuple(whole(context.nodes.named(name), "depends_on") for name in node.depends_on)
    dbt = _dbt_call(options, context) if materialized is Materialized.DBT else None
    with _placed():
        if not (library := context.shared.get(spec.KIND)):
            library = context.shared[spec.KIND] = _library(context.settings, context.nodes)
        template = library.compiled(node.path, text)
        start = options.start or context.settings.options.start
        step = StepSpec(materialized, text, template, library, after, start, options.transaction, dbt)
        upstream = [read.node for read in step.reads_on() if read.node]
    if not (dbt or step.trace.text):
        raise SpecError(node.path, None, "it has no SQL.")
    return replace(node, spec=step, depends_on=tuple(upstream))


def _dbt_call(options: StepOptions, context: Context) -> DbtCall:
    def given(option: str) -> str | None:
        text = getattr(options, option)
        return context.document.expanded(text, option) if text else None

    if not (project := given("project")):
        raise context.document.error(("project",), "a dbt step needs `project`, the folder of a dbt project.")
    chosen = [f"--{option}={value}" for option in ("select", "exclude") if (value := given(option))]
    profiles, located = given("profiles_dir"), context.settings.located
    profiles_dir = Path(located(profiles)) if profiles else None
    return DbtCall(Path(located(project)), (options.command, *chosen), profiles_dir, given("target"), options.vars)


def _library(settings: Settings, nodes: Nodes) -> Library:
    paths = (path for path in sorted((settings.root / "macros").rglob("*")) if not path.name.startswith("."))
    macros = {path: text_of(path) for path in paths if path.suffix.lower() in (".sql", ".jinja")}
    return Library(macros, settings.variable, lambda name, must: nodes.named(name) if must else nodes.exactly(name))


@contextmanager
def _placed() -> Iterator[None]:
    try:
        yield
    except TemplateError as error:
        raise SpecError(error.path, error.line, error.why) from None


FEEDS = NodeKind("feed", "feeds", FeedOptions, _feed, is_raw=True)
KINDS = (
    FEEDS,
    NodeKind("history", "histories", HistoryOptions, _history, table_suffix="_history"),
    NodeKind(drift.KIND, "drift", DriftOptions, _drift, table_suffix="_drift"),
    NodeKind(spec.KIND, "steps", StepOptions, _step, (".sql", ".yml", ".yaml"), _read_step),
)
