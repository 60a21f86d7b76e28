"""Posting to a webhook. Its URL is a secret, so no message here repeats it or what a library said of it."""

import html
import json
import threading
import time
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from dayfold.model.errors import DayfoldError, UsageError

SECONDS = 10.0  # for one post, with all its attempts
_ATTEMPTS = 3
_MOST_LINES, _MOST_LINE_LENGTH = 30, 1_000  # Slack cuts a message off at 40,000 characters
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")


@dataclass(frozen=True)
class Alert:
    kind: str  # failure, late, arrived, bad_dump or drift
    node: str
    text: str
    identity: str  # what stays the same when a later run finds the same thing; it is never posted
    facts: Mapping[str, object] = field(default_factory=dict)


class UndeliveredError(DayfoldError):
    """The webhook did not take the post."""


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    format: str | None = None  # slack or json; by default, as the host suggests

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_sound = False
        if not is_sound:
            raise UsageError("The webhook is not an http:// or https:// URL.")
        if self.format not in (None, "slack", "json"):
            raise UsageError(f"The webhook's format is slack or json, not {self.format!r}.")

    @classmethod
    def at(cls, url: str | None, format_: str | None = None) -> "Webhook | None":
        return cls(url.strip(), format_) if url and url.strip() else None

    def post(self, alerts: Sequence[Alert]) -> None:
        """One message for them all. A socket's timeout bounds neither a name lookup nor an answer that trickles in."""
        body = json.dumps(self._payload(alerts), default=str).encode()
        outcome = [f"it did not answer within {SECONDS:g} s"]
        sender = threading.Thread(target=lambda: outcome.append(self._deliver(body)), daemon=True)
        sender.start()
        sender.join(SECONDS)
        if problem := outcome[-1]:
            raise UndeliveredError(problem)

    def _payload(self, alerts: Sequence[Alert]) -> dict[str, object]:
        lines = [alert.text[:_MOST_LINE_LENGTH] for alert in alerts[:_MOST_LINES]]
        if len(alerts) > _MOST_LINES:
            lines.append(f"and {len(alerts) - _MOST_LINES:,} more")
        text = "\n".join(lines)
        if self.format == "slack" or (not self.format and urlsplit(self.url).hostname in _SLACK_HOSTS):
            # Unescaped, a column named <!channel> would notify everyone.
            return {"text": html.escape(text, quote=False), "mrkdwn": False}
        return {"text": text, "events": [{"kind": a.kind, "node": a.node, "text": a.text, **a.facts} for a in alerts]}

    def _deliver(self, body: bytes) -> str:
        """What went wrong, if anything. Only a refusal is tried again: after any other fault the post may be in."""
        deadline = time.monotonic() + SECONDS
        for _ in range(_ATTEMPTS):
            try:
                status, retry_after = self._send(body)
            except Exception as error:
                return f"it could not be reached ({type(getattr(error, 'reason', error)).__name__})"
            pause = float(retry_after) if retry_after.isdecimal() else 1
            if status not in (429, 503) or time.monotonic() + pause > deadline - 1:
                break
            time.sleep(pause)
        return "" if 200 <= status < 300 else f"it answered with status {status}"

    def _send(self, body: bytes) -> tuple[int, str]:
        from urllib import request

        parts = urlsplit(self.url)
        login, _, host = parts.netloc.rpartition("@")
        headers = {"Content-Type": "application/json", "User-Agent": "dayfold"}
        if login:
            headers["Authorization"] = f"Basic {b64encode(unquote(login).encode()).decode()}"
        # The usual opener would follow a redirect with a GET, and so drop the message without a word.
        opener = request.OpenerDirector()
        for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler()):
            opener.add_handler(handler)
        message = request.Request(parts._replace(netloc=host).geturl(), body, headers)
        with opener.open(message, timeout=SECONDS) as answer:
            return answer.status, answer.headers.get("Retry-After", "")
