from contextlib import contextmanager


@contextmanager
def serve(folder):
    yield str(folder / "conformance.duckdb")
