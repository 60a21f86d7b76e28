"""What a user says of a file's cells: which are wanted, how NULL is spelled, and how dates are laid out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

from dayfold.engines import Engine
from dayfold.model.errors import some_of
from dayfold.model.names import did_you_mean, name_key
from dayfold.model.types import INSTANTS, TEXT, Kind, position
from dayfold.readers import casts
from dayfold.readers import json as records
from dayfold.readers.base import (
    EVERY_DUMP,
    ColumnExpr,
    ColumnMapping,
    FileFormat,
    ReadOptions,
    SourceSpec,
    extended,
    quoted,
)
from dayfold.readers.casts import DIALECT
from dayfold.readers.scan import Scan
from dayfold.sql import verbatim
from dayfold.sql.user_sql import SqlSyntaxError, UserSql

_STEP = r'\[([0-9]{1,9})\]|[.:]"([^"]*)"|[.:]([^.\[]+)'
_POSITION = r"""('[^']*'|"[^"]*")|(\$[0-9]+)"""  # outside strings and quoted names


def shaped(local: Engine, scan: Scan, spec: SourceSpec, reading: ReadOptions) -> Scan:
    shaper, cells = _Shaper(local, scan), list(scan.projection.cells)
    if reading.picks:
        cells = [cell for pick in reading.picks for cell in shaper.picked(pick, reading)]
    layouts = {name_key(pick.name): (pick.date_format,) for pick in reading.picks if pick.date_format}
    for index, cell in enumerate(cells):
        key = name_key(reading.renamed(cell.name))
        declared = reading.types.get(key)
        is_instant = key in layouts or bool(declared and declared.kind in INSTANTS)
        formats = layouts.get(key) or spec.date_formats
        if spec.nulls and (cell.type is None or cell.type.kind is Kind.TEXT):
            cell = shaper.with_nulls(cell, spec.nulls)
        if formats and (is_instant or not (declared or cell.type)):
            cell = shaper.with_dates(cell, formats, surely=is_instant)
        cells[index] = shaper.settled(cell) if declared else cell
    projection = replace(scan.projection, cells=cells)
    if shaper.layers:
        # In a subquery the optimizer would write each one out again wherever it is used.
        table = local.scratch(
            verbatim(f"from {shaper.rows}"), "shaped_rows", "Apply the options for reading to the cells."
        )
        projection = replace(
            projection, rows=DIALECT.table(table), tables=[*projection.tables, table], layers=shaper.layers
        )
    return replace(scan, projection=projection)


def lacking(scan: Scan, chosen: Scan, reading: ReadOptions) -> Iterator[tuple[int, str]]:
    """The dumps whose files have nothing for a column that was asked for, each with its problem."""
    for pick in (pick for pick in reading.picks if not pick.optional):
        having = [cell.bits for cell in chosen.projection.cells if cell.name == pick.name]
        for file in scan.files:
            names = [cell.name for cell in scan.projection.cells if cell.bits >> file.dump & 1]
            if names and not any(bits >> file.dump & 1 for bits in having):
                has = f"only {len(names)} columns" if pick.source.startswith("$") else f"only {some_of(names)}"
                hint = did_you_mean(pick.source, names)
                advice = "Correct the column's `from`, or give the column `optional: true`."
                yield file.dump, f"{file.place}: it has no {pick.source}, {has}.{hint} {advice}"


def cells_named(
    name: str, layout: FileFormat, cells: Sequence[ColumnExpr], reading: ReadOptions
) -> Sequence[ColumnExpr]:
    """By a name before or after renaming, or by a position."""
    if named := [cell for cell in cells if name_key(name) in map(name_key, (cell.name, reading.renamed(cell.name)))]:
        return named
    place = re.fullmatch(r"\$([1-9][0-9]{0,5})", name)
    return cells[: layout.width][int(place[1]) - 1 :][:1] if place and layout.has_fixed_columns else []


