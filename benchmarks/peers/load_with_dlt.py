"""Load dated CSV files through dlt on its Arrow path, and print the number of rows.

Its DuckDB destination cannot be handed the CSV files as they are.
"""

import sys
from pathlib import Path

import dlt
from pyarrow import csv


@dlt.resource
def members():
    for file in sorted(Path(sys.argv[1]).glob("*/*.csv")):
        yield csv.read_csv(file)


pipeline = dlt.pipeline(
    "load", pipelines_dir="pipelines", destination=dlt.destinations.duckdb("out.duckdb"), dataset_name="raw"
)
pipeline.run(members(), loader_file_format="parquet")
with pipeline.sql_client() as client:
    print(client.execute_sql("select count(*) from members")[0][0])
