"""Settling what a run will write: which dumps are good, which columns they make, and what must be reread.

These depend on each other. A bad dump must not shape the columns, and a wider column can call for more reading.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from dayfold.history import widths
from dayfold.history.chunk import Chunk
from dayfold.history.intake import Intake
from dayfold.history.plan import is_append, needed_for_repair, unchanged_among
from dayfold.history.rewrite import Rewrite
from dayfold.history.table import Layout
from dayfold.ledger import Entry
from dayfold.model.days import label
from dayfold.model.errors import DayfoldError, some_of
from dayfold.model.names import TableName, name_key
from dayfold.model.types import INSTANTS, NULL, TEXT, Kind, Schema, Type
from dayfold.sources import Dump
from dayfold.sql import Sql, sql


@dataclass
class Settlement:
    intake: Intake  # has read the arrivals, and nothing else
    table: TableName
    old: Layout | None  # None where nothing stored is built on
    folded: Mapping[datetime, Entry]
    listed: Callable[[], Sequence[Dump]]  # all that the source has
    removed: Collection[datetime] = ()
    any_size: Collection[datetime] = ()
    _too_long: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._arrivals = set(self.intake.dumps)

    @cached_property
    def unchanged(self) -> dict[datetime, Dump]:
        return unchanged_among(self.listed(), self.folded)

    @property
    def touched(self) -> set[datetime]:
        """The moments at which the history's content changes."""
        return (self._arrivals - self.intake.bad.keys()) | set(self.removed)

    def rewrite(self) -> Rewrite:
        intake = self.intake
        while True:
            layout, narrowed = self._layout()
            chunks = intake.chunks(layout)
            sizes = {moment: entry.rows for moment, entry in self.folded.items() if moment not in self.removed}
            rereads = intake.dumps.keys() - self._arrivals
            if intake.judge(sizes, {*self.any_size, *rereads}) or self._finds_too_long(layout, chunks):
                continue
            if not (more := self._rereads(layout, narrowed) - intake.dumps.keys()):
                break
            intake.read([self.unchanged[moment] for moment in more])
        # No stored value of a narrowed column is used, and some would not convert.
        old = self.old and self.old.retyped(dict.fromkeys(narrowed, NULL))
        return Rewrite(self.table, layout, chunks, sorted(self._schemas()), old, list(self.folded))

    def _schemas(self) -> dict[datetime, Schema]:
        kept = {moment: entry.columns for moment, entry in self.folded.items() if moment not in self.removed}
        return kept | self.intake.good

    def _kept(self) -> list[datetime]:
        touched = self.touched
        return [moment for moment in self.folded if moment not in touched]

    def _gone(self, moments: Collection[datetime]) -> list[datetime]:
        return sorted(moment for moment in moments if moment not in self.unchanged or moment in self.intake.bad)

    def _kept_with_values(self, columns: Collection[str]) -> set[datetime]:
        return widths.having_values(self.intake.spec, {m: self.folded[m].columns for m in self._kept()}, columns)

    def _layout(self) -> tuple[Layout, list[str]]:
        """Text goes back to a narrower type only when what widened it has left and the other dumps can be reread."""
        spec, schemas = self.intake.spec, self._schemas()
        if self.old and not schemas:
            return self.old, []
        layout = Layout(spec, widths.columns_for(spec, schemas), self.intake.engine.dialect)
        layout = layout.retyped({name_key(c.name): layout.dialect.groupable(c.type) for c in layout.schema})
        pinned: dict[str, Type] = dict.fromkeys(self._too_long, TEXT)
        narrowed = []
        for key, type_ in widths.leaving_text(self.old, layout).items() if self.old else ():
            if key in pinned or not self.touched & self.folded.keys() or self._gone(self._kept_with_values([key])):
                pinned[key] = type_
            else:
                narrowed.append(key)
        return layout.retyped(pinned), narrowed

    def _finds_too_long(self, layout: Layout, chunks: list[Chunk]) -> bool:
        engine = self.intake.engine
        relations: list[Sql | TableName] = [chunk.table for chunk in chunks if engine.fills_scratch]
        if self.old and widths.changed_to(self.old, layout, [Kind.FLOAT]):
            kept = self.old.retyped(dict.fromkeys(widths.leaving_text(self.old, layout), NULL))
            stored = kept.stored_rows(self.table)
            relations.append(sql("select :cells from :rows as s", cells=layout.cells_from(kept), rows=stored))
        found = widths.too_long_for_floats(engine, layout, self._schemas().values(), relations)
        self._too_long.update(found)
        return bool(found)

    def _rereads(self, layout: Layout, narrowed: list[str]) -> set[datetime]:
        kept = self._kept()
        if not self.old:
            return self._required(kept, "A rebuild")
        needed = self._kept_with_values(narrowed)
        if not is_append(self.touched, self.folded):
            needed |= self._required(needed_for_repair(self.old, self.touched, kept), "This repair")
        respelled = self._kept_with_values(widths.changed_to(self.old, layout, [Kind.TEXT]))
        if layout.spec.updated_at:
            # Such a history can only be added to, or made anew from all its dumps.
            redated = self.old.time_type.kind is not layout.time_type.kind and layout.time_type.kind in INSTANTS
            return set(kept) if needed or ((respelled or redated) and not self._gone(kept)) else set()
        return needed | (respelled - set(self._gone(respelled)))

    def _required(self, moments: Collection[datetime], work: str) -> set[datetime]:
        if gone := self._gone(moments):
            reasons = "".join(f"\n  {label(m)}: {self.intake.bad[m].reason}" for m in gone if m in self.intake.bad)
            raise DayfoldError(
                f"{self.intake.node}: {work} needs dumps that are gone, changed or no longer readable: "
                f"{some_of(map(label, gone), most=20)}.{reasons}\n"
                "Nothing was written. Put them back, or fold what there is into another table with --into."
            )
        return set(moments)
