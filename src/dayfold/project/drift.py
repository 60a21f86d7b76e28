"""The files in drift/."""

from dataclasses import replace

from dayfold.model.nodes import Node
from dayfold.project.formats import Format, NamedOrInline
from dayfold.project.kind import Context, Kind
from dayfold.project.options import NodeOptions, Word
from dayfold.schemas import OnDrift, drift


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
