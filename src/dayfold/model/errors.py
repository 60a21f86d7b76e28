"""Every error that dayfold raises on purpose, and the messages in them.

A message keeps the options that it names as data, so that each front end can spell them in its own way:

    >>> message = Message("Add ", Option("types", {"a": "text"}), ".")
    >>> [message.spelled(spelling) for spelling in Spelling]
    ["Add --type 'a=text'.", 'Add `types: {a: text}`.', 'Add `types={"a": "text"}`.']
"""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from dayfold.model.options import FORMAT, OPTIONS, OptionSpec, ValueKind


class Spelling(Enum):
    FLAGS = auto()
    YAML = auto()
    PYTHON = auto()


DEFAULT_SPELLING = Spelling.PYTHON  # of str(message) and str(error)

OptionValue = str | bool | Sequence[str] | Mapping[str, str] | None

_RUN_SWITCHES = ("rebuild", "moved", "force", "latest", "dry_run", "check", "take_over")  # of a run, not a node


@dataclass(frozen=True)
class Option:
    """An option that a message names, by its Python keyword. The value may be a placeholder such as COL."""

    name: str
    value: OptionValue = None

    def __str__(self) -> str:
        return self.spelled(DEFAULT_SPELLING)

    def spelled(self, spelling: Spelling) -> str:
        spec = OPTIONS.get(self.name, OptionSpec(self.name))
        value = self._data(spec)
        if spelling is Spelling.PYTHON:
            text = repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
            return f"`{self.name}`" if value is None else f"`{self.name}={text}`"
        if spelling is Spelling.YAML and self.name in OPTIONS:
            place = " in `format`" if spec in FORMAT else ""
            return f"`{spec.yaml}`{place}" if value is None else f"`{spec.yaml}: {_as_yaml(value)}`{place}"
        if spelling is Spelling.YAML and self.name == "moved":
            return f"`dayfold fold {spec.flag}`"  # `run` does not take it
        return _as_flags(spec, value)

    def _data(self, spec: OptionSpec) -> Any:
        if spec.kind in (ValueKind.SWITCH, ValueKind.BOOLEAN) or self.name in _RUN_SWITCHES:
            return self.value not in (False, "false")
        if spec.kind is ValueKind.MAPPING and isinstance(self.value, str):
            return dict([self.value.rpartition("=")[::2]])
        return _plain(self.value)


def _plain(value: OptionValue) -> Any:
    if isinstance(value, str | bool | None):
        return value
    return dict(value) if isinstance(value, Mapping) else list(value)


def _as_flags(spec: OptionSpec, value: Any) -> str:
    if isinstance(value, bool | None):
        return spec.flag.replace("--", "--no-") if value is False else spec.flag
    if isinstance(value, dict):
        value = [f"{left}={right}" for left, right in value.items()]
    words = map(shlex.quote, [value] if isinstance(value, str) else value)
    # Many types have brackets, so an example always shows the quotes.
    quoted = (f"'{word}'" if spec.name == "types" and word[0] != "'" else word for word in words)
    return " ".join(f"{spec.flag} {word}" for word in quoted) or spec.flag


def _as_yaml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_yaml(left)}: {_as_yaml(right)}" for left, right in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_yaml, value)) + "]"
    return value if isinstance(value, str) and re.fullmatch(r"\w+", value) else json.dumps(value, ensure_ascii=False)


class Message(str):
    """Text that remembers which of its parts are options. `+` and `join` keep them, but an f-string does not."""

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> "Message":
        flat = tuple(inner for part in parts for inner in (part.parts if isinstance(part, Message) else [part]))
        message = super().__new__(cls, "".join(map(str, flat)))
        message.parts = flat
        return message

    def __reduce__(self) -> tuple[type["Message"], tuple[str | Option, ...]]:
        return Message, self.parts

    def __add__(self, other: str | Option) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str | Option) -> "Message":
        return Message(other, self)

    def join(self, items: Iterable[str | Option], /) -> "Message":
        return Message(*[part for item in items for part in (self, item)][1:])

    @property
    def options(self) -> tuple[Option, ...]:
        return tuple(part for part in self.parts if isinstance(part, Option))

    def spelled(self, spelling: Spelling) -> str:
        return "".join(part.spelled(spelling) if isinstance(part, Option) else part for part in self.parts)

    def to_json(self) -> list[Any]:
        return [{"name": p.name, "value": _plain(p.value)} if isinstance(p, Option) else p for p in self.parts]

    @classmethod
    def from_json(cls, stored: str | Sequence[Any]) -> "Message":
        """Plain text is taken too, as a message without options."""
        parts = [stored] if isinstance(stored, str) else stored
        return cls(*(part if isinstance(part, str) else Option(**part) for part in parts))


class DayfoldError(Exception):
    """Work was refused or failed. The message says where, whether anything was written, and what to do next."""

    exit_status = 1

    def __init__(self, *parts: str | Option) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)

    @property
    def options(self) -> tuple[Option, ...]:
        return self.message.options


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


def message_of(problem: BaseException | str) -> Message:
    if isinstance(problem, DayfoldError):
        return problem.message
    return Message(problem if isinstance(problem, str) else str(problem))


def some_of(items: Iterable[object], most: int = 8) -> str:
    """A list short enough for a message."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
