"""Results that are too large for memory, as a series of small Arrow tables."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

_CHUNK_CELLS = 500_000


def chunk_rows(columns: int) -> int:
    return max(1, _CHUNK_CELLS // columns)


def with_same_types(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """For a driver that types each chunk by its values. The chunks wait on disk until the last one has been seen."""
    import pyarrow as pa

    with tempfile.TemporaryDirectory(prefix="dayfold-") as folder:
        paths, schemas = [], []
        for number, chunk in enumerate(chunks):
            paths.append(str(Path(folder, str(number))))
            schemas.append(chunk.schema)
            with pa.ipc.new_stream(paths[-1], chunk.schema) as writer:
                writer.write_table(chunk)
        common = pa.schema(map(_common_field, zip(*schemas, strict=True)))
        for path in paths:
            with pa.OSFile(path) as file:
                yield pa.ipc.open_stream(file).read_all().cast(common)
            Path(path).unlink()


def _common_field(fields: Sequence[pa.Field]) -> pa.Field:
    """Text holds what no other type does, such as dates among which one is `infinity`."""
    import pyarrow as pa

    try:
        return pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive").field(0)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return fields[0].with_type(pa.string())
