"""Dated sources: anything that can list its dumps, describe them and read chosen ones."""

from dayfold.sources.base import CHUNK, Batch, DatedSource, Dump, Part, Pick, Reading
from dayfold.sources.open import SourceSpec, open_source

__all__ = ["CHUNK", "Batch", "DatedSource", "Dump", "Part", "Pick", "Reading", "SourceSpec", "open_source"]
