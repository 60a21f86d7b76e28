"""Globs, and patterns such as `reports/{date:%m-%d-%Y}.csv` that say where a name holds its date."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from fnmatch import translate

from dayfold.model.errors import UsageError

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_NAME = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
WILD = re.compile(r"[*?\[]|\{date")

_CODES = {"Y": "[0-9]{4}", "y": "[0-9]{2}", "b": MONTH_NAME, "B": MONTH_NAME, **dict.fromkeys("mdHMS", "[0-9]{2}")}
_TOKEN = re.compile(r"\{date(?::([^{}]*))?\}|\*\*/|\*+|\[[^/\]]+\]|.", re.DOTALL)
_MOST_STARS = 8


def moment_of(fields: Mapping[str, str | None]) -> datetime | None:
    """The moment that digits under strftime's letters spell, or None if the calendar has none."""

    def number(code: str, default: int = 0) -> int:
        return int(fields.get(code) or default)

    name = fields.get("b") or fields.get("B")
    try:
        year = number("Y") if fields.get("Y") else number("y") + (2000 if number("y") < 69 else 1900)
        month = MONTHS.index(name[:3].lower()) + 1 if name else number("m", 1)
        return datetime(year, month, number("d", 1), number("H"), number("M"), number("S"))
    except ValueError:
        return None


@dataclass(frozen=True)
class Pattern:
    """What names under a root must look like. A folder that matches brings all that is in it."""

    regex: re.Pattern[str]

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        tokens = list(_TOKEN.finditer(text))
        if sum(token[0][0] == "*" for token in tokens) > _MOST_STARS:
            raise UsageError(f"The pattern {text} has more than {_MOST_STARS} wildcards.")
        codes: set[str] = set()
        regex = "".join(_translated(token, codes) for token in tokens)
        if text.count("{date") != sum(token[0].startswith("{date") for token in tokens):
            raise UsageError(f"In {text}, write the date as {{date:%Y-%m-%d}}, with the letters that your names have.")
        if "{date" in text and not (codes & set("Yy") and ("d" not in codes or codes & set("mbB"))):
            raise UsageError(f"The pattern {text} needs a year (%Y or %y), and with a day a month (%m or %b).")
        return cls(re.compile(regex + r"(?:/|\Z)", re.DOTALL))

    @property
    def has_date(self) -> bool:
        return bool(self.regex.groupindex)


def _translated(token: re.Match[str], codes: set[str]) -> str:
    text = token[0]
    if text.startswith("{date"):
        return _date_regex(token[1] or "%Y%m%d", codes)
    if text == "**/":
        return "(?:[^/]+/)*"
    if text[0] == "*":
        return "[^/]*"
    if text[0] == "[" and len(text) > 1:
        return translate(text)[:-2]
    return "[^/]" if text == "?" else re.escape(text)


def _date_regex(layout: str, codes: set[str]) -> str:
    pieces = re.findall("%-?.|.", layout, re.DOTALL)
    regex = ""
    for index, piece in enumerate(pieces):
        code = piece[-1]
        if piece[0] != "%" or piece == "%%":
            regex += re.escape(code)
        elif code not in _CODES:
            raise UsageError(f"A date pattern cannot hold {piece}. Use {', '.join('%' + known for known in _CODES)}.")
        elif code in codes:
            regex += f"(?P={code})"
        else:
            codes.add(code)
            # A leading zero may be missing only where no other number touches this one.
            alone = sum(near[0] == "%" for near in pieces[max(index - 1, 0) : index + 2]) == 1
            regex += f"(?P<{code}>{'[0-9]{1,2}' if alone and code in 'mdH' else _CODES[code]})"
    return f"(?<![0-9]){regex}(?![0-9])" if layout[0] == layout[-2:][0] == "%" else regex
