"""A node that does nothing but log a source's drift."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from dayfold.engines import Access, Engine
from dayfold.ledger import Change, Ledger, Record, Status
from dayfold.ledger.rows import to_json
from dayfold.model.days import Span
from dayfold.model.errors import DayfoldError, UsageError, some_of
from dayfold.model.names import TableName, did_you_mean, name_key
from dayfold.schemas.changes import SchemaChange, Sighting, unseen
from dayfold.schemas.observe import Observation, observe
from dayfold.schemas.policy import DriftError, OnDrift
from dayfold.schemas.tables import Logged, SchemaTables, as_arrow
from dayfold.schemas.watch import Review, Watch
from dayfold.sources import Reading, SourceSpec, open_source

if TYPE_CHECKING:
    import pyarrow as pa

KIND = "drift"


@dataclass(frozen=True)
class DriftJob:
    source: SourceSpec
    node: TableName | None = None  # of a project, whose options are whole; otherwise they amend the remembered ones
    rename: Mapping[str, str] = field(default_factory=dict)
    on_drift: OnDrift = OnDrift.LOG
    accept: Sequence[Span] = ()
    span: Span = field(default_factory=Span)  # of the changes that are reported; all are logged


@dataclass(frozen=True)
class UnreadDump:
    day: datetime
    reason: str


@dataclass(frozen=True)
class DriftResult:
    node: str
    source: str  # as the log names it
    address: str
    rows: Sequence[Logged]  # within the days asked for, in the order of the days
    new: Sequence[SchemaChange]  # those of them that this run logged
    unaccepted: Sequence[SchemaChange]  # those of them that the policy stops at
    renames: Sequence[str]  # the options that would join the columns that look renamed
    dumps: Sequence[datetime]
    held: Sequence[UnreadDump]
    downstream: Sequence[str] = ()  # the project's nodes that a breaking change reaches

    @property
    def changes(self) -> list[SchemaChange]:
        return [row.change for row in self.rows]

    @property
    def log(self) -> "pa.Table":
        """With the columns of dayfold_meta.schema_changes."""
        return as_arrow([row.cells(self.node) for row in self.rows])

    def checked(self) -> "DriftResult":
        if self.unaccepted:
            raise LoggedDriftError(self)
        return self


class LoggedDriftError(DriftError):
    """The log is written, and has changes that the policy stops at."""

    def __init__(self, result: DriftResult) -> None:
        self.result = result
        reached = f" Downstream: {some_of(result.downstream, 20)}." if result.downstream else ""
        super().__init__(result.source, result.unaccepted, result.renames, f"The log is written.{reached}")


def drift(engine: Engine, job: DriftJob) -> DriftResult:
    address = open_source(_undated(job.source), engine).address
    ledger = Ledger(engine)
    with ledger.writing(ledger.node_of(job.node) if job.node else f"{KIND}:{address}") as record:
        if record.kind not in ("", KIND):
            raise DayfoldError(f"{job.node} is a {record.kind} already. Nothing was written. Rename this node.")
        spec, rename = _options(replace(job, source=replace(job.source, address=address)), record)
        source = open_source(spec, engine)
        seen = observe(engine, source, record, afresh=to_json(asdict(spec)) != to_json(record.settings.get("source")))
        _check(address, seen, record, rename)
        reading = Reading({name_key(old): new for old, new in rename.items()})
        review = Watch.over(engine, seen.table, source, seen.dumps, reading).review(engine, record, seen.entries)
        accepted = _accepted(review.changes, record, job.accept)
        settings = {"source": asdict(spec), "rename": rename, "accepted": accepted}
        record = review.commit(ledger, Change(KIND, settings, seen.entries), recheck=True)
        log = _within(job.span, _log(review))
    changes, there = [row.change for row in log], {dump.moment for dump in seen.dumps}
    return DriftResult(
        node=record.node,
        source=seen.table or address.removeprefix("table:"),
        address=address,
        rows=log,
        new=[change for change in review.unlogged if change.day in job.span],
        unaccepted=[c for c in changes if job.on_drift.stops_at(c) and c.sighting not in accepted],
        renames=review.rename_options(changes, to_latest=True),
        dumps=list(record.standing),
        held=[
            UnreadDump(day, e.reason) for day, e in record.latest.items() if e.status is Status.HELD and day in there
        ],
    )


def log_of(engine: Engine, job: DriftJob) -> DriftResult:
    """What a feed or history has logged of its own source."""
    assert job.node
    ledger = Ledger(engine)
    record = ledger.record(ledger.node_of(job.node))
    if job.accept or not any(entry.columns for entry in record.standing.values()):
        why = "accept its changes with dayfold run --accept" if job.accept else "it has taken in no dump"
        raise DayfoldError(f"{job.node}: {why}. To watch its table, give {job.source.address}.")
    log = _within(job.span, SchemaTables(engine).log_of(record.node))
    stops = [row.change for row in log if job.on_drift.stops_at(row.change)]
    return DriftResult(record.node, str(job.node), job.source.address, log, (), stops, (), list(record.standing), ())


def _within(span: Span, log: Sequence[Logged]) -> list[Logged]:
    return sorted((row for row in log if row.change.day in span), key=lambda row: row.change.day)


def _undated(source: SourceSpec) -> SourceSpec:
    """A table with a day column has one schema for all its days, so it is watched as a plain table."""
    return replace(source, day_column=None)


def _options(job: DriftJob, record: Record) -> tuple[SourceSpec, dict[str, str]]:
    remembered: Mapping[str, Any] = {} if job.node else record.settings
    given = {option: value for option, value in asdict(_undated(job.source)).items() if value is not None}
    pairs = {name_key(old): (old, new) for old, new in (*remembered.get("rename", {}).items(), *job.rename.items())}
    source = replace(job.source, **{"day_column": None, **remembered.get("source", {}), **given})
    return source, {old: new.strip() for old, new in pairs.values() if old != new}


def _check(address: str, seen: Observation, record: Record, rename: Mapping[str, str]) -> None:
    """An empty log would look like a steady schema."""
    standing = replace(record, entries=(*record.entries, *seen.entries)).standing
    if not standing:
        reasons = "".join(f"\n  {entry.reason}" for entry in seen.entries[:5])
        problem = "no dump can be read" if reasons else "no table or dated dump is there"
        raise DayfoldError(f"{address}: {problem}.{reasons}\nNothing was written. Check SOURCE and --db.")
    schemas = {id(entry.columns): entry.columns for entry in standing.values()}.values()
    names = {column.name for schema in schemas for column in schema}
    if rename and not seen.table:
        raise UsageError("--rename is for dated files and shards. For a plain table, accept the change with --accept.")
    for old in rename:
        if name_key(old) not in map(name_key, names):
            hint = did_you_mean(old, names)
            raise DayfoldError(f"--rename: no dump of {address} has a column {old}. Nothing was written.{hint}")


def _accepted(changes: Sequence[SchemaChange], record: Record, accept: Sequence[Span]) -> list[Sighting]:
    """An accepted change stays so when a late dump moves it."""
    pending = set(unseen(changes, map(tuple, record.settings.get("accepted", ()))))
    return [c.sighting for c in changes if c not in pending or any(c.day in span for span in accept)]


def _log(review: Review) -> list[Logged]:
    if review.engine.session.access is not Access.DRY_RUN and review.unlogged:
        return review.tables.log_of(review.record.node)
    changes = set(review.changes)
    kept = [row for row in review.logged if replace(row.change, renamed_from=None) in changes]
    return [*kept, *map(Logged, review.unlogged)]
