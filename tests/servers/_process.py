"""An emulator in a process of its own, so that it shares no library with the code under test."""

import socket
import subprocess
import time
from contextlib import contextmanager


@contextmanager
def listening(command, port, folder):
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen([*map(str, command)], stdout=output, stderr=output, cwd=folder)
    try:
        deadline = time.monotonic() + 120
        while not _answers(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        server.kill()
        server.wait()


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
