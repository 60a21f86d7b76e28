"""Every error that dayfold raises on purpose, each with the exit status that the command line gives it."""

from collections.abc import Iterable


class DayfoldError(Exception):
    """Work was refused or failed. The message says where, whether anything was written, and what to do next."""

    exit_status = 1


class UsageError(DayfoldError):
    """An option or argument is wrong in itself, whatever the data."""

    exit_status = 2


class NotYetError(DayfoldError):
    """An input day is not there yet; the same call may succeed later."""

    exit_status = 75


class BusyError(DayfoldError):
    """Another writer held the database or the node for longer than we wait."""


class EngineError(DayfoldError):
    """The database refused a statement or could not be reached."""


class MissingExtraError(DayfoldError):
    def __init__(self, needed_for: str, extra: str) -> None:
        super().__init__(
            f"{needed_for} needs dayfold's `{extra}` extra. In a clone of dayfold, run: pip install '.[{extra}]'"
        )


def some_of(items: Iterable[object], most: int = 8) -> str:
    """A list short enough for a message."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
