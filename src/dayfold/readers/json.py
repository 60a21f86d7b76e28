"""JSON and JSON Lines. A scan yields each record whole, so only distinct records are taken apart."""

import codecs
import json
import re
import shutil
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from dayfold.engines import Engine
from dayfold.engines.duckdb.json_text import JSON_STRING, SHIELD_OPEN, normalized, shielded, unshielded
from dayfold.model import types
from dayfold.model.errors import Message, Option, some_of
from dayfold.model.types import Column, Kind, Type
from dayfold.readers.base import (
    MOST_COLUMNS,
    MOST_NESTING,
    MOST_ROW_BYTES,
    ColumnExpr,
    FileFormat,
    Projection,
    SourceSpec,
    UnreadableError,
    check_columns,
    check_nesting,
    listed,
    quoted,
    row_too_long,
)
from dayfold.readers.casts import DIALECT, NESTED_SAMPLE
from dayfold.readers.encoding import BLOCK, HEAD, as_utf8, head_of, line_at, wholly_utf8
from dayfold.readers.json_lists import RecordList, brackets_in, record_lists
from dayfold.sql import verbatim

_MOST_FIELDS = 500
_MOST_LIST_DEPTH = 4
_DATE_LIKE = r"[0-9][-/:年]|[0-9],? [A-Za-z]|[0-9], [0-9]|[0-9][.][0-9]+[.][0-9]{4}|^[0-9]{4}[.][0-9]+[.]"
_BETWEEN = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Records(FileFormat):
    form: str  # DuckDB's word: `array`, or `unstructured` for one record after another
    key: str | None = field(default=None, compare=False)  # of the list, where that was chosen without an option

    suffixes = ("json", "jsonl", "ndjson")
    signature = rb'(\[\s*)?\{\s*"'
    name_pattern = r"\.(nd)?jsonl?(\.|$)"
    has_fixed_columns = False

    @classmethod
    def open(cls, name: str, path: Path, temp: Path, spec: SourceSpec) -> "tuple[Path, Records]":
        by_line = bool(re.search(r"\.(ndjson|jsonl)(\.|$)", name, re.I))
        return _opened(path, temp.with_suffix(".rows"), spec, by_line=by_line)

    @property
    def found(self) -> Mapping[str, Any]:
        return {"records": self.key} if self.key else {}

    @property
    def has_points(self) -> bool:
        return True

    def columns_in(self, path: Path) -> Sequence[str]:
        keys: dict[str, Any] = {}
        with suppress(UnreadableError):  # the start of a file ends inside a record
            for _, _, record in _records(head_of(path).decode("utf-8-sig", errors="replace")):
                keys |= record
        return list(keys)

    @property
    def names(self) -> Sequence[str]:
        return ["record"]

    def relation(self, paths: Sequence[Path], *, quick: bool = False) -> str:
        return (
            f"read_json_objects({listed(paths)}, format = '{self.form}', compression = 'uncompressed', "
            f"hive_partitioning = false, maximum_object_size = {MOST_ROW_BYTES}) as file(c0)"
        )

    def kept(self, index: int) -> str:
        return "cast(c0 as varchar)"

    def project(self, local: Engine, rows: str) -> Projection:
        places, faulty = _keys(local, rows)
        if not places:
            return Projection(rows, [], faulty)
        pointers = ", ".join(map(_pointer, places))
        columns = ", ".join(f"nullif(members[{index + 1}], 'null') as c{index}" for index in range(len(places)))
        query = f"""
            with parsed as (
                select * exclude (c0), json_extract({shielded("c0")}, [{pointers}])::varchar[] as members
                from {rows} where dump_mask & ~({faulty}::bigint) <> 0
            ) select * exclude (members), {columns} from parsed"""
        table = local.scratch(verbatim(query), "json_members", "Take the records apart into columns.")
        # A key has a cell for each place that it takes, so that a dump's order of columns is its own.
        placed = [(place, key, index, bits) for index, key in enumerate(places) for place, bits in places[key].items()]
        cells = [_cell(key, f"c{index}", bits) for _, key, index, bits in sorted(placed)]
        return Projection(DIALECT.table(table), cells, faulty, [table])

    def repaired(self, path: Path, temp: Path) -> Path:
        path = wholly_utf8(path, temp)
        # A parsed record takes many times its size, so sizes are checked first.
        if self.form == "array":
            deque(brackets_in(path, depth=1), maxlen=0)
        else:
            _check_lines(path)
        keys: set[str] = set()
        texts = []
        for _, text, record in _records(path.read_text(encoding="utf-8-sig")):
            keys.update(record)
            check_columns(len(keys))
            texts.append(text)
        temp.write_text("[" + ",".join(texts) + "]" if self.form == "array" else "\n".join(texts), encoding="utf-8")
        return temp

    def line_of(self, local: Engine, path: Path, name: str, value: str) -> int | None:
        def spellings(member: object) -> tuple[str, ...]:
            nested = json.dumps(member, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
            return str(member).replace('"', ""), nested.replace('"', "")  # whole numbers were parsed as text

        whole = path.read_text(encoding="utf-8-sig", errors="replace")
        starts = (
            start for start, _, record in _records(whole) if value.replace('"', "") in spellings(record.get(name))
        )
        return next((whole.count("\n", 0, start) + 1 for start in starts), None)


def _keys(local: Engine, rows: str) -> tuple[dict[str, dict[int, int]], int]:
    """For each key, the dumps in which each place is its earliest. Then the dumps with a record that is amiss."""
    deep = f"strlen(c0) - strlen(replace(replace(c0, '[', ''), '{{', '')) > {MOST_NESTING}"
    brackets = f"regexp_extract_all(regexp_replace(c0, '{JSON_STRING}', '', 'g'), '[][{{}}]')"
    steps = f"list_transform({brackets}, lambda bracket: if(bracket in ('[', '{{'), 1, -1))"
    depth = f"list_reduce({steps}, lambda depth, step: if(depth > {MOST_NESTING}, depth, depth + step))"
    # DuckDB lets a record have up to twice the size that it is told.
    is_beyond = f"case when strlen(c0) > {MOST_ROW_BYTES} then true when {deep} then {depth} > {MOST_NESTING} end"
    sound = f"prefix(c0, '{{') and ({is_beyond}) is not true"
    query = f"select if({sound}, json_keys(c0), null), bit_or(dump_mask) from {rows} group by all"
    found: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    faulty = 0
    for keys, bits in local.fetch(verbatim(query)):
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
    start = f"case when prefix({member}, '{SHIELD_OPEN}') then {unshielded(member)} when prefix({member}, '\"') then"
    # A string is never a number or a boolean, but JSON has no other way to write a date.
    sample = f"if(regexp_matches({member}, '{_DATE_LIKE.replace('^', '^.')}'), {string}, 'text')"
    return ColumnExpr(
        key,
        f"{start} {string} when {is_nested} then {normalized(member)} else {member} end",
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
    member = kept(f"nullif(cast(json_extract({shielded(sound)}, {_pointer(*steps)}) as varchar), 'null')")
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
        raise UnreadableError(f"it is not JSON here ({error.msg}). Correct the file.", line=error.lineno) from None
    except UnreadableError as error:
        raise UnreadableError(error.message, line=text.count("\n", 0, start) + 1) from None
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
            raise UnreadableError(error.message, line=text.count("\n", 0, start) + 1) from None
        yield start, text[start:end], record
        start = skip(end)


def _check(text: str, record: object) -> None:
    if not isinstance(record, dict):
        raise UnreadableError('a row must be an object, such as {"id": 1}.')
    if len(text.encode()) > MOST_ROW_BYTES:
        raise row_too_long(None)
    if text.count("[") + text.count("{") > MOST_NESTING:
        brackets = re.findall(r"[][{}]", re.sub(JSON_STRING, "", text))
        check_nesting(max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets)))


