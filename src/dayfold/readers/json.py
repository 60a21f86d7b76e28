"""JSON and JSON Lines. A scan yields each record whole, so only distinct records are taken apart."""

import codecs
import json
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from dayfold.engines.duckdb import DuckDB
from dayfold.model import types
from dayfold.model.errors import some_of
from dayfold.model.types import Column, Kind, Type
from dayfold.readers.brackets import check_array, wrapped_lists
from dayfold.readers.encoding import BLOCK, HEAD, as_utf8, head_of, line_at, wholly_utf8
from dayfold.readers.forms import NESTED_SAMPLE
from dayfold.readers.layouts import DIALECT, ColumnExpr, FileFormat, Projection, listed, quoted
from dayfold.readers.limits import (
    MOST_COLUMNS,
    MOST_NESTING,
    MOST_ROW_BYTES,
    UnreadableError,
    check_columns,
    check_lines,
    check_nesting,
    row_too_long,
)
from dayfold.sql import verbatim

_MOST_FIELDS = 500
_STRING = r'"(?:[^"\\]|\\.)*"'
_LONG_NUMBER = r"-?[0-9.]{16,}(?:[eE][-+]?[0-9]+)?|-?[0-9.]+[eE][-+]?[0-9]{3,}"
_DATE_LIKE = r"[0-9][-/:年]|[0-9],? [A-Za-z]|[0-9], [0-9]|[0-9][.][0-9]+[.][0-9]{4}|^[0-9]{4}[.][0-9]+[.]"
# Unicode keeps these two for a program's own use.
_OPEN, _CLOSE = '"\ufdd0', '\ufdd1"'
_BETWEEN = re.compile(r"[\s,]*")


def _shielded(text: str) -> str:
    """JSON with its long numbers made marked strings, as the parser would round them."""
    marked = f"regexp_replace({text}, '({_STRING})|({_LONG_NUMBER})', '\\1{_OPEN}\\2{_CLOSE}', 'g')"
    return f"if(regexp_matches({text}, '{_LONG_NUMBER}'), replace({marked}, '{_OPEN}{_CLOSE}', ''), {text})"


def _unshielded(text: str) -> str:
    return f"replace(replace({text}, '{_OPEN}', ''), '{_CLOSE}', '')"


def _ordered(text: str) -> str:
    return _unshielded(f"regexp_replace(json_normalize({text}), '({_STRING})|[.]0\\b', '\\1', 'g')")


def canonical(value: str) -> str:
    """SQL for JSON text with sorted keys, no spaces, and 1 for 1.0."""
    return _ordered(_shielded(f"cast({value} as varchar)"))


