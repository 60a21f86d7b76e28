"""Running dbt, and reading a snapshot as dbt resolves it.

dbt runs in a process of its own, perhaps from another environment, so close any DuckDB file that it will open.
"""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from dayfold.dbt.profile import Profile
from dayfold.model.days import span_of
from dayfold.model.errors import DayfoldError, UsageError, some_of
from dayfold.model.names import TableName, did_you_mean

_LINES_SHOWN = 25


@dataclass(frozen=True)
class DbtProject:
    folder: Path
    profiles_dir: Path | None = None
    target: str | None = None
    vars: str | Mapping[str, object] | None = None  # text is YAML, as dbt's own option takes it

    def __post_init__(self) -> None:
        if not (self.folder / "dbt_project.yml").is_file():
            raise UsageError(f"{self.folder} is no dbt project: it has no dbt_project.yml.")

    @property
    def options(self) -> list[str]:
        given = {
            "--project-dir": self.folder.resolve(),
            "--profiles-dir": self.profiles_dir and self.profiles_dir.resolve(),
            "--target": self.target,
            "--vars": self.vars and (self.vars if isinstance(self.vars, str) else json.dumps(self.vars, default=str)),
        }
        return ["--no-use-colors", *(f"{option}={value}" for option, value in given.items() if value)]


def run_dbt(project: DbtProject, arguments: Sequence[str]) -> str:
    """Run a dbt command, such as `["build", "--select", "x"]`, and return what it printed."""
    done = _run(project, [_program(), *arguments, *project.options])
    if done.returncode:
        raise _failure(project, arguments[0], done.stdout + done.stderr)
    return done.stdout


def _failure(project: DbtProject, command: str, output: str) -> DayfoldError:
    last = [f"  {line}" for line in output.splitlines() if line.strip()][-_LINES_SHOWN:]
    return DayfoldError("\n".join([f"dbt {command} failed in {project.folder}:", *last]))


def _run(project: DbtProject, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    """dbt takes a profile's relative paths, and looks for profiles.yml, from where it runs."""
    return subprocess.run(
        command, cwd=project.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )


def _program() -> str:
    found = shutil.which("dbt", path=Path(sys.executable).parent) or shutil.which("dbt")
    if not found:
        raise DayfoldError("dbt is neither beside dayfold nor on the PATH. Activate the environment that has it.")
    return str(Path(found).resolve())


def _interpreter(program: str) -> str:
    """An installed script has its Python beside it, or names it at its head."""
    if beside := shutil.which("python", path=Path(program).parent):
        return beside
    with Path(program).open("rb") as file:
        named = re.search(rb"""(?:^#!|['"])(/[^'"\n]*/python[\d.]*)""", file.read(1024))
    if not named:
        raise DayfoldError(f"{program} is not dbt Core, the Python package, which dayfold asks about snapshots.")
    return named[1].decode()


@dataclass(frozen=True)
class Snapshot:
    name: str
    config: Mapping[str, Any]  # under dbt's names; what is not set is left out
    table: TableName
    relation_name: str  # as dbt writes it into SQL
    written: str  # the select with its Jinja
    select: str  # and compiled
    clock: datetime  # what dbt would date a version with now, which may be local time
    profile: Profile = field(repr=False)


def read_snapshot(project: DbtProject, name: str) -> Snapshot:
    probe = Path(__file__).with_name("probe.py").read_text(encoding="utf-8")
    done = _run(project, [_interpreter(_program()), "-c", probe, name, *project.options])
    said, _, answer = done.stdout.partition("\ndayfold:")
    if done.returncode or not answer:
        raise DayfoldError(f"{_failure(project, 'compile', said + done.stderr)}\nNothing was written.")
    facts = json.loads(answer.splitlines()[0])
    if "config" not in facts:
        known = facts["known"]
        if known and all(other.endswith(f".{name}") for other in known):
            raise DayfoldError(f"Several packages have a snapshot {name}. Name one of {some_of(known)}.")
        hint = did_you_mean(name, known) or (f" It has {some_of(known)}." if known else "")
        raise DayfoldError(f"The dbt project in {project.folder} has no enabled snapshot {name}.{hint}")
    return Snapshot(
        name,
        facts["config"],
        TableName(*facts["relation"]),
        facts["relation_name"],
        facts["written"],
        facts["select"],
        span_of(facts["clock"]).first,
        Profile(facts["adapter"], facts["credentials"], project.folder.resolve()),
    )
