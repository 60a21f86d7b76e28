"""Load dated CSV files through dlt, and print the number of rows.

Of its ways to take CSV, handing it Arrow tables is one, and having it pass the files on untouched is the other.
"""

import sys
from pathlib import Path

import dlt
from pyarrow import csv

files, way = sorted(Path(sys.argv[1]).glob("*/*.csv")), sys.argv[2]


@dlt.resource(name="members")
def as_arrow():
    for file in files:
        yield csv.read_csv(file)


@dlt.resource(name="members")
def as_files():
    from dlt.common.libs.pyarrow import py_arrow_to_table_schema_columns

    columns = py_arrow_to_table_schema_columns(csv.open_csv(files[0]).schema)
    for file in files:
        yield dlt.mark.with_file_import(str(file), "csv", hints=dlt.mark.make_hints(columns=columns))


pipeline = dlt.pipeline(
    "load", pipelines_dir="pipelines", destination=dlt.destinations.duckdb("out.duckdb"), dataset_name="raw"
)
pipeline.run(as_arrow() if way == "arrow" else as_files(), loader_file_format="parquet" if way == "arrow" else "csv")
with pipeline.sql_client() as client:
    print(client.execute_sql("select count(*) from members")[0][0])
