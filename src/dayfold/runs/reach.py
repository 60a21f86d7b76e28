"""The nodes that a change of schema reaches."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache

from dayfold.model.errors import UsageError
from dayfold.model.names import TableName
from dayfold.model.nodes import Node
from dayfold.schemas import SchemaChange, drift
from dayfold.steps.spec import StepSpec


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
