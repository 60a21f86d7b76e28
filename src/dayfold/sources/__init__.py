"""Dated sources: anything that can list its dumps, describe them and read chosen ones."""

from dayfold.readers.base import ColumnMapping, ReadOptions, SourceSpec
from dayfold.sources.base import CHUNK, Batch, DatedSource, Dump, Part
from dayfold.sources.open import open_source

__all__ = ["CHUNK", "Batch", "ColumnMapping", "DatedSource", "Dump", "Part", "ReadOptions", "SourceSpec", "open_source"]
