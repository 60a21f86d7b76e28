"""The record of work, kept in the user's database: per node and day, what was read, what came of it, and why."""

from dayfold.ledger.record import INTERNAL, Entry, Record, Status
from dayfold.ledger.store import Change, Ledger
from dayfold.ledger.summary import Summary

__all__ = ["INTERNAL", "Change", "Entry", "Ledger", "Record", "Status", "Summary"]
