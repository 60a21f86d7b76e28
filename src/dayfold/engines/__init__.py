"""The databases that dayfold works in. An engine knows tables, and nothing of what they are for."""

from dayfold.engines.base import (
    Access,
    Content,
    DeclaredLayout,
    Engine,
    LocalEngine,
    Publication,
    ReplacePartitions,
    ReplaceRows,
    ReplaceTable,
    Session,
    TableInfo,
    Transactional,
)
from dayfold.engines.connect import DEFAULT_DB, Database, connect

__all__ = [
    "DEFAULT_DB",
    "Access",
    "Content",
    "Database",
    "DeclaredLayout",
    "Engine",
    "LocalEngine",
    "Publication",
    "ReplacePartitions",
    "ReplaceRows",
    "ReplaceTable",
    "Session",
    "TableInfo",
    "Transactional",
    "connect",
]
