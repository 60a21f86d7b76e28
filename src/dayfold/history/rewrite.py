"""The change that new dumps make to a stored history. Backfill, daily run and repair all take this path."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import pairwise

from dayfold.engines import Engine, Publication, ReplaceRows, ReplaceTable
from dayfold.history.chunk import Chunk
from dayfold.history.pieces import changed_since, clipped, disagreements, kept_segments, runs, touching
from dayfold.history.table import Layout
from dayfold.history.timed import timed_versions
from dayfold.history.versions import identified, joined, with_deletion_rows
from dayfold.model.names import TableName
from dayfold.sql import Sql, as_, internal, name, sql, union_all


@dataclass(frozen=True)
class Rewrite:
    table: TableName
    layout: Layout
    chunks: Sequence[Chunk]
    timeline: Sequence[datetime]  # every dump that the history is to hold
    old: Layout | None = None  # how the table lies now, if it is there
    before: Sequence[datetime] = ()  # the dumps that it holds now

    @cached_property
    def read(self) -> list[datetime]:
        return sorted(moment for chunk in self.chunks for moment in chunk.flags)

    @cached_property
    def following(self) -> Mapping[datetime, datetime]:
        return dict(pairwise(self.timeline))

    def publication(self, engine: Engine) -> Publication:
        layout = self.layout
        cluster_by = layout.cluster_by
        if not self._is_local():
            rows = layout.published(self.rows(engine))
            content = engine.scratch(rows) if self.old else rows
            return Publication(self.table, layout.stored_schema, content, ReplaceTable(), cluster_by=cluster_by)
        changed = engine.scratch(self._changed_keys())
        replaced = engine.scratch(self._of_keys(self._within_reach(layout.stored_rows(self.table)), changed))
        content = engine.scratch(layout.published(self.rows(engine, (changed, replaced))))
        id_name = layout.meta_name("dbt_scd_id")
        ids = [
            sql("select :id from :rows", id=name(id_name), rows=content),
            sql("select :id from :rows", id=as_(internal("scd_id"), name(id_name)), rows=replaced),
        ]
        among = engine.scratch(sql("select distinct * from :ids as i", ids=union_all(ids)))
        return Publication(
            self.table, layout.stored_schema, content, ReplaceRows(id_name, among), cluster_by=cluster_by
        )

    def rows(self, engine: Engine, only: tuple[TableName, TableName] | None = None) -> Sql:
        """The history as it is to be; or `only` the part for some keys, given their stored rows."""
        layout = self.layout
        pieces = [
            runs(layout, chunk, self._of_keys(chunk.table, only[0]) if only else chunk.table, self.following)
            for chunk in self.chunks
        ]
        stored = None
        if self.old:
            stored = sql(
                "select * from :rows as s where not is_deleted",
                rows=only[1] if only else self.old.stored_rows(self.table),
            )
        versions = identified(layout, self._versions(engine, pieces, stored))
        return with_deletion_rows(layout, engine.scratch(versions)) if layout.has_deletion_rows else versions

    def _versions(self, engine: Engine, pieces: list[Sql], stored: Sql | None) -> Sql:
        layout, segments = self.layout, kept_segments(self.before, self.timeline, set(self.read))
        if self.old and stored and not (pieces or segments):
            return sql("select * from :stored as s where 1 = 0", stored=self._relaid(self.old, stored))
        if layout.spec.updated_at:
            so_far = (self._relaid(self.old, stored), self.read[0]) if self.old and stored and segments else None
            return timed_versions(layout, union_all(pieces), so_far)
        if self.old and stored and segments:
            pieces.append(clipped(layout, self.old, stored, segments))
        elif len(pieces) == 1 and self._runs_are_versions(engine, self.chunks[0]):
            return pieces[0]
        return joined(layout, union_all(pieces))

    def _relaid(self, old: Layout, stored: Sql) -> Sql:
        return sql(
            "select :cells, valid_from, valid_to from :rows as s", cells=self.layout.cells_from(old), rows=stored
        )

    def _runs_are_versions(self, engine: Engine, chunk: Chunk) -> bool:
        """If so, nothing need be sorted."""
        layout = self.layout
        if not layout.records_deletes or chunk.links(self.following).bit_count() < len(chunk.flags) - 1:
            return False
        return layout.is_lossless or (chunk.is_thinned and not engine.fetch(touching(layout, chunk)))

    def _is_local(self) -> bool:
        """Whether only the keys on which the dumps disagree with the table can change."""
        if not (self.old and self.before and self.read and self.old.is_stored_like(self.layout)):
            return False
        none_leaves = set(self.before) <= set(self.timeline)
        return none_leaves and (self.layout.is_lossless or self.read[0] > self.before[-1])

    def _changed_keys(self) -> Sql:
        layout = self.layout
        stored = layout.live_rows(self.table)
        if len(self.read) == 1 and self.read[0] > self.before[-1]:
            return changed_since(layout, self.chunks[0], stored)
        if layout.spec.updated_at:
            # Its times say nothing of dumps, but what is open stood in the last one.
            stored = sql(
                "select :cells, :last as valid_from, valid_to from :stored as s where valid_to is null",
                cells=layout.cells(),
                last=self.before[-1],
                stored=stored,
            )
        keys = union_all(disagreements(layout, chunk, stored) for chunk in self.chunks)
        return sql("select distinct :key from :keys as k", key=layout.key_cells(), keys=keys)

    def _within_reach(self, stored: Sql) -> Sql:
        """Versions that ended before the first dump read stand, unless later rows are derived from them."""
        if self.layout.spec.updated_at or self.layout.has_deletion_rows:
            return stored
        return sql(
            "select * from :stored as s where valid_to is null or valid_to >= :first", stored=stored, first=self.read[0]
        )

    def _of_keys(self, rows: Sql | TableName, keys: TableName) -> Sql:
        same = self.layout.same_key("r", "k")
        return sql("select r.* from :rows as r join :keys as k on :same", rows=rows, keys=keys, same=same)
