"""The least that an exact fold of Parquet dumps costs: distinct rows with their dumps as bits, written to a file.

    bare_aggregate.py FOLDER [IGNORED_COLUMN]

It finds no versions, and has no ids, guards or ledger.
"""

import sys
import tempfile
from pathlib import Path

import duckdb

folder, *ignored = filter(None, sys.argv[1:])
files = sorted(map(str, Path(folder).glob("*/*")))
with tempfile.TemporaryDirectory() as scratch, duckdb.connect(f"{scratch}/out.duckdb") as db:
    db.execute("set enable_progress_bar = false; set preserve_insertion_order = false")
    columns = ", ".join(name for name in db.read_parquet(files[0]).columns if name not in ignored)
    for start in range(0, len(files), 62):
        query = f"select {columns}, bit_or(1::bigint << file_index::int) from read_parquet($1) group by all"
        db.execute(f"create table rows_{start} as {query}", [files[start : start + 62]])
