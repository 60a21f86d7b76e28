"""Writing feeds' spec files. What a file holds besides the options that are set, comments too, stays."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from dayfold.model.names import name_key
from dayfold.model.types import parse_type
from dayfold.project.document import read_document, text_of
from dayfold.project.feeds import ColumnOptions


@dataclass(frozen=True)
class SpecFile:
    feed: str
    path: Path
    text: str  # as it is to be
    differences: Sequence[str]  # from what was there


@dataclass(frozen=True)
class SpecsResult:
    files: list[SpecFile] = field(default_factory=list)  # those that were, or would be, written
    kept: list[str] = field(default_factory=list)  # the feeds whose files were left as they are
    failed: list[str] = field(default_factory=list)  # why some feeds have no spec
    notes: list[str] = field(default_factory=list)

    def write(self) -> None:
        for file in self.files:
            file.path.parent.mkdir(parents=True, exist_ok=True)
            file.path.write_text(file.text, encoding="utf-8")


def with_options(path: Path, options: Mapping[str, Any]) -> str:
    """The text of a spec file, which need not exist, with these options set."""
    if path.suffix == ".json":
        return json.dumps({**read_document(path).data, **options}, ensure_ascii=False, indent=2) + "\n"
    yaml, text = YAML(), io.StringIO()
    yaml.indent(sequence=4, offset=2)
    yaml.width, yaml.preserve_quotes = 10_000, True
    before = text_of(path) if path.exists() else ""
    spec = yaml.load(before)
    if not spec:
        spec = CommentedMap()
        text.writelines(f"{line}\n" for line in before.splitlines() if line.startswith("#"))
    spec.update({**options, "columns": [_on_one_line(column) for column in options["columns"]]})
    yaml.dump(spec, text)
    return text.getvalue()


def _on_one_line(column: Mapping[str, Any]) -> CommentedMap:
    line = CommentedMap(column)
    line.fa.set_flow_style()
    return line


def differences(spec: Sequence[ColumnOptions], sheet: Sequence[ColumnOptions]) -> Iterator[str]:
    ours, theirs = ({name_key(column.name): column for column in columns} for columns in (spec, sheet))
    yield from (f"{column.name} is only in the sheet" for key, column in theirs.items() if key not in ours)
    yield from (f"{column.name} is only in the spec" for key, column in ours.items() if key not in theirs)
    shared = [key for key in ours if key in theirs]
    if shared != [key for key in theirs if key in ours]:
        yield "the columns are in another order"
    for key in shared:
        for (option, old), new in zip(_facts(ours[key]).items(), _facts(theirs[key]).values(), strict=True):
            if old != new:
                yield f"{ours[key].name}: {option} is {old or 'unset'} in the spec and {new or 'unset'} in the sheet"


def _facts(column: ColumnOptions) -> dict[str, str | None]:
    return {
        "from": None if column.from_ == column.name else column.from_,
        "type": column.type and str(parse_type(column.type)),
        "date_format": column.date_format,
        "description": column.description,
    }
