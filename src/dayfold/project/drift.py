"""The files in drift/, and the nodes that a schema change reaches."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

from dayfold.model.errors import UsageError
from dayfold.model.names import TableName
from dayfold.model.nodes import Node
from dayfold.project.formats import Format, NamedOrInline
from dayfold.project.kind import Context, Kind
from dayfold.project.options import NodeOptions, Word
from dayfold.schemas import OnDrift, SchemaChange, drift
from dayfold.steps.spec import StepSpec


class DriftOptions(NodeOptions):
    """A log of the changes in a source's schema."""

    source: Word
    """Dated files, table:SCHEMA.PREFIX_* for shards, table:SCHEMA.NAME, table:SCHEMA.* or another node."""
    on_drift: OnDrift = OnDrift.LOG
    """What a change does: it is logged, or also fails this node until its day is accepted."""
    rename: dict[str, Word] = {}
    """Other names for the source's columns, as old: new."""
    format: NamedOrInline = Format()
    """For files: the name of a format in dayfold.yml, or a format's options."""


def _convert(node: Node, options: DriftOptions, context: Context) -> Node:
    source, upstream = context.source(options.source, options.format, None)
    job = drift.DriftJob(source, node.table, options.rename, options.on_drift)
    return replace(node, spec=job, depends_on=(*node.depends_on, upstream.name) if upstream else node.depends_on)


KIND = Kind(drift.KIND, "drift", DriftOptions, _convert, table_suffix="_drift")


def reach(nodes: Iterable[Node], address: str) -> Callable[[SchemaChange], list[str]]:
    """For a source's changes: the nodes that read the changed table, and all that follow them. `nodes` are in order."""

    @cache
    def downstream(place: str) -> list[str]:
        reached: dict[str, Node] = {}
        for node in (node for node in nodes if node.kind != drift.KIND):
            if any(name in reached for name in node.depends_on) or any(_is_same(place, read) for read in _reads(node)):
                reached[node.name] = node
        return list(reached)

    is_table = address.lower().startswith("table:")
    return lambda change: downstream(change.table_name if is_table else address) if change.breaking else []


def _reads(node: Node) -> Iterator[str]:
    if isinstance(node.spec, StepSpec):
        yield from (str(read.table) for read in node.spec.reads_on())
    else:
        yield node.spec.source.address.removeprefix("table:")


def _is_same(first: str, second: str) -> bool:
    """A step names shards without their star, and any table may be named without its schema."""
    if "/" in first + second:
        return first.rstrip("/") == second.rstrip("/")
    with suppress(UsageError):
        one, other = (TableName.parse(text.lower()) for text in (first, second))
        in_one_schema = not one.schema or not other.schema or one.schema == other.schema
        return in_one_schema and one.name.rstrip("_*") == other.name.rstrip("_*")
    return False
