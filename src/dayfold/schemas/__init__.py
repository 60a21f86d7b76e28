"""Comparing the schemas of a series of dumps, and logging how they change."""

from dayfold.schemas.changes import ChangeType, DriftError, OnDrift, SchemaChange
from dayfold.schemas.log import Watch

__all__ = ["ChangeType", "DriftError", "OnDrift", "SchemaChange", "Watch"]