def _opened(path: Path, temp: Path, spec: SourceSpec, *, by_line: bool) -> tuple[Path, Records]:
    """A lone object that wraps a list of records, as in {"data": [...]}, stands for that list."""
    if head_of(path, 3) == codecs.BOM_UTF8:
        path = as_utf8(path, temp.with_suffix(".unmarked"), "utf-8")
    head = head_of(path, HEAD).decode("utf-8", errors="ignore").lstrip()
    if head.startswith("["):
        return path, Records("array")
    is_stream = by_line or re.search(r"\}[ \r]*\n\s*\{", head)
    if spec.records == "." or (is_stream and not (spec.records and f'"{spec.records.split(".")[0]}"' in head)):
        return path, Records("unstructured")
    path = wholly_utf8(path, temp)
    if not (rows := _chosen_list(path, spec)):
        return path, Records("unstructured")
    with path.open("rb") as old, temp.open("wb") as new:
        above = new.write(b"\n" * (line_at(path, old.seek(rows.start)) - 1))
        shutil.copyfileobj(old, new, BLOCK)
        new.truncate(above + rows.end - rows.start)
    return temp, Records("array", None if spec.records or rows.is_empty else rows.key)


def _chosen_list(path: Path, spec: SourceSpec) -> RecordList | None:
    """The list that was asked for, or else the series' own, or else the only one with records. None for a record."""
    if spec.records:
        lists = record_lists(path, depth=spec.records.count(".") + 1)
        if named := next((rows for rows in lists if rows.key == spec.records), None):
            return named
        others = f", only {some_of(rows.key for rows in lists)}" if lists else ""
        raise UnreadableError(
            f"it is not one object with the list {spec.records}{others}. Check ", Option("records"), "."
        )
    lists = record_lists(path, depth=1)
    filled = [rows for rows in lists if not rows.is_empty]
    usual = next((rows for rows in lists if rows.key == spec.settled.get("records")), None)
    if usual and usual.is_empty and filled:
        why = f"its list {usual.key}, which has the series' records, is empty, and {filled[0].key} is not. "
        raise UnreadableError(why, "Say which is meant with ", Option("records", usual.key), ".")
    if len(filled) > 1 and not usual:
        choices = Message(" or ").join(Option("records", rows.key) for rows in filled[:4])
        raise UnreadableError(
            f"it holds several lists of records ({some_of(r.key for r in lists)}). Give ", choices, "."
        )
    if not filled and (inner := _inner_list(path)):
        why = f"it is one object, with a list of records in {inner.key}. If those are the rows, give "
        raise UnreadableError(why, Option("records", inner.key), ", or if the object is, ", Option("records", "."), ".")
    return usual or next(iter(filled or lists), None)


