import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.series import Series


@pytest.fixture
def series(tmp_path):
    return Series(tmp_path)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = server.answers.pop(0) if server.answers else 200
        if status is None:
            server.closing.wait()
            return
        if status == 200:
            server.posts.append(body)
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.answers, server.closing = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/services/s3cret"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()
