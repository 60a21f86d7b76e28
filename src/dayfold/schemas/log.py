"""The drift log: two tables that all nodes share, and the update that goes with a node's commit.

Each node's rows in those tables follow from its ledger record.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import astuple, dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING

from dayfold.engines import Access, Engine, Publication, ReplaceRows
from dayfold.engines.base import OWN_SCHEMA, Row
from dayfold.ledger import INTERNAL, Change, Entry, Ledger, LogUpdate, Record, Status
from dayfold.model.days import Span, utc_now
from dayfold.model.errors import BusyError
from dayfold.model.names import TableName
from dayfold.model.types import BOOLEAN, DATE, INTEGER, TEXT, TIMESTAMP, Column, Schema, Type
from dayfold.schemas.changes import ChangeType, DriftError, OnDrift, SchemaChange, unseen
from dayfold.schemas.compare import Period, Timeline
from dayfold.schemas.renames import Sampler, renames_at, sample_values
from dayfold.sources import DatedSource, Dump, ReadOptions
from dayfold.sources.partitions import Partitions
from dayfold.sql import Sql, Value, internal, sql, values

if TYPE_CHECKING:
    import pyarrow as pa

Cells = tuple[Value, ...]

_MOST_LITERAL_ROWS = 500
_WAITS = 30  # for the log, whose holder may be committing a large table together with its changes


def _columns(**types: Type) -> Schema:
    return tuple(Column(name, type_) for name, type_ in types.items())


# The first column of each is unique.
CHANGES = _columns(
    log_id=INTEGER,
    day=DATE,
    change_type=TEXT,
    table_name=TEXT,
    column_name=TEXT,
    old_type=TEXT,
    new_type=TEXT,
    old_nullable=BOOLEAN,
    new_nullable=BOOLEAN,
    breaking=BOOLEAN,
    renamed_from=TEXT,
    dump_at=TIMESTAMP,
    logged_at=TIMESTAMP,
    node=TEXT,
)
HISTORY = _columns(
    row_id=TEXT,
    table_name=TEXT,
    column_name=TEXT,
    data_type=TEXT,
    exact_type=TEXT,
    is_nullable=BOOLEAN,
    valid_from=TIMESTAMP,
    valid_to=TIMESTAMP,
    node=TEXT,
)


@dataclass(frozen=True)
class LoggedChange:
    change: SchemaChange
    log_id: int | None = None  # None in a dry run
    logged_at: datetime | None = None

    def cells(self, node: str) -> Cells:
        day, change_type, *facts = astuple(self.change)
        return (self.log_id, day.date(), change_type.value, *facts, day, self.logged_at, node)


def as_arrow(changes: Sequence[Cells]) -> "pa.Table":
    import pyarrow as pa

    types = {INTEGER: pa.int64(), DATE: pa.date32(), TIMESTAMP: pa.timestamp("us"), BOOLEAN: pa.bool_()}
    schema = pa.schema([(column.name, types.get(column.type, pa.string())) for column in CHANGES])
    return pa.table([[row[index] for row in changes] for index in range(len(CHANGES))], schema=schema)


def _history_cells(node: str, period: Period) -> Cells:
    field = period.field
    types = (field.type_name, field.exact_type_name, field.nullable)
    facts = (period.table_name, period.column_name, *types, period.valid_from, period.valid_to, node)
    return (hashlib.sha256(repr((field.path, facts)).encode()).hexdigest()[:32], *facts)


class LogTable:
    def __init__(self, engine: Engine, name: str, columns: Schema) -> None:
        self._engine, self._columns = engine, columns
        self.name = engine.resolve(TableName(name, OWN_SCHEMA))
        self._is_there = False

    @property
    def exists(self) -> bool:
        self._is_there = self._is_there or self._engine.describe(self.name) is not None
        return self._is_there

    def create(self) -> None:
        if not self.exists:
            self._engine.create(self.name, self._engine.dialect.stored(self._columns))

    def rows_of(self, nodes: Sequence[str], columns: int | None = None) -> list[Row]:
        wanted = [internal(column.name) for column in self._columns[:columns]]
        query = sql("select :wanted from :table where node in (:nodes)", wanted=wanted, table=self.name, nodes=nodes)
        return self._engine.fetch(query) if nodes and self.exists else []

    def change(self, added: Sequence[Cells], removed: Sequence[Value]) -> None:
        """Add and remove rows in one step. Rows that are only added conflict with no other writer's."""
        engine, key = self._engine, self._columns[:1]
        if removed:
            among = engine.scratch(
                self._query(key, [*((id_,) for id_ in removed), *(row[:1] for row in added)]),
                "replaced_ids",
                "List the rows of the drift log to replace.",
            )
            stored = engine.dialect.stored(self._columns)
            rows = self._query(self._columns, added)
            engine.publish(Publication(self.name, stored, rows, ReplaceRows(stored[0].name, among)))
        elif added:
            engine.append(self.name, self._columns, added)

    def _query(self, columns: Schema, rows: Sequence[Cells]) -> Sql:
        engine = self._engine
        literals: Sql | TableName = values(columns, rows or [[None] * len(columns)])
        if isinstance(literals, Sql) and len(rows) > _MOST_LITERAL_ROWS:
            literals = engine.upload(
                engine.local.scratch(literals, "log_rows", "Hold the new rows of the drift log."), columns
            )
        return sql("select * from :literals as r where :any", literals=literals, any=bool(rows))


