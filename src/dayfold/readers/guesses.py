"""Casts for types that were found from a file's first rows. Each fails on a value that those rows did not foretell."""

from dataclasses import dataclass, field, replace

from dayfold.engines.duckdb import DuckDB
from dayfold.model.types import INSTANTS, NUMBERS, Kind, Type
from dayfold.readers import casts
from dayfold.readers.columns import Origin, Typed
from dayfold.readers.forms import form_of, tidied
from dayfold.readers.layouts import DIALECT, quoted
from dayfold.sql import verbatim

_WRONG = "error('a value is unlike those in the first rows')"


@dataclass(frozen=True)
class Guess:
    tried: str  # SQL that `value` knows by a name, so that the text is parsed once
    value: str


@dataclass
class Guesser:
    bench: DuckDB
    _all_plain: dict[tuple[Origin, str], bool] = field(default_factory=dict)

    def guess(self, typed: Typed, origin: Origin, number: int, wanted: Type, tried: str) -> Guess:
        text, own = origin.cell.value, typed.spelling.type
        if origin.cell.type or own.kind is Kind.TEXT:
            return Guess("null", typed.value(origin, wanted))
        branches = [f"when {text} is null then cast(null as {DIALECT.type_name(wanted)})"]
        attempt = f"try_cast({text} as {own if own.kind is Kind.DECIMAL else DIALECT.type_name(own)})"
        forms = sorted({form.name for form in origin.forms_in(number)})
        has_points = typed.spelling.mark != "," and (origin.scan.layout.mark == "." or "point" in forms)
        if plain := _prints_back(text, tried, own, has_points):
            value = text if wanted.kind is Kind.TEXT else casts.converted(tried, own, wanted)
            branches.insert(0, f"when {plain} then {value}")
        if forms and not (plain and self._is_enough(origin, _prints_back(text, attempt, own, has_points))):
            branches.append(f"when {_is_alike(typed, origin, forms)} then {typed.value(origin, wanted)}")
        return Guess(attempt if plain else "null", f"case {' '.join(branches)} else {_WRONG} end")

    def _is_enough(self, origin: Origin, plain: str | None) -> bool:
        """Whether the first rows need no more than the quick test. The other one is long, even to prepare."""
        if (key := (origin, str(plain))) not in self._all_plain:
            others = f"{origin.cell.value} is not null and ({plain}) is not true"
            query = f"select 1 from {origin.scan.spread.rows} where {others} limit 1"
            self._all_plain[key] = not self.bench.fetch(verbatim(query))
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


def _is_alike(typed: Typed, origin: Origin, forms: list[str]) -> str:
    """SQL that is true of a value with a form that the first rows had, which is therefore read as theirs are."""
    text, spelling = origin.cell.value, typed.spelling
    alike = f"{form_of(tidied(text) if spelling.untidy else text)} in ({', '.join(map(quoted, forms))})"
    if typed.column.inferred is None:
        return f"{alike} and ({casts.fits(text, spelling)})"
    if spelling.type.kind not in NUMBERS:
        return alike
    fits = casts.fits(text, replace(spelling, mark=spelling.mark or "."))
    return (
        f"{alike} and ({fits}) and abs(try({casts.parsed(text, spelling, spelling.type)})) < 1e{spelling.type.digits}"
    )
