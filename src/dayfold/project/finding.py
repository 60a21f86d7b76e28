"""Where the project is. Every command asks, so this imports nothing heavy."""

from pathlib import Path

from dayfold.model.addresses import Place
from dayfold.model.errors import Option, UsageError

_NAMES = ("dayfold.yml", "dayfold.yaml")


def enclosing() -> Path | None:
    """The settings file in the working directory, or in the nearest folder above it."""
    here = Path.cwd()
    return next(filter(None, map(_inside, (here, *here.parents))), None)


def settings_file(project: Place | None) -> Path:
    if project is None:
        if found := enclosing():
            return found
        advice = ("Give ", Option("project", "DIR"), ", or start one with `dayfold init`.")
        raise UsageError("There is no dayfold.yml here or above. ", *advice)
    given = Path(project).expanduser().resolve()
    if found := given if given.is_file() else _inside(given):
        return found
    raise UsageError(f"There is no dayfold.yml in {project}.")


def _inside(folder: Path) -> Path | None:
    return next((folder / name for name in _NAMES if (folder / name).is_file()), None)
