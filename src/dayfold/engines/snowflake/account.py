"""From a snowflake:// URL to a session, and from the driver's errors to ours."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from snowflake.connector import SnowflakeConnection, errors
from snowflake.connector.config_manager import CONFIG_MANAGER

from dayfold.engines.retry import RejectedError, TransientError
from dayfold.model.errors import EngineError, UsageError

_SESSION = {
    "TIMEZONE": "UTC",
    "AUTOCOMMIT": True,
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "ABORT_DETACHED_QUERY": True,  # a killed run's statement should not go on for hours
}
_SECRET_WORDS = ("password", "passcode", "pwd", "secret", "token")
_TOO_MANY_WAITERS = 625
_SERVICE_ERRORS = (
    errors.OperationalError,
    errors.BadGatewayError,
    errors.GatewayTimeoutError,
    errors.InternalServerError,
    errors.RequestTimeoutError,
    errors.ServiceUnavailableError,
    errors.TooManyRequests,
    ConnectionError,
)
_FORM = "snowflake://USER@ACCOUNT/DATABASE/SCHEMA?warehouse=NAME"


@dataclass(frozen=True)
class Account:
    options: Mapping[str, Any] = field(repr=False)  # for the driver
    stage: str | None = None
    stage_url: str | None = None

    @classmethod
    def parse(cls, url: str) -> "Account":
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            parts = None
        # A bare / ? or # in a password would turn the rest of it into names, which errors repeat.
        if parts is None or "@" in parts.path + parts.query or parts.fragment or parts.path.strip("/").count("/") > 1:
            raise UsageError(f"A Snowflake URL looks like {_FORM}. Percent-encode @ / ? # and : inside its parts.")
        database, _, schema = parts.path.strip("/").partition("/")
        named = {"user": parts.username, "password": parts.password, "account": parts.hostname}
        named |= {"database": database, "schema": schema, "port": (port and str(port)) or None}
        named |= dict(pair.partition("=")[::2] for pair in parts.query.split("&"))
        options = {key: _typed(key, unquote(text)) for key, text in named.items() if text}
        return cls(options, options.pop("stage", None), options.pop("stage_url", None))

    def connect(self) -> SnowflakeConnection:
        """A failure is final: the driver has retried, and each attempt may ask the user for a second factor."""
        options = dict(self.options)
        if "account" not in options:
            options.setdefault("connection_name", CONFIG_MANAGER["default_connection_name"])
        try:
            return SnowflakeConnection(**options, session_parameters=dict(_SESSION), arrow_number_to_decimal=True)
        except (errors.Error, OSError, TypeError, ValueError) as error:  # the last two for a key that cannot be read
            raise EngineError(f"Snowflake: {self._without_secrets(str(error))}") from None

    @contextmanager
    def translated(self) -> Iterator[None]:
        """The cause is left off, since the driver's own error may hold a secret."""
        try:
            yield
        except (errors.Error, OSError) as error:
            raise _severity(error)(f"Snowflake: {self._without_secrets(str(error))}") from None

    def _without_secrets(self, text: str) -> str:
        for key, value in self.options.items():
            if isinstance(value, str) and (key == "private_key" or key.endswith(_SECRET_WORDS)):
                text = text.replace(value, "***")
        return text


def _typed(key: str, text: str) -> Any:
    if key.endswith(("port", "timeout")) and text.isdecimal():
        return int(text)
    return (
        text if key in ("password", "private_key_file_pwd") else {"true": True, "false": False}.get(text.lower(), text)
    )


def _severity(error: Exception) -> type[EngineError]:
    if getattr(error, "errno", None) == _TOO_MANY_WAITERS:
        return RejectedError
    return TransientError if isinstance(error, _SERVICE_ERRORS) else EngineError
