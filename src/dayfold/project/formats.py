"""How a source's files are written."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from dayfold.project.options import Options, Word

_LETTERS = {"YYYY": "%Y", "YY": "%y", "MON": "%b", "MM": "%m", "DD": "%d", "HH24": "%H", "MI": "%M", "SS": "%S"}


def _spellings(given: Any) -> Any:
    return ["null" if word is None else word for word in given] if isinstance(given, list) else [given]


def _layout(given: str) -> str:
    """Snowflake's and Oracle's YYYY-MM-DD is taken too."""
    if "%" not in given:
        given = re.sub("|".join(_LETTERS), lambda word: _LETTERS[word[0].upper()], given, flags=re.IGNORECASE)
    codes = re.findall("%-?(.?)", given)
    if not set(codes) <= set("YymdbBHIMSfpzaA") or len(set(codes)) < len(codes) or not {"Y", "y"} & set(codes):
        raise ValueError("write a date format with a year, from %Y %y %m %b %B %d %H %I %M %S %f %p %z %a %A.")
    return given


DateFormat = Annotated[str, AfterValidator(_layout)]
_ONE_OR_MORE = BeforeValidator(_spellings, json_schema_input_type=str | list[str | None])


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
    nulls: Annotated[tuple[str, ...], _ONE_OR_MORE] = ()
    """Spellings of NULL, besides an empty cell."""
    date_formats: Annotated[tuple[DateFormat, ...], _ONE_OR_MORE] = ()
    """Layouts of dates and timestamps, such as %d.%m.%Y. ISO 8601 is always read."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order in values such as 03/04/2024."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where 1,234 could be either."""
    sheet: str | None = None
    """The sheet of a workbook that has several."""
    totals: Literal["skip", "keep"] | None = None
    """Whether a last row that looks like totals is left out, or read as data."""


def _named(given: Any) -> Any:
    return {"use": given} if isinstance(given, str) else given


NamedOrInline = Annotated[Format, BeforeValidator(_named, json_schema_input_type=str | Format)]
