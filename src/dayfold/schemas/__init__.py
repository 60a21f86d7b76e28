"""Comparing the schemas of a series of dumps, and logging how they change."""

from dayfold.schemas.changes import ChangeType, DriftError, OnDrift, SchemaChange
from dayfold.schemas.log import DriftWatch

__all__ = ["ChangeType", "DriftError", "DriftWatch", "OnDrift", "SchemaChange"]
