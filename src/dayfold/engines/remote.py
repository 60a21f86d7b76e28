"""Files in an object store that an engine may be able to read by itself."""

from dataclasses import dataclass

from dayfold.model.types import Kind, Schema, Type

_DATE = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
_TIME = "[0-9][0-9]:[0-9][0-9]:[0-9][0-9]([.][0-9]{1,6})?"
_PLAIN_SPELLINGS = {
    Kind.BOOLEAN: "true|false|TRUE|FALSE|True|False",
    Kind.INTEGER: "-?[0-9]{1,18}",
    # At most 15 digits, which a float gives back.
    Kind.FLOAT: "-?([0-9]{1,15}|[0-9][.][0-9]{1,14}|[0-9]{1,8}[.][0-9]{1,7})([eE][-+]?[0-9]{1,2})?",
    Kind.DATE: _DATE,
    Kind.TIME: _TIME,
    Kind.TIMESTAMP: f"{_DATE}[ T]{_TIME}",
    Kind.TIMESTAMPTZ: f"{_DATE}[ T]{_TIME}(Z|[-+][0-9][0-9]:[0-9][0-9])",
}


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


def plain_spelling(type_: Type) -> str:
    """A pattern for the cells that every engine casts alike. Each also takes, and rounds or cuts, much else."""
    if type_.kind is Kind.DECIMAL:
        return f"-?0*[0-9]{{0,{type_.digits}}}([.][0-9]{{0,{type_.scale}}}0*)?"
    return _PLAIN_SPELLINGS[type_.kind]
