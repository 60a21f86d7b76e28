"""A history as the ledger describes it."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from dayfold.engines import Engine, Publication, Whole
from dayfold.history.layout import Layout
from dayfold.history.spec import HistorySpec
from dayfold.ledger import Ledger, Record
from dayfold.model.days import utc_now
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName, did_you_mean, name_key
from dayfold.model.types import schema_from_json, schema_to_json
from dayfold.sources import SourceSpec
from dayfold.sql import sql

KIND = "history"


@dataclass(frozen=True)
class History:
    table: TableName
    source: SourceSpec
    layout: Layout
    record: Record

    @classmethod
    def of(cls, engine: Engine, table: TableName, record: Record) -> "History":
        spec, schema = HistorySpec.from_json(record.settings["spec"]), schema_from_json(record.settings["columns"])
        return cls(table, SourceSpec(**record.settings["source"]), Layout(spec, schema, engine.dialect), record)

    @classmethod
    def open(cls, engine: Engine, table: TableName, record: Record | None = None) -> "History":
        """A history that must be there."""
        ledger, table = Ledger(engine), engine.resolve(table)
        record = record or ledger.record(ledger.node_of(table))
        if record.kind != KIND or engine.describe(table) is None:
            known = [node.partition(".")[2] for node, other in ledger.records().items() if other.kind == KIND]
            others = [name for name in known if name != table.name.lower()]
            hint = did_you_mean(table.name, others) or " Check --db, or fold it first."
            raise DayfoldError(f"{table} is no history that dayfold keeps in this database.{hint}")
        return cls.of(engine, table, record)

    @property
    def dbt_since(self) -> datetime | None:
        """When dbt first wrote to the table, if the two of us are known to share it."""
        since = self.record.settings.get("dbt_since")
        return datetime.fromisoformat(since) if since else None

    def check_columns(self, engine: Engine) -> None:
        """Refuse to write over columns that someone else added or changed."""
        found = {name_key(column.name) for column in engine.describe(self.table) or ()}
        expected = {name_key(column.name) for column in self.layout.stored_schema}
        if found != expected:
            raise DayfoldError(
                f"{self.table}: its columns were changed outside dayfold "
                f"({', '.join(sorted(found ^ expected))}). Nothing was written. "
                "Undo that, or run again with --rebuild, which keeps a backup."
            )


def settings_of(source: SourceSpec, layout: Layout, dbt_since: datetime | None = None) -> dict[str, Any]:
    settings = {"source": asdict(source), "spec": layout.spec.to_json(), "columns": schema_to_json(layout.schema)}
    return {**settings, "dbt_since": dbt_since.isoformat()} if dbt_since else settings


def backup(engine: Engine, table: TableName) -> Publication:
    """A copy of a table beside it, under a name that is free."""
    stamp = f"_backup_{utc_now():%Y%m%d_%H%M%S_%f}"[:-3]
    # PostgreSQL's 63 bytes are the shortest limit on a name.
    stem = table.name.encode()[: 63 - len(stamp)].decode(errors="ignore")
    target = engine.resolve(TableName(stem + stamp, table.schema, table.catalog))
    return Publication(target, engine.describe(table) or (), sql("select * from :table", table=table), Whole())


def count_versions(engine: Engine, layout: Layout, table: TableName) -> tuple[int, int]:
    """All rows, and the open ones that are no deletion."""
    query = sql(
        "select count(*), count(case when valid_to is null and not is_deleted then 1 end) from :rows as s",
        rows=layout.stored_rows(table),
    )
    [(versions, open_)] = engine.fetch(query)
    return versions, open_
