"""Taking a wrong dump out of a history again."""

from dayfold.engines import Engine
from dayfold.history.handover import surveyed
from dayfold.history.intake import Intake
from dayfold.history.outcome import Outcome
from dayfold.history.results import FoldResult
from dayfold.history.seam import Stage
from dayfold.history.settle import Settlement
from dayfold.history.source import source_of
from dayfold.history.table import History
from dayfold.ledger import Entry, Ledger, Status
from dayfold.model.days import Span, label
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName


def retract(engine: Engine, table: TableName, day: Span) -> FoldResult:
    ledger = Ledger(engine)
    with ledger.writing(ledger.node_of(table)) as record:
        history = History.open(engine, table, record)
        spec, survey = history.layout.spec, surveyed(engine, history, is_strict=True)
        seam = survey.seam(spec) if survey else None
        if seam and seam.stage is Stage.ADOPTING:
            raise DayfoldError(f"{history.table} was made anew by dbt, and holds no dump. Nothing was written.")
        retracted = [e for e in record.latest.values() if e.day in day and e.status in (Status.DONE, Status.HELD)]
        if not retracted:
            raise DayfoldError(f"{history.table} holds no dump of {label(day.first)}. Nothing was written.")

        source = source_of(engine, history.source, spec)
        dumps = source.dumps()
        removed = [entry.day for entry in retracted if entry.day in record.standing]
        intake = Intake(engine, source, spec, history.table.name)
        folded = seam.folded(engine, history.layout) if seam else history.table
        rewrite = Settlement(intake, folded, history.layout, record.standing, lambda: dumps, removed).rewrite()

        def withdrawn(entry: Entry) -> Entry:
            """The digest keeps the dump out when it is merely touched or copied."""
            same = [dump for dump in dumps if (dump.moment, dump.fingerprint) == (entry.day, entry.fingerprint)]
            detail = {"digest": source.digest(same[0])} if same else {}
            return Entry(entry.day, Status.RETRACTED, entry.fingerprint, detail=detail)

        entries = [withdrawn(entry) for entry in retracted]
        outcome = Outcome(history.source, dumps, intake, rewrite, bool(removed), bool(removed), entries, seam=seam)
        return outcome.commit(engine, ledger, record)
