"""Typing a large file by its first rows, which more than halves the time of a load.

The one scan that casts the rest of the file proves those types, because each cast fails on a value that is unlike the
first ones. The dump is then read again and typed by all its values.
"""

from dataclasses import dataclass, field, replace

from dayfold.engines import Engine
from dayfold.model.types import INSTANTS, NUMBERS, Kind, Type
from dayfold.readers import casts
from dayfold.readers.base import quoted
from dayfold.readers.casts import DIALECT, pattern_of, tidied
from dayfold.readers.inference import ScannedColumn, TypedColumn
from dayfold.readers.scan import Files, raw_rows
from dayfold.sql import verbatim

FIRST_ROWS = 2_000
SMALL_BYTES = 2**19  # a dump up to this size is quicker to type in full
UNLIKE = "error('a value is unlike those in the first rows')"


def is_large(files: Files) -> bool:
    """Whether files that share a layout are worth typing by their first rows."""
    size = sum(file.path.stat().st_size for file in files)
    return files[0].layout.has_fixed_columns and size > SMALL_BYTES * len({file.dump for file in files})


def every_row(files: Files, *, quick: bool = False) -> str:
    layout, rows = files[0].layout, raw_rows(files, quick=quick)
    changed = [f"{kept} as c{index}" for index in range(layout.width) if (kept := layout.kept(index)) != f"c{index}"]
    return f"select * replace ({', '.join(changed)}) from ({rows})" if changed else rows


def first_rows(files: Files) -> str:
    if not is_large(files):
        return every_row(files)
    largest = {file.dump: file for file in sorted(files, key=lambda file: file.path.stat().st_size)}
    return " union all ".join(f"({every_row([file], quick=True)} limit {FIRST_ROWS})" for file in largest.values())


@dataclass(frozen=True)
class Guess:
    tried: str  # SQL that `value` knows by a name, so that the text is parsed once
    value: str


@dataclass
class Guesser:
    local: Engine
    _all_plain: dict[tuple[ScannedColumn, str], bool] = field(default_factory=dict)

    def guess(self, typed: TypedColumn, origin: ScannedColumn, number: int, wanted: Type, tried: str) -> Guess:
        text, own = origin.cell.value, typed.rule.type
        if origin.cell.type or own.kind is Kind.TEXT:
            return Guess("null", typed.value(origin, wanted))
        branches = [f"when {text} is null then cast(null as {DIALECT.type_name(wanted)})"]
        attempt = f"try_cast({text} as {own if own.kind is Kind.DECIMAL else DIALECT.type_name(own)})"
        patterns = sorted({pattern.name for pattern in origin.patterns_in(number)})
        has_points = typed.rule.mark != "," and (origin.scan.layout.mark == "." or "point" in patterns)
        if plain := _prints_back(text, tried, own, has_points):
            value = text if wanted.kind is Kind.TEXT else casts.converted(tried, own, wanted)
            branches.insert(0, f"when {plain} then {value}")
        if patterns and not (plain and self._is_enough(origin, _prints_back(text, attempt, own, has_points))):
            branches.append(f"when {_is_alike(typed, origin, patterns)} then {typed.value(origin, wanted)}")
        return Guess(attempt if plain else "null", f"case {' '.join(branches)} else {UNLIKE} end")

    def _is_enough(self, origin: ScannedColumn, plain: str | None) -> bool:
        """Whether the first rows need no more than the quick test. The other one is long, even to prepare."""
        if (key := (origin, str(plain))) not in self._all_plain:
            others = f"{origin.cell.value} is not null and ({plain}) is not true"
            query = f"select 1 from {origin.scan.projection.rows} where {others} limit 1"
            self._all_plain[key] = not self.local.fetch(verbatim(query))
        return self._all_plain[key]


def _prints_back(text: str, value: str, own: Type, has_points: bool) -> str | None:
    """SQL that is true where a plain cast gave a value that is spelled as the text was, so that nothing was lost."""
    printed = f"cast({value} as varchar)"
    if own.kind in (Kind.DECIMAL, Kind.FLOAT):
        return f"prefix({printed}, {text}) and not {'suffix' if has_points else 'contains'}({text}, '.')"
    if own.kind is Kind.INTEGER:
        return f"{printed} = {text} and strlen({text}) <= {own.digits}"
    if own.kind in INSTANTS:
        return f"{printed} = {text} and {value} between '1000-01-01' and '9999-12-31'"
    return f"{printed} = {text}" if own.kind in (Kind.BOOLEAN, Kind.TIME) else None


def _is_alike(typed: TypedColumn, origin: ScannedColumn, patterns: list[str]) -> str:
    """SQL that is true of a value with a pattern that the first rows had, which is therefore read as theirs are."""
    text, rule = origin.cell.value, typed.rule
    alike = f"{pattern_of(tidied(text) if rule.untidy else text)} in ({', '.join(map(quoted, patterns))})"
    if typed.column.inferred is None:
        return f"{alike} and ({casts.fits(text, rule)})"
    if rule.type.kind not in NUMBERS:
        return alike
    fits = casts.fits(text, replace(rule, mark=rule.mark or "."))
    return f"{alike} and ({fits}) and abs(try({casts.parsed(text, rule, rule.type)})) < 1e{rule.type.digits}"
