"""Dated files in S3, on the moto emulator."""

import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dayfold

pytestmark = pytest.mark.xdist_group("s3")


def test_a_prefix_is_folded_and_a_corrected_object_repairs_it(bucket, tmp_path):
    pq.write_table(pa.table({"id": [1], "v": ["b"]}), parquet := io.BytesIO())
    bucket.pipe_file("lake/members/20240101/a [1].csv.gz", gzip.compress(b"id,v\n1,a\n"))
    bucket.pipe_file("lake/members/20240101/_SUCCESS", b"")
    bucket.pipe_file("lake/members/20240102/a.parquet", parquet.getvalue())
    bucket.pipe_file("lake/members_eu/20240102/a.csv", b"id,v\n2,z\n")
    db = tmp_path / "t.duckdb"

    def values(source, into):
        dayfold.fold(source, "id", db=db, into=into)
        return [dayfold.asof(into, day, db=db)["v"].to_pylist() for day in ("2024-01-01", "2024-01-02")]

    assert values("s3://lake/members/", "h") == [["a"], ["b"]]
    bucket.pipe_file("lake/members/20240101/a [1].csv.gz", gzip.compress(b"id,v\n1,c\n"))
    assert values("s3://lake/members/", "h") == [["c"], ["b"]]
    assert values("s3://lake/members/{date}/*.gz", "by_pattern") == [["c"], ["c"]]
    assert values("s3://lake/members/20240102/a.parquet", "one_file") == [[], ["b"]]


def test_a_missing_driver_names_its_extra(monkeypatch, tmp_path):
    import fsspec

    def missing(url, **options):
        raise ImportError(url)

    monkeypatch.setattr(fsspec, "url_to_fs", missing)
    with pytest.raises(dayfold.DayfoldError, match="`gcs` extra"):
        dayfold.fold("gs://lake/members", "id", db=tmp_path / "t.duckdb")
