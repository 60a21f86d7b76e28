"""The record of work, kept in the user's database: per node and day, what was read, what came of it, and why."""

from dayfold.ledger.record import INTERNAL, Entry, Record, RecordedDays, Status
from dayfold.ledger.store import Change, Ledger, LogUpdate
from dayfold.ledger.summary import Summary
from dayfold.ledger.writes import NewDays, NewIds, NewVersions, TableChange, WriteRequest

__all__ = [
    "INTERNAL",
    "Change",
    "Entry",
    "Ledger",
    "LogUpdate",
    "NewDays",
    "NewIds",
    "NewVersions",
    "Record",
    "RecordedDays",
    "Status",
    "Summary",
    "TableChange",
    "WriteRequest",
]
