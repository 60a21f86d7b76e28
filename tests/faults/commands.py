"""The command line in a process of its own, forked from one that has made the imports."""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from dayfold.cli import main

_PRELOADED = [
    *(f"dayfold.api.{module}" for module in ("history", "feeds", "runs", "drift")),
    *("dayfold.cli", "dayfold.engines.duckdb", "dayfold.engines.postgres", "dayfold.sources.files"),
    *("jinja2.sandbox", "pyarrow", "pytest", "sqlglot.dialects.duckdb", "sqlglot.dialects.postgres"),
]


@dataclass(frozen=True)
class Ended:
    status: int  # negative for a signal
    out: str
    err: str

    @property
    def said(self):
        return self.out + self.err


class Command:
    """Starts at once. `limits` are rlimits, and `prepare` is called in the child before the command."""

    def __init__(self, folder, *arguments, env=None, limits=None, prepare=None):
        processes = multiprocessing.get_context("forkserver")
        processes.set_forkserver_preload(_PRELOADED)
        self._outputs = tempfile.TemporaryDirectory()
        given = folder, [*map(str, arguments)], {**os.environ, **(env or {})}, limits or {}, prepare, self._outputs.name
        self.process = processes.Process(target=_run, args=given, daemon=True)
        self.process.start()

    def lasts(self, seconds):
        self.process.join(seconds)
        return self.process.is_alive()

    def signal(self, number):
        if self.process.is_alive():
            os.kill(self.process.pid, number)

    def ended(self):
        """However it ends, it must not be with a traceback."""
        assert not self.lasts(300), "It hangs."
        with self._outputs as folder:
            paths = Path(folder, "1"), Path(folder, "2")
            texts = [path.read_text(errors="replace") if path.exists() else "" for path in paths]
        assert "Traceback" not in texts[1] and "Exception ignored" not in texts[1], texts[1]
        return Ended(self.process.exitcode, *texts)


def _run(folder, arguments, env, limits, prepare, outputs):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is meant for the command, and not for this wrapping
    for descriptor in (1, 2):
        os.dup2(os.open(Path(outputs, str(descriptor)), os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(folder)
    os.environ.update(env)
    tempfile.tempdir = env.get("TMPDIR", outputs)  # so that what a killed run leaves is cleared away
    for limit, most in limits.items():
        resource.setrlimit(limit, (most, most))
    if prepare:
        prepare()
    sys.argv = ["dayfold", *arguments]
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        main()
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
