"""Comparing the schemas of a series of dumps, and logging how they change."""

from dayfold.schemas.changes import ChangeType, SchemaChange
from dayfold.schemas.policy import DriftError, OnDrift
from dayfold.schemas.watch import Watch

__all__ = ["ChangeType", "DriftError", "OnDrift", "SchemaChange", "Watch"]
