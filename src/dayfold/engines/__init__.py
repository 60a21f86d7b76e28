"""The databases that dayfold works in. An engine knows tables, and nothing of what they are for."""

from dayfold.engines.base import Access, Engine, Session, Transactional
from dayfold.engines.catalog import Content, TableInfo
from dayfold.engines.connect import DEFAULT_DB, connect
from dayfold.engines.publication import Publication, ReplacePartitions, ReplaceRows, ReplaceTable

__all__ = [
    "DEFAULT_DB",
    "Access",
    "Content",
    "Engine",
    "Publication",
    "ReplacePartitions",
    "ReplaceRows",
    "ReplaceTable",
    "Session",
    "TableInfo",
    "Transactional",
    "connect",
]
