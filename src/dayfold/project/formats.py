"""How a source's files are written."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from dayfold.project.options import Options, Word


def _spellings(given: Any) -> Any:
    return ["null" if word is None else word for word in given] if isinstance(given, list) else [given]


Spellings = Annotated[tuple[str, ...], BeforeValidator(_spellings, json_schema_input_type=str | list[str | None])]


class Format(Options):
    """Whatever is left out is found from the files."""

    use: Word | None = None
    """A format of dayfold.yml to start from."""
    separator: str | None = None
    """One character, or \\t."""
    encoding: str | None = None
    """Such as utf-8, cp932 or cp1252."""
    header: bool = True
    """Whether text files have a row of column names."""
    nulls: Spellings = ()
    """Spellings of NULL, besides an empty cell."""
    date_formats: Spellings = ()
    """strptime layouts, such as %d.%m.%Y, for the columns that are declared date or timestamp."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order in values such as 03/04/2024."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where 1,234 could be either."""
    sheet: str | None = None
    """The sheet of a workbook that has several."""


def _named(given: Any) -> Any:
    return {"use": given} if isinstance(given, str) else given


NamedOrInline = Annotated[Format, BeforeValidator(_named, json_schema_input_type=str | Format)]
