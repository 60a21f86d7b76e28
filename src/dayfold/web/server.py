"""Serving the page to this machine alone. Every request only reads."""

import re
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from dayfold.model.errors import DayfoldError, UsageError
from dayfold.web.answers import Answers
from dayfold.web.document import document, to_json

# Any port, since a tunnel may forward another. Any other name is a site that has pointed its own at this machine.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class PageServer(ThreadingHTTPServer):
    def __init__(self, answers: Answers, port: int) -> None:
        self.answers = answers
        self.overview = answers.overview()  # the latest, with which the page opens while it asks for a newer
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise DayfoldError(f"Port {port} cannot be used: {error}. Give another --port, or 0 for any.") from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 60

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        is_from_elsewhere = self.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")) or (is_from_elsewhere and address.path != "/"):
            return self._refuse(HTTPStatus.FORBIDDEN, f"This page is served at {self.server.url} alone.")
        try:
            self._answer(address.path, parse_qs(address.query, keep_blank_values=True))
        except UsageError as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except (DayfoldError, OSError) as error:
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, str(error))

    def _answer(self, path: str, query: dict[str, list[str]]) -> None:
        server, node = self.server, query.get("node", [""])[0]
        answer: object
        match path:
            case "/":
                return self._send(HTTPStatus.OK, "text/html", document(server.overview))
            case "/overview":
                server.answers.reread()
                answer = server.overview = server.answers.overview()
            case "/attempts":
                answer = server.answers.attempts(node)
            case "/churn":
                answer = server.answers.churn(node)
            case "/trace":
                answer = server.answers.trace(node, query.get("key", []))
            case _:
                return self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")
        return self._send(HTTPStatus.OK, "application/json", to_json(answer))

    def _refuse(self, status: HTTPStatus, why: str) -> None:
        self._send(status, "text/plain", why.encode(errors="replace"))

    def _send(self, status: HTTPStatus, media_type: str, body: bytes) -> None:
        self.send_response(status)
        headers = {"Content-Type": f"{media_type}; charset=utf-8", "Content-Length": str(len(body)), **_HEADERS}
        for name, value in headers.items():
            self.send_header(name, value)
        with suppress(ConnectionError):  # the reader has moved on
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        """Requests are not logged: they hold keys of the user's rows."""
