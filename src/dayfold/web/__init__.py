"""The page: a front end that only reads, through the public API."""

import os
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Self

from dayfold.model.days import DayLike
from dayfold.model.errors import UsageError
from dayfold.web.answers import Answers
from dayfold.web.document import document
from dayfold.web.server import PageServer

__all__ = ["Page", "ui"]


@dataclass(frozen=True)
class Page:
    """A written page, or one that is served until it is closed or the program ends."""

    url: str
    _server: PageServer | None = None
    _thread: Thread | None = None

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def ui(
    *,
    out: str | os.PathLike[str] | None = None,
    port: int = 8365,
    from_: DayLike | None = None,
    to: DayLike | None = None,
    project: str | os.PathLike[str] | None = None,
    target: str | None = None,
) -> Page:
    """Serve a project's page on 127.0.0.1 from another thread or, with `out`, write it as one self-contained file."""
    answers = Answers(project, target, {"from_": from_, "to": to}, served=out is None)
    if out is not None:
        return Page(_written(Path(out), answers))
    server = PageServer(answers, port)
    thread = Thread(target=server.serve_forever, kwargs={"poll_interval": 0.1}, daemon=True)
    thread.start()
    return Page(server.url, server, thread)


def _written(path: Path, answers: Answers) -> str:
    if path.suffix.lower() not in (".html", ".htm"):  # nor is a database or a dump written over by a slip
        raise UsageError(f"--out {path}: a browser needs the name to end in .html.")
    overview = answers.overview()
    page = document(overview, answers.of_all(overview["nodes"]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(page)
    return path.resolve().as_uri()
