"""What a spark:// or sc:// URL says."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from dayfold.model.errors import UsageError

_SECRET = re.compile(r"secret|password|token|credential|authorization|[._-]key|sas", re.IGNORECASE)
_FORMS = (
    "Write spark://, spark://local[4], spark://yarn, spark://HOST:PORT or sc://HOST:PORT, "
    "with any Spark settings after it as ?name=value&name=value."
)


@dataclass(frozen=True)
class Address:
    remote: str | None = field(repr=False)  # Spark Connect's connection string
    settings: Mapping[str, str] = field(repr=False)  # the master among them

    @classmethod
    def parse(cls, url: str) -> "Address":
        scheme, _, rest = url.partition("://")
        place, _, query = rest.partition("?")
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        if not all(name and equals for name, equals, _ in pairs):
            raise UsageError(f"A setting in the Spark URL lacks its name or value. {_FORMS}")
        settings = {unquote(name): unquote(value) for name, _, value in pairs}
        if scheme.lower() == "sc":
            if not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/(;[^;=]+=[^;=]*)*)?", place):
                raise UsageError(
                    "A Spark Connect URL is sc://HOST:PORT or sc://HOST:PORT/;name=value;name=value, "
                    "with any = or ; in a value written as %3D or %3B."
                )
            return cls(f"sc://{place}", settings)
        master = unquote(place).rstrip("/")
        if re.fullmatch(r"yarn|local(-cluster)?(\[[0-9*, ]+\])?", master):
            settings["spark.master"] = master
        elif re.fullmatch(r"[^/@]+:[0-9]+", master):
            settings["spark.master"] = f"spark://{master}"
        elif master:
            raise UsageError(f"The Spark URL names no master that Spark knows. {_FORMS}")
        return cls(None, settings)

    @property
    def open_settings(self) -> dict[str, str]:
        """Those that may stand on a command line."""
        return {name: value for name, value in self.settings.items() if not _SECRET.search(name)}

    def redacted(self, message: str) -> str:
        parameters = [part.partition("=")[::2] for part in (self.remote or "").split(";")[1:]]
        hidden = {value for name, value in (*self.settings.items(), *parameters) if _SECRET.search(name)}
        for secret in sorted(filter(None, hidden | set(map(unquote, hidden))), key=len, reverse=True):
            message = message.replace(secret, "***")
        return message
