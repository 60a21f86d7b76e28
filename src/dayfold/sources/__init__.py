"""Dated sources: anything that can list its dumps, describe them and read chosen ones."""

from dayfold.sources.base import CHUNK, Batch, ColumnMapping, DatedSource, Dump, Part, ReadOptions
from dayfold.sources.open import SourceSpec, open_source

__all__ = ["CHUNK", "Batch", "ColumnMapping", "DatedSource", "Dump", "Part", "ReadOptions", "SourceSpec", "open_source"]
