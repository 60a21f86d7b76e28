"""The two tables that people query. All nodes share them, and each node's rows follow from its ledger record."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from dayfold.engines import Engine, Publication, ReplaceRows
from dayfold.engines.base import OWN_SCHEMA, Row
from dayfold.ledger import INTERNAL, Change, Ledger, Record
from dayfold.model.errors import BusyError
from dayfold.model.names import TableName
from dayfold.model.types import BOOLEAN, DATE, INTEGER, TEXT, TIMESTAMP, Column, Schema, Type
from dayfold.schemas.changes import ChangeType, SchemaChange
from dayfold.schemas.compare import Period
from dayfold.sql import Sql, internal, sql, values
from dayfold.sql.build import Value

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
class Logged:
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


def history_cells(node: str, period: Period) -> Cells:
    field = period.field
    types = (field.type_name, field.exact_type_name, field.nullable)
    facts = (period.table_name, period.column_name, *types, period.valid_from, period.valid_to, node)
    return (hashlib.sha256(repr((field.path, facts)).encode()).hexdigest()[:32], *facts)


class SharedTable:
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
        """In one step. Rows that are only added conflict with no other writer's."""
        engine, key = self._engine, self._columns[:1]
        if removed:
            among = engine.scratch(self._query(key, [*((id_,) for id_ in removed), *(row[:1] for row in added)]))
            stored = engine.dialect.stored(self._columns)
            rows = self._query(self._columns, added)
            engine.publish(Publication(self.name, stored, rows, ReplaceRows(stored[0].name, among)))
        elif added:
            engine.append(self.name, self._columns, added)

    def _query(self, columns: Schema, rows: Sequence[Cells]) -> Sql:
        engine = self._engine
        literals: Sql | TableName = values(columns, rows or [[None] * len(columns)])
        if isinstance(literals, Sql) and len(rows) > _MOST_LITERAL_ROWS:
            literals = engine.upload(engine.local.scratch(literals), columns)
        return sql("select * from :literals as r where :any", literals=literals, any=bool(rows))


class SchemaTables:
    def __init__(self, engine: Engine) -> None:
        self._ledger = Ledger(engine)
        self.changes = SharedTable(engine, "schema_changes", CHANGES)
        self.history = SharedTable(engine, "schema_history", HISTORY)

    def log_of(self, node: str) -> list[Logged]:
        return self.logs_of([node])[node]

    def logs_of(self, nodes: Sequence[str]) -> dict[str, list[Logged]]:
        logs: dict[str, list[Logged]] = {node: [] for node in nodes}
        for log_id, _, change_type, *facts, dump_at, logged_at, node in sorted(self.changes.rows_of(nodes)):
            logs[node].append(Logged(SchemaChange(dump_at, ChangeType(change_type), *facts), log_id, logged_at))
        return logs

    @contextmanager
    def locked(self) -> Iterator[Record]:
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

    def reserve(self, counter: Record, count: int) -> range:
        """Ids above all that were ever given, even to rows that have since moved or gone."""
        last = counter.settings.get("last_log_id", 0)
        self._ledger.commit(counter, Change(INTERNAL, {"last_log_id": last + count}))
        return range(last + 1, last + count + 1)
