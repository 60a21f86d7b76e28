"""Checks on the files of one dump together: that they hold one table, and as many rows as they say."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import combinations, islice
from pathlib import Path

from dayfold.engines import Engine
from dayfold.model.errors import Message, Option, counted, some_of
from dayfold.model.names import name_key
from dayfold.readers.base import ReadOptions, SourceSpec
from dayfold.readers.encoding import head_of
from dayfold.readers.scan import DumpFile, Files, Scan, raw_rows
from dayfold.sql import verbatim

# The parts of one table differ in numbers, ids and partition values.
_VARYING = re.compile(r"(?<==)[^/]*|[0-9a-f-]{32,}|[0-9]+(?:[-_.T][0-9]+)*")


def is_named(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern fits the file's name, with or without some of its folders."""
    return any(fnmatchcase(f"/{name}".lower(), f"*/{pattern}".lower()) for pattern in patterns)


def mixed_tables(files: Files, reading: ReadOptions, place: Callable[[str], str]) -> Message | None:
    """The problem of a dump whose files have different names and different columns."""
    kinds = {(_VARYING.sub("*", file.name), file.layout): file for file in reversed(files)}
    if len(kinds) < 2:
        return None
    columns = {
        file.name: [reading.renamed(name) for name in file.layout.columns_in(file.path) if name.strip()]
        for file in kinds.values()
    }
    tables: dict[frozenset[str], dict[str, DumpFile]] = defaultdict(dict)
    for (glob, _), file in reversed(kinds.items()):
        tables[frozenset(map(name_key, columns[file.name]))].setdefault(glob, file)
    # Of the files with the same columns, two names are enough to differ from any other name.
    examples = [(names, *pair) for names, by_glob in tables.items() for pair in islice(by_glob.items(), 2)]
    for (ours, glob, one), (theirs, other_glob, other) in combinations(examples, 2):
        if ours and theirs and _differ(one, other, ours, theirs, is_one_name=_stem(glob) == _stem(other_glob)):
            if other.path.stat().st_size > one.path.stat().st_size:
                one, other, glob = other, one, other_glob
            return Message(
                f"{one.place} ({some_of(columns[one.name], 4)}) and {other.place} ({some_of(columns[other.name], 4)}) ",
                f"hold different tables. Give a source that takes only one of them, such as '{place(glob)}', or ",
                Option("members", glob.rpartition("/")[2]),
                ". If they are one table, give ",
                Option("members", "*"),
                ".",
            )
    return None


def _stem(name: str) -> str:
    return re.sub(r"(\.[A-Za-z]\w*)+$", "", name)


def _differ(one: DumpFile, other: DumpFile, ours: frozenset[str], theirs: frozenset[str], *, is_one_name: bool) -> bool:
    layouts = one.layout, other.layout
    if is_one_name:
        return not ours & theirs
    if not all(layout.has_names for layout in layouts):
        return len(ours) != len(theirs)
    if all(layout.has_fixed_columns for layout in layouts):
        return not (ours <= theirs or theirs <= ours)
    return 2 * len(ours & theirs) <= min(len(ours), len(theirs))  # a record may leave out its empty members


def stated_rows(pattern: str, lines: Iterable[str]) -> int | None:
    """The sum of the counts in the lines that fit a pattern, in which * is any text and ? any character.

    >>> stated_rows("T{rows:4}*", ["H2024", "T00120345"])
    12
    """
    before, size, after = re.split(r"\{rows:?([0-9]*)\}", pattern)
    start, end = (re.escape(text).replace(r"\*", ".*?").replace(r"\?", ".") for text in (before, after))
    count = f"([0-9 ]{{{int(size) - 1}}}[0-9])" if size else " *([0-9]{1,3}(?:,[0-9]{3})+(?![0-9,])|[0-9]{1,18}+)"
    regex = re.compile(f"{start}{count}{end}[\\s,;|]*")
    counts = [int(re.sub("[ ,]", "", found[1])) for line in lines if (found := regex.fullmatch(line.strip()[:2_000]))]
    return sum(counts) if counts else None


def control_lines(path: Path) -> list[str]:
    return head_of(path).decode("utf-8-sig", errors="replace").splitlines()


def rows_in_files(local: Engine, scans: Sequence[Scan]) -> dict[str, int]:
    """The rows of each file by its name, repeats included. This takes another scan."""
    counts: dict[str, int] = {}
    for scan in scans:
        projection = scan.layout.project(local, f"({raw_rows(scan.files)})")
        query = f"select file_index, count(*) from {projection.rows} group by 1"
        found = {row[0]: row[1] for row in local.fetch(verbatim(query))}
        counts |= {file.name: found.get(index, 0) for index, file in enumerate(scan.files)}
        for table in projection.tables:
            local.drop(table)
    return counts


def miscounted(
    files: Files, rows: Mapping[str, int], controls: Mapping[str, Sequence[str]], spec: SourceSpec, place: str
) -> Message | None:
    """The problem of a dump that has not as many rows as its control files, or else its own files, state."""
    claims = [(file.place, file.layout.left_out_lines, rows.get(file.name, 0)) for file in files]
    if spec.control_file:
        lines = [line for control in controls.values() for line in control]
        claims = [(next(iter(controls), place), lines, sum(count for _, _, count in claims))]
    for where, lines_, count in claims or [(place, (), 0)]:
        stated = stated_rows(spec.row_count or "", lines_)
        if stated is None:
            looked = "of a control file" if spec.control_file else "that is left out above or below the rows"
            return Message(f"{where}: no line {looked} fits ", Option("row_count"), ", so the dump may not be whole.")
        if stated != count:
            return Message(f"{where}: it states {counted(stated, 'row')}, but there are {count:,}. Fetch it again.")
    return None
