"""What an engine is asked to read by itself. A folder stands in for the bucket, and DuckDB for the engine."""

from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dayfold.engines import Session
from dayfold.engines.duckdb import DuckDB
from dayfold.model.types import DATE, INTEGER, TEXT, widen_schemas
from dayfold.sources import ColumnMapping, ReadOptions, SourceSpec
from dayfold.sources.listing import Bucket
from dayfold.sources.remote_files import DirectReader
from dayfold.sql import name, sql, verbatim


class ReadsStores(DuckDB):
    def read_remote(self, files):
        paths = [url.removeprefix("file://") for url in files.urls]
        if not files.csv:
            return self.scratch(verbatim(f"from read_parquet({paths})"), "rows", "Hold the rows.")
        columns = {column.name: self.dialect.type_name(column.type) for column in files.schema}
        return self.scratch(
            verbatim(f"from read_csv({paths}, columns = {columns}, header = true)"), "rows", "Hold the rows."
        )


@pytest.fixture
def reader(folder, tmp_path):
    with ReadsStores(":memory:", Session()) as engine:
        bucket, spec = Bucket(f"file://{folder.path}"), SourceSpec(str(folder.path))
        yield lambda **reading: DirectReader(engine, bucket, spec, ReadOptions(**reading), tmp_path)


def test_parquet_dumps_are_reduced_in_the_engine(folder, reader):
    for day, values in enumerate([["a", "b"], ["a", "c"]], 1):
        pq.write_table(pa.table({"id": [1, 2], "v": values}), folder.write(f"2024010{day}.parquet"))
    direct, dumps = reader(), folder.source().dumps()
    batch = direct.batch(dumps)

    def rows(moments):
        table = batch.distinct_rows(widen_schemas(batch.schemas.values()), moments)
        return sorted(direct.engine.fetch(sql("select * from :table", table=table)))

    assert rows(list(batch.schemas)) == [(1, "a", 0b11), (2, "b", 0b01), (2, "c", 0b10)]
    assert rows([dumps[1].moment]) == [(1, "a", 0b10), (2, "c", 0b10)]
    [file] = reader(types={"id": TEXT}).files(dumps[0])
    assert [(column.name, column.type) for column in file.schema] == [("id", TEXT), ("v", TEXT)]
    assert reader(types={"v": INTEGER}).files(dumps[0]) is None


def test_csv_is_read_in_the_engine_only_if_it_is_plain_and_declared(folder, reader):
    folder.days("id,born\n1,2000-01-02\n", "Members\n\nid,born\n1,2000-01-02\n")
    plain, titled = folder.source().dumps()
    picks = (ColumnMapping("since", "$2"), ColumnMapping("id", "id"))
    direct = reader(picks=picks, types={"since": DATE, "id": INTEGER})
    [file] = direct.files(plain)
    columns = [name(file.stored[key].name) for key in ("since", "id")]
    assert direct.engine.fetch(sql("select :columns from :t", columns=columns, t=file.table)) == [(date(2000, 1, 2), 1)]
    assert direct.files(titled) is None
    assert reader(picks=picks).files(plain) is None
    assert direct.batch([plain]) is None
