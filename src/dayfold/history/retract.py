"""Taking a wrong dump out of a history again."""

from dayfold.engines import Engine
from dayfold.history.intake import Intake
from dayfold.history.outcome import Outcome
from dayfold.history.plan import Wanted, plan
from dayfold.history.results import FoldResult
from dayfold.history.settle import Settlement
from dayfold.history.stored import History
from dayfold.ledger import Entry, Ledger, Status
from dayfold.model.days import Span, label
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName
from dayfold.sources import open_source


def retract(engine: Engine, table: TableName, day: Span) -> FoldResult:
    ledger = Ledger(engine)
    with ledger.writing(ledger.node_of(table)) as record:
        history = History.open(engine, table, record)
        history.check_columns(engine)
        retracted = [e for e in record.latest.values() if e.day in day and e.status in (Status.DONE, Status.HELD)]
        if not retracted:
            raise DayfoldError(f"{history.table} holds no dump of {label(day.first)}. Nothing was written.")

        source = open_source(history.source, engine, history.layout.spec.reading)
        dumps = source.dumps()
        removed = [entry.day for entry in retracted if entry.day in record.standing]
        intake = Intake(engine, source, history.layout.spec, history.table.name)
        unchanged = plan(dumps, record, Wanted(), source.digest).unchanged
        rewrite = Settlement(intake, history.table, history.layout, record.standing, unchanged, removed).rewrite()

        def withdrawn(entry: Entry) -> Entry:
            """The digest keeps the dump out when it is merely touched or copied."""
            same = [dump for dump in dumps if (dump.moment, dump.fingerprint) == (entry.day, entry.fingerprint)]
            detail = {"digest": source.digest(same[0])} if same else {}
            return Entry(entry.day, Status.RETRACTED, entry.fingerprint, detail=detail)

        entries = [withdrawn(entry) for entry in retracted]
        outcome = Outcome(history.source, dumps, intake, rewrite, bool(removed), bool(removed), entries)
        return outcome.commit(engine, ledger, record)