@dataclass
class _Shaper:
    """Typing repeats a cell's SQL many times over, so each step of making a cell becomes a column."""

    local: Engine
    scan: Scan
    layers: list[list[str]] = field(default_factory=list)
    _depths: dict[str, int] = field(default_factory=dict)

    @property
    def rows(self) -> str:
        return extended(self.scan.projection.rows, self.layers)

    def column(self, value: str) -> str:
        if value.isidentifier():
            return value
        name = f"shaped{len(self._depths)}"
        depth = max((self._depths.get(used, -1) + 1 for used in re.findall("shaped[0-9]+", value)), default=0)
        self.layers += [[] for _ in range(depth + 1 - len(self.layers))]
        self.layers[depth].append(f"{value} as {name}")
        self._depths[name] = depth
        return name

    def settled(self, cell: ColumnExpr) -> ColumnExpr:
        return replace(cell, value=self.column(cell.value), sample=cell.sample and self.column(cell.sample))

    def picked(self, pick: ColumnMapping, reading: ReadOptions) -> list[ColumnExpr]:
        """A JSON key has a cell for each place that it takes. A column's whole name beats a path."""
        source = pick.source.strip()
        # Snowflake calls the whole of a Parquet or JSON row $1.
        for text in (source, source.removeprefix("$1:")):
            for cut in (len(text), *reversed([step.start() for step in re.finditer(r"[.:\[]", text)])):
                tops = cells_named(text[:cut], self.scan.layout, self.scan.projection.cells, reading)
                if tops and re.fullmatch(f"(?:{_STEP})*", text[cut:]):
                    steps = [int(index) if index else a or b for index, a, b in re.findall(_STEP, text[cut:])]
                    inner = (self._inner(replace(top, name=pick.name, whole=top), steps) for top in tops)
                    if found := [cell for cell in inner if cell and cell.bits]:
                        return found
        return self._computed(pick, reading) if re.search(r"\(|\|\||::", source) else []

    def _computed(self, pick: ColumnMapping, reading: ReadOptions) -> list[ColumnExpr]:
        """A SQL expression such as `upper($2)`. Its result is typed by its values, as any text is."""
        text = re.sub(_POSITION, lambda found: found[1] or f'"{found[2]}"', pick.source)
        try:
            names = UserSql(text, DIALECT).columns
        except SqlSyntaxError:
            return []
        # A lambda gives each column its name inside the expression, which stays as the user wrote it.
        value, bits = f"cast(({text}\n) as varchar)", EVERY_DUMP if names else 0
        for name in names:
            if not (cells := cells_named(name, self.scan.layout, self.scan.projection.cells, reading)):
                return []
            bits &= reduce(or_, (cell.bits for cell in cells))
            value = f"list_transform([{self.column(cells[0].value)}], lambda {DIALECT.quote(name)}: {value})[1]"
        return [ColumnExpr(pick.name, self.column(f"nullif({value}, '')"), bits=bits)] if bits else []

    def _inner(self, cell: ColumnExpr, steps: Sequence[str | int]) -> ColumnExpr | None:
        if not steps:
            return cell
        step, type_ = steps[0], cell.type
        if type_ is None or type_.kind in (Kind.JSON, Kind.TEXT):
            inner, exists = records.member_at(cell, steps, self.column)
            return self.settled(replace(inner, bits=cell.bits & self._dumps_with(exists), whole=cell.whole))
        if isinstance(step, int):
            place, subscript = 0 if type_.kind is Kind.LIST else None, str(step + 1)
        elif type_.kind is Kind.MAP:
            place, subscript = 1, quoted(step)
        else:
            place = position(type_.fields, step) if type_.kind is Kind.STRUCT else None
            subscript = "" if place is None else quoted(type_.fields[place].name)
        if place is None:
            return None
        inner = replace(cell, value=f"({cell.value})[{subscript}]", type=type_.fields[place].type, nullable=True)
        return self._inner(inner, steps[1:])

    def with_nulls(self, cell: ColumnExpr, nulls: Sequence[str]) -> ColumnExpr:
        cell = self.settled(cell)

        def nulled(text: str) -> str:
            return f"if({cell.value} in ({', '.join(map(quoted, nulls))}), null, {text})"

        sample = cell.sample and nulled(cell.sample)
        return self.settled(replace(cell, value=nulled(cell.value), sample=sample, nullable=True))

    def with_dates(self, cell: ColumnExpr, formats: Sequence[str], *, surely: bool) -> ColumnExpr:
        """The cell in ISO 8601. Unless it is `surely` dates, that is only for the dumps in which all its values are."""
        written = self.column(casts.converted(cell.value, cell.type or TEXT, TEXT))
        text, tries = f"trim({written})", []
        for layout in formats:
            moment = self.column(f"try_strptime({text}, {quoted(layout)})")
            value = moment if re.search("%-?[HIM]", layout) else f"cast({moment} as date)"
            tries.append(f"case when year({moment}) between 1000 and 9999 then cast({value} as varchar) end")
        laid_out, is_iso = self.column(f"coalesce({', '.join(tries)})"), f"{text} like '____-__-__%'"
        # A value in another layout must not be read by guessing, so it is made no date at all.
        iso = f"coalesce({laid_out}, if({is_iso}, {text}, '?' || {text}))"
        dated = ColumnExpr(cell.name, iso, bits=cell.bits, whole=cell.whole or cell, shown=written)
        if surely:
            return self.settled(dated)
        bits = self._dumps_with(f"{laid_out} is not null")
        if not (bits := bits and bits & ~self._dumps_with(f"{laid_out} is null and not {is_iso}")):
            return cell
        where_dated = f"if(dump_mask & {bits} <> 0, {iso}, "
        sample = cell.sample and f"{where_dated}{cell.sample})"
        return self.settled(replace(dated, value=f"{where_dated}{cell.value})", sample=sample))

    def _dumps_with(self, condition: str) -> int:
        query = f"select coalesce(bit_or(dump_mask) filter ({condition}), 0) from {self.rows}"
        return int(self.local.fetch(verbatim(query))[0][0])