@dataclass(frozen=True)
class _LogDiff:
    """The rows to add for one node, and the ids of those to remove."""

    node: str
    new_periods: Sequence[Cells]
    old_periods: Sequence[Value]
    new_changes: Sequence[SchemaChange]
    old_changes: Sequence[Value]

    @property
    def is_empty(self) -> bool:
        return not (self.new_periods or self.old_periods or self.new_changes or self.old_changes)


class SchemaTables:
    def __init__(self, engine: Engine) -> None:
        self._ledger = Ledger(engine)
        self.changes = LogTable(engine, "schema_changes", CHANGES)
        self.history = LogTable(engine, "schema_history", HISTORY)

    def log_of(self, node: str) -> list[LoggedChange]:
        return self.logs_of([node])[node]

    def logs_of(self, nodes: Sequence[str]) -> dict[str, list[LoggedChange]]:
        logs: dict[str, list[LoggedChange]] = {node: [] for node in nodes}
        for log_id, _, change_type, *facts, dump_at, logged_at, node in sorted(self.changes.rows_of(nodes)):
            logs[node].append(LoggedChange(SchemaChange(dump_at, ChangeType(change_type), *facts), log_id, logged_at))
        return logs

    @contextmanager
    def writing(self, diff: _LogDiff) -> Iterator[Callable[[], None]]:
        """Give the function that writes the difference. A writer that only adds periods needs no lock."""
        needs_lock = diff.old_periods or diff.new_changes or diff.old_changes or not self.history.exists
        with self._locked() if needs_lock else nullcontext() as counter:
            yield partial(self._write, diff, counter)

    @contextmanager
    def _locked(self) -> Iterator[Record]:
        """Be the only one to create the tables, number changes or remove rows. The record holds the last `log_id`."""
        node = str(self.changes.name).lower()
        with ExitStack() as held:
            record = None
            for _ in range(_WAITS):
                with suppress(BusyError):
                    record = held.enter_context(self._ledger.writing(node))
                    break
            record = record or held.enter_context(self._ledger.writing(node))
            self._ledger.prepare()
            self.changes.create()
            self.history.create()
            yield record

    def _write(self, diff: _LogDiff, counter: Record | None) -> None:
        rows, now = [], utc_now()
        if counter and diff.new_changes:
            # The new ids are above all that were ever given, even to rows that have since moved or gone.
            last = counter.settings.get("last_log_id", 0)
            self._ledger.commit(counter, Change(INTERNAL, {"last_log_id": last + len(diff.new_changes)}))
            rows = [
                LoggedChange(change, n, now).cells(diff.node) for n, change in enumerate(diff.new_changes, last + 1)
            ]
        self.history.change(diff.new_periods, diff.old_periods)
        self.changes.change(rows, diff.old_changes)


@dataclass(frozen=True)
class DriftWatch:
    """How one node's source is watched for changes of its schema."""

    table: str | None  # as the log names it; None where each top-level column stands for a table
    reading: ReadOptions
    sampler: Sampler
    on_drift: OnDrift = OnDrift.LOG
    accept: Sequence[Span] = ()
    has_one_schema: bool = False  # as a table with a day column, whose old days show today's columns

    @classmethod
    def over(
        cls, engine: Engine, table: str | None, source: DatedSource, dumps: Sequence[Dump], reading: ReadOptions
    ) -> "DriftWatch":
        """This one only logs changes, until `with_policy` gives it a policy."""
        sampler = partial(sample_values, engine, source, dumps, reading)
        return cls(table, reading, sampler, has_one_schema=isinstance(source, Partitions))

    def with_policy(self, on_drift: OnDrift, accept: Sequence[Span]) -> "DriftWatch":
        return replace(self, on_drift=on_drift, accept=accept)

    def review(self, engine: Engine, record: Record, entries: Sequence[Entry]) -> "DriftReview":
        """Compare the node's dumps as they will stand with these entries. Raises DriftError where the policy says."""
        review = DriftReview(self, engine, record, self.timeline(record.with_entries(entries)))
        if self.on_drift is not OnDrift.LOG and any(entry.status is Status.DONE for entry in entries):
            new = unseen(review.timeline.changes, (change.key for change in self.timeline(record).changes))
            if stops := [c for c in new if self.on_drift.stops_at(c) and not any(c.day in s for s in self.accept)]:
                days = {stop.day for stop in stops}
                changes = review.with_renames([change for change in new if change.day in days])
                renamed = review.renamed(changes, to_latest=not record.standing)
                raise DriftError(self.table or record.node, changes, renamed, "Nothing was written.")
        return review

    def timeline(self, record: Record) -> Timeline:
        by_id: dict[int, Schema] = {}
        alike: dict[Schema, Schema] = {}
        entries = _newest_when_read(record) if self.has_one_schema else record.standing.values()
        described = {entry.day: entry for entry in entries if entry.columns or self.table is None}
        for schema in (entry.columns for entry in described.values()):
            if id(schema) not in by_id:
                if (renamed := alike.get(schema)) is None:
                    renamed = alike[schema] = schema if self.table is None else self.reading.applied(schema)
                by_id[id(schema)] = renamed
        timeline = Timeline.of(self.table, {day: by_id[id(entry.columns)] for day, entry in described.items()})
        for day, entry in record.standing.items():
            for column in entry.detail.get("emptied", ()):
                types = ("filled", "all NULL", True, True)
                timeline.changes.append(SchemaChange(day, ChangeType.MODIFIED, self.table or "", column, *types, True))
        timeline.changes.sort(key=lambda change: change.day)
        return timeline