def _inner_list(path: Path) -> RecordList | None:
    """A list of records further inside a lone object, if it is most of the file."""
    inner = [rows for rows in record_lists(path, depth=_MOST_LIST_DEPTH) if not rows.is_empty]
    largest = max(inner, key=lambda rows: rows.end - rows.start, default=None)
    return largest if largest and 2 * (largest.end - largest.start) > path.stat().st_size else None


def nested_types(local: Engine, rows: str, cell: ColumnExpr, bits: int) -> list[Type]:
    """Each structure that a cell's nested values have in some dumps."""
    query = (
        f"select distinct json_structure({cell.value}) from {rows} "
        f"where {cell.sample} = '{NESTED_SAMPLE}' and dump_mask & {bits} <> 0 order by 1"
    )
    return [_type_of(json.loads(structure)) for (structure,) in local.fetch(verbatim(query))]


def merged(found: Sequence[Type]) -> Type:
    """The type that holds them all. An object with a great many keys is a map, whose keys are data and no fields."""

    def widest(some: Sequence[Type]) -> Type:
        # By halves, since each record may bring keys of its own.
        return (
            some[0] if len(some) == 1 else types.widen(widest(some[: len(some) // 2]), widest(some[len(some) // 2 :]))
        )

    def pruned(type_: Type) -> Type:
        fields = type_.fields if len(type_.fields) <= _MOST_FIELDS else ()
        return replace(type_, fields=tuple(replace(inner, type=pruned(inner.type)) for inner in fields))

    return pruned(widest(found))


def _type_of(structure: Any) -> Type:
    if isinstance(structure, dict):
        return Type(Kind.JSON, fields=tuple(Column(key, _type_of(inner)) for key, inner in structure.items()))
    if isinstance(structure, list):
        return Type(Kind.JSON, fields=(Column("element", _type_of(structure[0])),))
    scalars = {"NULL": types.NULL, "BOOLEAN": types.BOOLEAN, "DOUBLE": types.FLOAT, "VARCHAR": types.TEXT}
    return scalars.get(structure, types.INTEGER if "INT" in structure else types.JSON)


def _check_lines(path: Path) -> None:
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MOST_ROW_BYTES + 1), b""), 1):
            if len(line) > MOST_ROW_BYTES:
                raise row_too_long(number)
