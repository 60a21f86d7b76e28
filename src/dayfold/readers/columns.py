"""One dump's columns: their names, their types, and the cells that they come from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

from dayfold.engines.duckdb import DuckDB
from dayfold.model import types
from dayfold.model.names import name_key
from dayfold.model.types import Column, Kind, Type, widen
from dayfold.readers import casts, inference
from dayfold.readers.forms import ValuePattern, form_of, survey, tidied
from dayfold.readers.inference import AmbiguousError, LocaleHints, ParseRule
from dayfold.readers.layouts import ColumnExpr
from dayfold.readers.limits import UnreadableError
from dayfold.readers.scan import Scan
from dayfold.sources.base import ReadOptions
from dayfold.sql import verbatim


class BadDumpError(Exception):
    """The message is the dump's problem, with its place."""


@dataclass(frozen=True, eq=False)
class Origin:
    """One cell of one scan, with the forms that it takes in each dump."""

    scan: Scan
    cell: ColumnExpr
    key: str  # the `name_key` of its final name
    forms: Mapping[ValuePattern, int]

    def forms_in(self, number: int) -> frozenset[ValuePattern]:
        return frozenset(form for form, bits in self.forms.items() if bits >> number & 1)


@dataclass(frozen=True)
class Typed:
    """One column of one dump."""

    column: Column
    origins: Sequence[Origin]
    spelling: ParseRule  # of those that are text

    def origin_in(self, scan: Scan) -> Origin | None:
        return next((origin for origin in self.origins if origin.scan is scan), None)

    def value(self, origin: Origin, wanted: Type) -> str:
        cell = origin.cell
        if cell.type:
            return casts.converted(cell.value, cell.type, wanted)
        return casts.parsed(cell.value, self.spelling, wanted)


def origins_of(bench: DuckDB, scan: Scan, reading: ReadOptions) -> list[Origin]:
    cells = [_as_declared(cell, reading) for cell in scan.spread.cells]
    samples = list(dict.fromkeys(cell.sample or cell.value for cell in cells if not cell.type))
    forms = dict(zip(samples, survey(bench, scan.spread.rows, samples), strict=True))
    return [
        Origin(scan, cell, name_key(reading.renamed(cell.name)), forms.get(cell.sample or cell.value, {}))
        for cell in cells
    ]


def _as_declared(cell: ColumnExpr, reading: ReadOptions) -> ColumnExpr:
    """A value that is to have another type than its own is judged by its spelling, as any text is."""
    wanted = reading.types.get(name_key(reading.renamed(cell.name)))
    if not wanted or cell.type == wanted:
        return cell
    return replace(cell, value=_as_text(cell), type=None, sample=None, nullable=True)


def _as_text(cell: ColumnExpr) -> str:
    return casts.converted(cell.value, cell.type or types.TEXT, types.TEXT)


