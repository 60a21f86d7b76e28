"""Finding dbt and running it. It may live in another environment than dayfold."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dayfold.model.errors import DayfoldError, UsageError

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
        raise failure(project, arguments[0], done.stdout + done.stderr)
    return done.stdout


def run_beside_dbt(project: DbtProject, script: Path, arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
    """Run a script with the Python that dbt is installed for."""
    return _run(project, [_interpreter(_program()), "-c", script.read_text(encoding="utf-8"), *arguments])


def failure(project: DbtProject, command: str, output: str) -> DayfoldError:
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