@dataclass(frozen=True)
class Records(FileFormat):
    form: str  # DuckDB's word: `array`, or `unstructured` for one record after another
    has_fixed_columns = False

    @property
    def width(self) -> int:
        return 1

    def relation(self, paths: Sequence[Path]) -> str:
        return (
            f"read_json_objects({listed(paths)}, format = '{self.form}', compression = 'uncompressed', "
            f"hive_partitioning = false, maximum_object_size = {MOST_ROW_BYTES}) as file(c0)"
        )

    def kept(self, index: int) -> str:
        return "cast(c0 as varchar)"

    def spread(self, bench: DuckDB, rows: str) -> Projection:
        places, faulty = _keys(bench, rows)
        if not places:
            return Projection(rows, [], faulty)
        pointers = ", ".join(map(_pointer, places))
        parsed = (
            f"select * exclude (c0), json_extract({_shielded('c0')}, [{pointers}])::varchar[] as members "
            f"from {rows} where dump_mask & ~({faulty}::bigint) <> 0"
        )
        columns = ", ".join(f"nullif(members[{index + 1}], 'null') as c{index}" for index in range(len(places)))
        table = bench.scratch(verbatim(f"select * exclude (members), {columns} from ({parsed})"))
        # A key has a cell for each place that it takes, so that a dump's order of columns is its own.
        placed = [(place, key, index, bits) for index, key in enumerate(places) for place, bits in places[key].items()]
        cells = [_cell(key, f"c{index}", bits) for _, key, index, bits in sorted(placed)]
        return Projection(DIALECT.table(table), cells, faulty, [table])

    def mended(self, path: Path, spare: Path) -> Path:
        path = wholly_utf8(path, spare)
        check_sizes = check_array if self.form == "array" else check_lines
        check_sizes(path)  # parsed, a record takes many times its size
        keys: set[str] = set()
        texts = []
        for _, text, record in _records(path.read_text(encoding="utf-8-sig")):
            keys.update(record)
            check_columns(len(keys))
            texts.append(text)
        spare.write_text("[" + ",".join(texts) + "]" if self.form == "array" else "\n".join(texts), encoding="utf-8")
        return spare

    def line_of(self, bench: DuckDB, path: Path, name: str, value: str) -> int | None:
        def spellings(member: object) -> tuple[str, ...]:
            nested = json.dumps(member, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
            return str(member).replace('"', ""), nested.replace('"', "")  # whole numbers were parsed as text

        whole = path.read_text(encoding="utf-8-sig", errors="replace")
        starts = (
            start for start, _, record in _records(whole) if value.replace('"', "") in spellings(record.get(name))
        )
        return next((whole.count("\n", 0, start) + 1 for start in starts), None)


def _keys(bench: DuckDB, rows: str) -> tuple[dict[str, dict[int, int]], int]:
    """For each key, the dumps in which each place is its earliest. Then the dumps with a record that is amiss."""
    deep = f"strlen(c0) - strlen(replace(replace(c0, '[', ''), '{{', '')) > {MOST_NESTING}"
    brackets = f"regexp_extract_all(regexp_replace(c0, '{_STRING}', '', 'g'), '[][{{}}]')"
    steps = f"list_transform({brackets}, lambda bracket: if(bracket in ('[', '{{'), 1, -1))"
    depth = f"list_reduce({steps}, lambda depth, step: if(depth > {MOST_NESTING}, depth, depth + step))"
    # DuckDB lets a record have up to twice the size that it is told.
    is_beyond = f"case when strlen(c0) > {MOST_ROW_BYTES} then true when {deep} then {depth} > {MOST_NESTING} end"
    sound = f"prefix(c0, '{{') and ({is_beyond}) is not true"
    query = f"select if({sound}, json_keys(c0), null), bit_or(dump_mask) from {rows} group by all"
    found: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    faulty = 0
    for keys, bits in bench.fetch(verbatim(query)):
        if keys is None or len(set(keys)) < len(keys):
            faulty |= bits
        for place, key in enumerate(keys or ()):
            found[key][place] |= bits
    if len(found) > MOST_COLUMNS:
        for bit in (1 << n for n in range(63)):
            if sum(any(bits & bit for bits in places.values()) for places in found.values()) > MOST_COLUMNS:
                faulty |= bit
    earliest: dict[str, dict[int, int]] = defaultdict(dict)
    for key, places in found.items():
        taken = faulty
        for place, bits in sorted(places.items()):
            if bits & ~taken:
                earliest[key][place] = bits & ~taken
            taken |= bits
    return earliest, faulty


def _cell(key: str, member: str, bits: int) -> ColumnExpr:
    is_nested = f"prefix({member}, '{{') or prefix({member}, '[')"
    string = f"if(contains({member}, '\\'), {member} ->> '$', {member}[2:-2])"
    start = f"case when prefix({member}, '{_OPEN}') then {_unshielded(member)} when prefix({member}, '\"') then"
    # A string is never a number or a boolean, but JSON has no other way to write a date.
    sample = f"if(regexp_matches({member}, '{_DATE_LIKE.replace('^', '^.')}'), {string}, 'text')"
    return ColumnExpr(
        key,
        f"{start} {string} when {is_nested} then {_ordered(member)} else {member} end",
        sample=f"{start} {sample} when {is_nested} then '{NESTED_SAMPLE}' else {member} end",
        bits=bits,
    )


def member_at(cell: ColumnExpr, steps: Sequence[str | int], kept: Callable[[str], str]) -> tuple[ColumnExpr, str]:
    """What a cell of JSON text holds at a path, and SQL that is true where it has that path.

    `kept` gives a name to a value that is used more than once.
    """
    text = kept(f"cast({cell.value} as varchar)")
    broken = f"error({quoted(f'{cell.name} is read from JSON that is broken: ')} || left({text}, 80))"
    sound = kept(
        f"case when json_valid({text}) then {text} when regexp_matches({text}, '^ *[\\[{{]') then {broken} end"
    )
    member = kept(f"nullif(cast(json_extract({_shielded(sound)}, {_pointer(*steps)}) as varchar), 'null')")
    return _cell(cell.name, member, cell.bits), f"json_exists({sound}, {_pointer(*steps)})"


def _pointer(*steps: str | int) -> str:
    return quoted("".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps))


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise UnreadableError(f"a record has {repeated} twice. Correct the file.")
    return record


