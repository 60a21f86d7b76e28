"""Comparing the schemas of a series of dumps."""

from dayfold.schemas.compare import ChangeType, SchemaChange, changes_over

__all__ = ["ChangeType", "SchemaChange", "changes_over"]
