"""local-bigquery, an emulator of BigQuery, reached through Google's own client, with ZetaSQL checking the SQL."""

from contextlib import contextmanager
from pathlib import Path

from tests.servers import free_port
from tests.servers._process import listening

PYTHON = Path(__file__).parents[2] / ".cache/bigquery/bin/python"


@contextmanager
def serve(folder):
    assert PYTHON.exists(), "local-bigquery is not installed; `make test-engines` installs it."
    port = free_port()
    with listening([PYTHON, Path(__file__).with_name("_bigquery"), port], port, folder):
        yield f"bigquery://local?endpoint=http://127.0.0.1:{port}"
    rejected = folder / "rejected.sql"
    assert not rejected.exists(), f"ZetaSQL refused what the emulator took:\n{rejected.read_text()}"
