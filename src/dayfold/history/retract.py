"""Taking a wrong dump out of a history again. This is a fold in which a day leaves and none arrives."""

from dayfold.engines import Engine
from dayfold.history.checks import check
from dayfold.history.chunks import reduce
from dayfold.history.commit import commit
from dayfold.history.dbt.detect import detect_dbt_writes
from dayfold.history.dbt.shared_table import SharedTable
from dayfold.history.merge import merge
from dayfold.history.read import DumpReader, read, source_of
from dayfold.history.results import FoldResult
from dayfold.history.schema import Baseline
from dayfold.history.spec import FoldJob
from dayfold.history.table import History
from dayfold.history.target import FoldContext, OwnTable, TargetTable
from dayfold.ledger import Entry, Ledger, Status
from dayfold.model.days import Span, label
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName


def retract(engine: Engine, table: TableName, day: Span) -> FoldResult:
    ledger = Ledger(engine)
    with ledger.writing(ledger.node_of(table)) as record:
        context = _context(engine, ledger, history := History.open(engine, table, record))
        retracted = [entry for moment, entry in sorted((record.standing | record.held).items()) if moment in day]
        if not retracted:
            raise DayfoldError(f"{history.table} holds no dump of {label(day.first)}. Nothing was written.")
        removed = [entry.day for entry in retracted if entry.day in record.standing]
        folded = context.target.folded_table(engine, history.layout, True)
        baseline = Baseline(folded, history.layout, record.standing, lambda: context.dumps, removed=removed)
        checked = check(reduce(read(context.reader, []), baseline), baseline)
        return commit(context, checked, merge(checked, baseline), [_retraction(context, entry) for entry in retracted])


def _context(engine: Engine, ledger: Ledger, history: History) -> FoldContext:
    spec, writes = history.layout.spec, detect_dbt_writes(engine, history, is_strict=True)
    if writes and not writes.history:
        raise DayfoldError(f"{history.table} was made anew by dbt, and holds no dump. Nothing was written.")
    target: TargetTable = SharedTable.of(writes, spec) if writes else OwnTable(history.table)
    reader = DumpReader(engine, source_of(engine, history.source, spec), spec, history.table.name)
    job = FoldJob(history.source, spec)
    return FoldContext(job, ledger, history.record, target, history, history.source, reader, reader.source.dumps())


def _retraction(context: FoldContext, entry: Entry) -> Entry:
    """The digest keeps the dump out when it is merely touched or copied."""
    same = [dump for dump in context.dumps if (dump.moment, dump.fingerprint) == (entry.day, entry.fingerprint)]
    detail = {"digest": context.reader.source.digest(same[0])} if same else {}
    return Entry(entry.day, Status.RETRACTED, entry.fingerprint, detail=detail)