@dataclass(frozen=True)
class DriftReview:
    """The changes that a node will have after a commit, beside those that its log has now."""

    watch: DriftWatch
    engine: Engine
    record: Record
    timeline: Timeline

    @property
    def changes(self) -> list[SchemaChange]:
        return self.timeline.changes

    def with_renames(self, changes: Sequence[SchemaChange]) -> list[SchemaChange]:
        """Mark the changes that look like renames. This may read some columns of the dumps before and after them."""
        days, found = {change.day for change in changes}, {}
        for transition in self.timeline.transitions:
            if transition.days[1] in days:
                found.update(renames_at(transition, self.watch.sampler))
        return [replace(change, renamed_from=found.get(change)) for change in changes]

    def renamed(self, changes: Sequence[SchemaChange], *, to_latest: bool) -> dict[str, str]:
        """The `rename` option that would make each renamed column one, under its latest name or its earliest."""
        columns = {c.column_name for each in self.timeline.transitions for k, c in each.added.items() if len(k) == 1}
        pairs = [(c.renamed_from, c.column_name or "") for c in changes if c.renamed_from and c.column_name in columns]
        final: dict[str, str] = {}
        for old, new in pairs if to_latest else [(new, old) for old, new in reversed(pairs)]:
            final = {name: new if target == old else target for name, target in final.items()} | {old: new}
        return {old: new for old, new in final.items() if old != new}

    def log_update(self, *, recheck: bool = False) -> LogUpdate:
        """What `Ledger.commit` writes to the log along with the data. `recheck` restores rows that were deleted."""
        digest = _digest(self.changes, [_history_cells("", period)[0] for period in self.timeline.periods])
        logged = LogUpdate.digest_in(self.record)
        if not recheck and digest == (_digest([], []) if logged == "" else logged):
            return LogUpdate(digest)
        if self.engine.session.access is not Access.DRY_RUN and self._diff.is_empty:
            return LogUpdate(digest)
        return LogUpdate(digest, lambda: self.tables.writing(self._diff))

    @cached_property
    def tables(self) -> SchemaTables:
        return SchemaTables(self.engine)

    @cached_property
    def logged(self) -> list[LoggedChange]:
        """The node's rows in the change log before this run."""
        return self.tables.log_of(self.record.node)

    @cached_property
    def unlogged(self) -> list[SchemaChange]:
        known = {replace(row.change, renamed_from=None) for row in self.logged}
        return self.with_renames([change for change in dict.fromkeys(self.changes) if change not in known])

    @cached_property
    def log_after(self) -> list[LoggedChange]:
        """The node's rows in the change log after this run. The new ones have no id yet."""
        changes = set(self.changes)
        kept = [row for row in self.logged if replace(row.change, renamed_from=None) in changes]
        return [*kept, *map(LoggedChange, self.unlogged)]

    @cached_property
    def _diff(self) -> _LogDiff:
        """Only the node's one writer touches its rows, so they can be read before the tables are locked."""
        node, changes = self.record.node, set(self.changes)
        periods = {row[0]: row for row in (_history_cells(node, period) for period in self.timeline.periods)}
        stored = {row_id for (row_id,) in self.tables.history.rows_of([node], columns=1)}
        logged = self.logged if self.record.kind or stored else []
        return _LogDiff(
            node,
            [row for row_id, row in periods.items() if row_id not in stored],
            sorted(stored - periods.keys(), key=str),
            self.unlogged if changes else [],
            [row.log_id for row in logged if replace(row.change, renamed_from=None) not in changes],
        )


def _newest_when_read(record: Record) -> list[Entry]:
    entries: list[Entry] = []
    for entry in record.entries:
        if entry.status is Status.DONE and (not entries or entry.day > entries[-1].day):
            entries.append(entry)
    return entries


def _digest(changes: Sequence[SchemaChange], periods: Sequence[object]) -> str:
    return hashlib.sha256(repr((changes, periods)).encode()).hexdigest()[:32]
