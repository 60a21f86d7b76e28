"""Values from the environment, which are used but never shown or stored: `${NAME}` stands in their place."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from dayfold.model.errors import DayfoldError, Message, UsageError

VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")

_TELLING_NAME = re.compile("secret|pass|pwd|token|key|credential|salt|auth|private|dsn", re.IGNORECASE)
_SHORTEST = 4  # a shorter value would match all over a query, and is no secret unless its name says so
_EXCERPT = re.compile(r"^LINE \d+:.*(\n\s*\^+)?", re.MULTILINE)
_CITED = re.compile(r'(?:near|column|with name) "?[^"\n]+')
_WORD = re.compile(rf"(?<![{{\w])\w{{{_SHORTEST},}}")


@dataclass
class Secrets:
    """The environment's values that a step or a source has been given so far, by name."""

    values: dict[str, str] = field(default_factory=dict)

    def expanded(self, text: str) -> str:
        """`text` with the environment's values for ${VAR} and ${VAR:-default}, which are masked from now on."""

        def value(found: re.Match[str]) -> str:
            if given := os.environ.get(found[1]):
                self.values[found[1]] = given
            elif found[2] is None:
                raise UsageError(f"the environment variable {found[1]} is not set, or is empty.")
            return given or found[2]

        return VARIABLE.sub(value, text)

    def unexpanded(self, path: str) -> str:
        """A path with the variables of credentials back in it. The others only say where files are, and may show."""
        for name, value in self.values.items():
            if _TELLING_NAME.search(name) and name not in ("PWD", "OLDPWD"):
                parts = re.split(r"(\$\{\w+\})", path)
                path = "".join(part if n % 2 else part.replace(value, f"${{{name}}}") for n, part in enumerate(parts))
        return path

    @contextmanager
    def masking(self) -> Iterator[None]:
        """Mask the errors that are raised inside."""
        try:
            yield
        except DayfoldError as error:
            self.mask_error(error)
            raise

    def mask_error(self, error: object) -> None:
        """Change an error and its causes in place, so that no traceback shows a value."""
        while isinstance(error, BaseException) and self.values:
            if isinstance(error, DayfoldError):
                error.message = Message(*(self.masked(p) if isinstance(p, str) else p for p in error.message.parts))
                error.args = (error.message,)
            else:
                error.args = tuple(self.masked(part) if isinstance(part, str) else part for part in error.args)
            error = error.__cause__ or error.__context__

    def masked(self, text: str) -> str:
        hidden = {name: v for name, v in dict(self.values).items() if len(v) >= _SHORTEST or _TELLING_NAME.search(name)}
        # An engine's excerpt of a query can cut a value in two.
        if not hidden:
            return text
        # So can its parser, which then cites the piece that it stumbled on.
        pieces = {
            word.lower(): f"${{{name}}}"
            for name, value in hidden.items()
            if _TELLING_NAME.search(name)
            for word in _WORD.findall(value)
        }
        text = _replaced(_EXCERPT.sub("", text), hidden)
        return _CITED.sub(lambda cited: _WORD.sub(lambda word: pieces.get(word[0].lower(), word[0]), cited[0]), text)

    def without_credentials(self, text: str) -> str:
        """A step's fingerprint uses this, so a changed threshold makes days stale and a changed password does not."""
        return _replaced(text, {name: value for name, value in self.values.items() if _TELLING_NAME.search(name)})


def _replaced(text: str, values: dict[str, str]) -> str:
    spellings = {
        spelling.lower(): f"${{{name}}}"
        for name, value in values.items()
        for spelling in (value, value.strip(), value.replace("'", "''"), value.replace("'", "\\'"), repr(value)[1:-1])
        if spelling
    }
    if not spellings:
        return text
    pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(pattern, lambda found: spellings.get(found[0].lower(), "${...}"), text, flags=re.IGNORECASE)
