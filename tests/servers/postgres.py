"""A real PostgreSQL server in a temporary folder, used through a role that is no superuser."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.servers import free_port


def programs():
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert found, "PostgreSQL's server is not installed; `make test-engines` installs it."
    return Path(found).resolve().parent


@contextmanager
def serve(folder, settings="-c fsync=off"):
    # The server refuses to run as root, and no other user can enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="dayfold-postgres-") as home:
        if user:
            shutil.chown(home, user)

        def run(program, *arguments):
            subprocess.run([programs() / program, *arguments], user=user, cwd=home, check=True, stdout=subprocess.PIPE)

        port = str(free_port())
        # A zone far from UTC shows up any statement that depends on the server's.
        options = f"-h 127.0.0.1 -p {port} -k {home} -c timezone=Pacific/Auckland {settings}"
        run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync")
        run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")
        try:
            setup = ["-c", "create role dayfold login createrole", "-c", "create database dayfold owner dayfold"]
            run("psql", "-h", "127.0.0.1", "-p", port, "-U", "postgres", "-X", *setup)
            yield f"postgresql://dayfold@127.0.0.1:{port}/dayfold"
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
