"""Deleting a feed's old days from its table. They stay done in the ledger, so nothing is loaded or built again."""

from collections.abc import Container, Mapping
from datetime import datetime

from dayfold.engines import Engine
from dayfold.feeds.deliveries import stored_digest
from dayfold.feeds.spec import FeedSpec
from dayfold.feeds.table import KIND, RawTable, dates
from dayfold.ledger import Change, Ledger
from dayfold.stored_days import check_stored_days, expired


def purge(
    engine: Engine, spec: FeedSpec, versions: Mapping[datetime, str], taken: Container[datetime]
) -> dict[datetime, str]:
    """Delete the days that still have these versions, and return the others, each with the reason why it stays.

    A day that no node has `taken` in goes only while its files are there, since they are then its only other copy.
    """
    ledger, name = Ledger(engine), engine.resolve(spec.table)
    with ledger.writing(ledger.node_of(name)) as record:
        table = RawTable.open(engine, name, record)
        marks, kept, going = check_stored_days(engine, record, name, table.stored), {}, []
        known = record.with_entries(marks)
        for day, version in versions.items():
            if known.days.versions.get(day) != version:
                kept[day] = "it was written again during this run"
            elif (digest := stored_digest(engine, known, known.standing[day])) or day in taken:
                going.append(day)
                marks += expired(known, day, digest)
            else:
                kept[day] = "no history or daily step has taken it in, and its files are gone"
        if going:
            request = table.request(spec, table, replaced=going, added=[], action="purge")
            ledger.commit(record, Change(KIND, record.settings, marks, [table.emptying(dates(going))], write=request))
    return kept
