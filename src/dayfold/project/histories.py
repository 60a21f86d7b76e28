"""The files in histories/. Options that dbt's snapshots have too bear dbt's names."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from dayfold.history.job import FoldJob
from dayfold.history.spec import HistorySpec
from dayfold.model.nodes import Node
from dayfold.project.formats import Format, NamedOrInline
from dayfold.project.kind import Context, Kind
from dayfold.project.options import Names, NodeOptions, TypeName, Word
from dayfold.schemas import OnDrift

_MetaColumn = Literal["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted"]
_IN_SPEC = {
    "unique_key": "key",
    "dbt_valid_to_current": "valid_to_current",
    "snapshot_meta_column_names": "meta_names",
    **{name: name for name in ("strategy", "check_cols", "ignore_cols", "updated_at", "hard_deletes")},
    **{name: name for name in ("keep_latest_by", "rename", "types", "on_drift")},
}


class HistoryOptions(NodeOptions):
    """A type-2 history of a source's dumps."""

    source: Word
    """A feed such as raw.members, dated files (from the project's folder, or from {files}/), or table:SCHEMA.NAME."""
    unique_key: Annotated[Names, Field(min_length=1)]
    """The columns that identify a row."""
    strategy: Literal["check", "timestamp"] | None = None
    """What starts a version: changed values, or a later updated_at."""
    check_cols: Names = ()
    """Only a change in these columns starts a version. By default, all."""
    ignore_cols: Names = ()
    """A change in these columns starts no version."""
    updated_at: Word | None = None
    """The column that dates versions, in place of the dumps."""
    hard_deletes: Literal["invalidate", "ignore", "new_record"] | None = None
    """What a key's absence does. By default it ends the version."""
    invalidate_hard_deletes: bool | None = None
    """dbt's older spelling of hard_deletes."""
    dbt_valid_to_current: Word | None = None
    """SQL for what dbt_valid_to holds in open versions, in place of NULL."""
    snapshot_meta_column_names: dict[_MetaColumn, Word] = {}
    keep_latest_by: Word | None = None
    """Of several rows for a key in a dump, keep the one with the greatest value in this column."""
    rename: dict[str, Word] = {}
    """Other names for the source's columns, as old: new."""
    types: dict[str, TypeName] = {}
    on_drift: OnDrift = OnDrift.LOG
    """What a schema change does: it is logged, or stops the fold until its day is accepted."""
    skip_bad: bool = False
    """Fold the good dumps and hold the bad ones as gaps."""
    day_column: Word | None = None
    """The column that says which dump a table's row belongs to."""
    format: NamedOrInline = Format()
    """For files: the name of a format in dayfold.yml, or a format's options."""


def _convert(node: Node, options: HistoryOptions, context: Context) -> Node:
    source, upstream = context.source(options.source, options.format, options.day_column)
    given = {ours: value for theirs, ours in _IN_SPEC.items() if (value := getattr(options, theirs))}
    if options.invalidate_hard_deletes is not None:
        if options.hard_deletes:
            raise context.document.error(("invalidate_hard_deletes",), "give hard_deletes alone.")
        given["hard_deletes"] = "invalidate" if options.invalidate_hard_deletes else "ignore"
    job = FoldJob(source, HistorySpec.from_json(given), node.table, skip_bad=options.skip_bad)
    return replace(node, spec=job, depends_on=(*node.depends_on, upstream.name) if upstream else node.depends_on)


KIND = Kind("history", "histories", HistoryOptions, _convert, table_suffix="_history")
