"""The databases that dayfold works in. An engine knows tables, and nothing of what they are for."""

from dayfold.engines.base import Access, Engine, Session, Transactional
from dayfold.engines.catalog import Content, Entry
from dayfold.engines.connect import DEFAULT_DB, connect
from dayfold.engines.publication import Listed, Matching, Publication, Whole

__all__ = [
    "DEFAULT_DB",
    "Access",
    "Content",
    "Engine",
    "Entry",
    "Listed",
    "Matching",
    "Publication",
    "Session",
    "Transactional",
    "Whole",
    "connect",
]