@dataclass
class TypeInferrer:
    """Types the dumps of one batch. Dumps tend to be alike, so each question is answered once."""

    bench: DuckDB
    reading: ReadOptions
    habits: LocaleHints
    origins: Sequence[Sequence[Origin]]  # of each scan
    _spellings: dict[object, ParseRule] = field(default_factory=dict)
    _dumps_where: dict[tuple[Origin, str], int] = field(default_factory=dict)
    _alike: dict[tuple[int, ...], dict[str, Typed]] = field(default_factory=dict)

    def columns(self, number: int) -> dict[str, Typed]:
        """By the `name_key` of their final names. Dumps that are alike share one. Raises BadDumpError."""
        traits = tuple(bits >> number & 1 for bits in self._traits)
        if traits not in self._alike or self.reading.types:  # declared types are checked against each dump's values
            self._alike[traits] = self._columns(number)
        return self._alike[traits]

    @cached_property
    def _traits(self) -> set[int]:
        """For each layout, column and form of value, the dumps that have it."""
        origins = (origin for of_scan in self.origins for origin in of_scan)
        return {bits for origin in origins for bits in (origin.scan.bits, origin.cell.bits, *origin.forms.values())}

    def _columns(self, number: int) -> dict[str, Typed]:
        named = self._named(number)
        forms = {key: frozenset().union(*(o.forms_in(number) for o in origins)) for key, origins in named.items()}
        usual = next((origins[0].scan.layout.mark for origins in named.values()), None)
        habits = inference.shown_by(forms.values(), replace(self.habits, usual_mark=usual))
        return {key: self._typed(number, origins, forms[key], habits) for key, origins in named.items()}

    def _named(self, number: int) -> dict[str, list[Origin]]:
        named: dict[str, list[Origin]] = defaultdict(list)
        for origins in self.origins:
            if not origins or not origins[0].scan.bits >> number & 1:
                continue
            for place, origin in enumerate(origins, 1):
                if not origin.cell.bits >> number & 1:
                    continue
                if not origin.key:
                    if not origin.cell.type and not origin.forms_in(number):
                        continue
                    name = f"column{place}"
                    origin = replace(
                        origin, cell=replace(origin.cell, name=name), key=name_key(self.reading.renamed(name))
                    )
                if twin := next((other for other in named[origin.key] if other.scan is origin.scan), None):
                    place_ = next(file.written.place for n, file in origin.scan.files if n == number)
                    raise BadDumpError(
                        f"{place_}: the columns {twin.cell.name!r} and {origin.cell.name!r} are both named "
                        f"{self.reading.renamed(origin.cell.name)}. Give each its own name."
                    )
                named[origin.key].append(origin)
        return named

    def _typed(
        self, number: int, origins: Sequence[Origin], forms: frozenset[ValuePattern], habits: LocaleHints
    ) -> Typed:
        key = origins[0].key
        wanted, is_key = self.reading.types.get(key), key in self.reading.keys
        if (question := (forms, habits, wanted, is_key)) not in self._spellings:
            try:
                self._spellings[question] = (
                    inference.declared(wanted, forms, habits)
                    if wanted
                    else inference.spelling_of(forms, habits, is_key=is_key)
                )
            except AmbiguousError as error:
                origin = next(o for o in origins if any(form.name in error.forms for form in o.forms_in(number)))
                unclear = f"{form_of(tidied(origin.cell.value))} in (select unnest({error.forms}))"
                raise self._blame(number, origin, unclear, f"{error} Or declare the column text with --type.") from None
        spelling = self._spellings[question]
        for origin in origins if wanted and wanted.kind is not Kind.TEXT else ():
            self._check(number, origin, spelling)
        type_ = wanted or reduce(widen, (origin.cell.type or spelling.type for origin in origins))
        inferred = None if wanted or all(origin.cell.type for origin in origins) else type_.kind
        nullable = any(origin.cell.nullable for origin in origins)
        return Typed(Column(origins[0].cell.name.strip(), type_, nullable, inferred), origins, spelling)

    def _check(self, number: int, origin: Origin, spelling: ParseRule) -> None:
        if origin.cell.type:
            return
        misfit = f"{origin.cell.value} is not null and ({casts.fits(origin.cell.value, spelling)}) is not true"
        if self._has_row(number, origin, misfit):
            why = f"does not fit its declared type, {spelling.type}. Correct the file, or declare a wider type."
            raise self._blame(number, origin, misfit, why)

    def _has_row(self, number: int, origin: Origin, condition: str) -> bool:
        """One query answers for all the dumps of the scan."""
        if (origin, condition) not in self._dumps_where:
            query = f"select coalesce(bit_or(dump_mask), 0) from {origin.scan.spread.rows} where {condition}"
            self._dumps_where[origin, condition] = self.bench.fetch(verbatim(query))[0][0]
        return bool(self._dumps_where[origin, condition] >> number & 1)

    def _blame(self, number: int, origin: Origin, condition: str, why: str) -> BadDumpError:
        cell, scan = origin.cell, origin.scan
        whole = cell.whole or cell
        rows = f"{scan.spread.rows} where dump_mask & {1 << number} <> 0 and {condition}"
        query = f"select {cell.shown or cell.value}, {_as_text(whole)} from {rows} order by 1 limit 1"
        ((value, written),) = self.bench.fetch(verbatim(query))
        files = [file.written for n, file in scan.files if n == number]
        found = (
            (file, line) for file in files if (line := file.layout.line_of(self.bench, file.path, whole.name, written))
        )
        file, line = next(found, (files[0], None))
        return BadDumpError(UnreadableError(f"{value[:80]!r} in {cell.name.strip()} {why}", line).at(file.place))
