"""The one reading of a series: what its first files settled, which its later files must agree with.

It is a mapping of plain values, which a node stores and hands back as `SourceSpec.settled`:

    records     the name of the JSON list
    sheet       the name of the sheet
    header      the names in the header
    marks       for each separator, the decimal marks that files have shown
    orders      the orders of day and month that files have shown
    numbers     for each column, the mark with which `1.234` and `1,234` were read, and the option that held then
    dates       for each column and order, digests of some values such as `03/04/2024` that were read in that order
"""

from collections.abc import Mapping
from typing import Any

_OF_FILES = ("records", "sheet", "header")
ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def with_first(settled: Mapping[str, Any], found: Mapping[str, Any]) -> dict[str, Any]:
    """What one file shows counts only where nothing is settled yet."""
    return {**found, **settled}


def disagrees(settled: Mapping[str, Any], found: Mapping[str, Any]) -> bool:
    """Whether a file was opened otherwise than its series. A header may gain and lose names."""

    def differs(fact: str) -> bool:
        return not set(found[fact]) & set(settled[fact]) if fact == "header" else bool(found[fact] != settled[fact])

    return any(differs(fact) for fact in _OF_FILES if fact in found and fact in settled)


def in_words(settled: Mapping[str, Any]) -> list[str]:
    """For a summary.

    >>> in_words({"records": "active", "marks": {";": [","]}, "orders": ["dmy"]})
    ['the JSON list active', 'decimal comma', 'dates with the day first']
    """
    marks = {mark for shown in settled.get("marks", {}).values() for mark in shown}
    marks |= {mark for column in settled.get("numbers", {}).values() for mark, _ in column.values()}
    orders = {*settled.get("orders", ()), *(order for column in settled.get("dates", {}).values() for order in column)}
    return [
        *([f"the JSON list {settled['records']}"] if "records" in settled else []),
        *([f"the sheet {settled['sheet']}"] if "sheet" in settled else []),
        *(f"decimal {'point' if mark == '.' else 'comma'}" for mark in sorted(marks)),
        *(f"dates with the {ORDER_WORDS[order]}" for order in sorted(orders)),
    ]
