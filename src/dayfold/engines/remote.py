"""Files in an object store that an engine may be able to read by itself."""

from dataclasses import dataclass

from dayfold.model.types import Schema


@dataclass(frozen=True)
class CsvLayout:
    """UTF-8 text with doubled quotes and ISO dates, in which an empty cell, quoted or not, is NULL."""

    delimiter: str = ","
    quote: str = '"'
    header_rows: int = 1
    nulls: tuple[str, ...] = ()  # further spellings of NULL


@dataclass(frozen=True)
class RemoteFiles:
    urls: tuple[str, ...]
    schema: Schema  # every file has just these columns: by name in Parquet, by position in CSV
    csv: CsvLayout | None = None  # None for Parquet
