"""Replay Parquet dumps through dlt's scd2 merge on its Arrow path, and print the number of versions."""

import sys
from datetime import UTC, datetime
from pathlib import Path

import dlt
import duckdb

pipeline = dlt.pipeline(
    "replay", pipelines_dir="pipelines", destination=dlt.destinations.duckdb("out.duckdb"), dataset_name="history"
)
for folder in sorted(Path(sys.argv[1]).iterdir()):
    # dlt makes no row hash for Arrow tables, and its own helper for that goes through pandas, which is slower.
    dump = f"select *, md5(dump::varchar) as row_hash from read_parquet('{folder}/*.parquet') as dump"
    disposition = {
        "disposition": "merge",
        "strategy": "scd2",
        "row_version_column_name": "row_hash",
        "boundary_timestamp": datetime.strptime(folder.name, "%Y%m%d").replace(tzinfo=UTC),
    }
    rows = dlt.resource([duckdb.sql(dump).to_arrow_table()], name="members", write_disposition=disposition)
    pipeline.run(rows, loader_file_format="parquet")
with pipeline.sql_client() as client:
    print(client.execute_sql("select count(*) from members")[0][0])
