"""What a new project starts with: the files in template/, and JSON Schemas for editors."""

import json
import re
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

from dayfold.project.kinds import KINDS
from dayfold.project.options import Options
from dayfold.project.settings import ProjectOptions

_TEMPLATE = Path(__file__).with_name("template")


def template_files(name: str, today: date) -> Iterator[tuple[str, str]]:
    """Each file's place and text. In a place, `day-2` stands for two days ago and `dot-` for a leading dot."""
    for path in sorted(_TEMPLATE.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            place = re.sub(r"\bdot-", ".", path.relative_to(_TEMPLATE).as_posix())
            place = re.sub(r"day-([0-9]+)", lambda ago: f"{today - timedelta(int(ago[1])):%Y%m%d}", place)
            yield place, path.read_text(encoding="utf-8").replace("PROJECT_NAME", name)


def schema_files() -> Iterator[tuple[str, str]]:
    """The name and text of a schema for dayfold.yml, and for each kind of node that is written in YAML or JSON."""
    models: dict[str, type[Options]] = {"project": ProjectOptions}
    models |= {kind.name: kind.options for kind in KINDS if ".yml" in kind.suffixes}
    for name, model in models.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
        schema.pop("required", None)  # it may come from the defaults
        yield f"{name}.json", json.dumps(schema, ensure_ascii=False, indent=1) + "\n"