def _value_at(text: str, start: int) -> tuple[Any, int]:
    try:
        return json.JSONDecoder(object_pairs_hook=_unrepeated, parse_int=str).raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise UnreadableError(f"it is not JSON here ({error.msg}). Correct the file.", error.lineno) from None
    except UnreadableError as error:
        raise UnreadableError(str(error), text.count("\n", 0, start) + 1) from None
    except RecursionError:
        check_nesting(MOST_NESTING + 1, text.count("\n", 0, start) + 1)
        raise


def _records(text: str) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each record of an array or a stream: where it starts, its text and its members."""

    def skip(at: int) -> int:
        return match.end() if (match := _BETWEEN.match(text, at)) else at

    start = skip(0)
    in_array = text.startswith("[", start)
    start = skip(start + in_array)
    while not (
        text[start:].rstrip() == "]"
        if in_array and text.startswith("]", start)
        else not in_array and start == len(text)
    ):
        record, end = _value_at(text, start)
        try:
            _check(text[start:end], record)
        except UnreadableError as error:
            raise UnreadableError(str(error), text.count("\n", 0, start) + 1) from None
        yield start, text[start:end], record
        start = skip(end)


def _check(text: str, record: object) -> None:
    if not isinstance(record, dict):
        raise UnreadableError('a row must be an object, such as {"id": 1}.')
    if len(text.encode()) > MOST_ROW_BYTES:
        raise row_too_long(None)
    if text.count("[") + text.count("{") > MOST_NESTING:
        brackets = re.findall(r"[][{}]", re.sub(_STRING, "", text))
        check_nesting(max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets)))


def opened(path: Path, spare: Path, *, by_line: bool) -> tuple[Path, Records]:
    """A lone object that wraps one list of records, as in {"data": [...]}, stands for that list."""
    if head_of(path, 3) == codecs.BOM_UTF8:
        path = as_utf8(path, spare.with_suffix(".unmarked"), "utf-8")
    head = head_of(path, HEAD).decode("utf-8", errors="ignore").lstrip()
    if head.startswith("["):
        return path, Records("array")
    if by_line or re.search(r"\}[ \r]*\n\s*\{", head):
        return path, Records("unstructured")
    path = wholly_utf8(path, spare)
    lists = wrapped_lists(path)
    filled = [rows for rows in lists if not rows.is_empty] or lists[:1]
    if not filled:
        return path, Records("unstructured")
    if len(filled) > 1:
        keys = some_of(rows.key for rows in lists)
        raise UnreadableError(f"it holds several lists of records ({keys}). Save the one that is wanted.")
    with path.open("rb") as old, spare.open("wb") as new:
        above = new.write(b"\n" * (line_at(path, old.seek(filled[0].start)) - 1))
        shutil.copyfileobj(old, new, BLOCK)
        new.truncate(above + filled[0].end - filled[0].start)
    return spare, Records("array")


def nested_types(bench: DuckDB, rows: str, cell: ColumnExpr, bits: int) -> list[Type]:
    """Each structure that a cell's nested values have in some dumps."""
    query = (
        f"select distinct json_structure({cell.value}) from {rows} "
        f"where {cell.sample} = '{NESTED_SAMPLE}' and dump_mask & {bits} <> 0 order by 1"
    )
    return [_type_of(json.loads(structure)) for (structure,) in bench.fetch(verbatim(query))]


def merged(found: Sequence[Type]) -> Type:
    """The type that holds them all. An object with a great many keys is a map, whose keys are data and no fields."""

    def widest(some: Sequence[Type]) -> Type:
        # By halves, since each record may bring keys of its own.
        return (
            some[0] if len(some) == 1 else types.widen(widest(some[: len(some) // 2]), widest(some[len(some) // 2 :]))
        )

    def pruned(type_: Type) -> Type:
        fields = type_.fields if len(type_.fields) <= _MOST_FIELDS else ()
        return replace(type_, fields=tuple(replace(field, type=pruned(field.type)) for field in fields))

    return pruned(widest(found))


def _type_of(structure: Any) -> Type:
    if isinstance(structure, dict):
        return Type(Kind.JSON, fields=tuple(Column(key, _type_of(inner)) for key, inner in structure.items()))
    if isinstance(structure, list):
        return Type(Kind.JSON, fields=(Column("element", _type_of(structure[0])),))
    scalars = {"NULL": types.NULL, "BOOLEAN": types.BOOLEAN, "DOUBLE": types.FLOAT, "VARCHAR": types.TEXT}
    return scalars.get(structure, types.INTEGER if "INT" in structure else types.JSON)
