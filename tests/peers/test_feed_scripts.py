"""A dry run for each kind of target. Nothing listens at these addresses."""

import json

import pytest

from tests.projects import Shop
from tests.servers import free_port


@pytest.mark.parametrize(
    ("db", "said"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{port}/shop", 'COPY "raw"."t"'),
        ("snowflake://me:hunter2@acme/shop?host=127.0.0.1&port={port}", "COPY INTO"),
        ("bigquery://shop/main?endpoint=http://127.0.0.1:{port}", "PARTITION BY `_day`"),
        ("sc://127.0.0.1:{port}", "REPLACE WHERE"),
    ],
)
def test_the_sql_is_printed_without_connecting(tmp_path, db, said):
    shop = Shop(tmp_path, json.dumps({"targets": {"prod": {"db": db.format(port=free_port())}}}))
    shop.feed()
    shop.days("id\n1\n")
    ran = shop.cli("load", "--dry-run")
    assert (ran.exit_code, "hunter2" in ran.output) == (0, False), ran.output
    assert said in ran.stdout
    assert "CREATE TABLE IF NOT EXISTS" in ran.stdout


def test_snowflake_copies_from_its_stage(tmp_path, bucket):
    db = f"snowflake://me@acme/shop?host=127.0.0.1&port={free_port()}"
    target = {"db": db, "files": "s3://lake/drops", "stage": "raw.drops", "role": "loader"}
    shop = Shop(tmp_path, json.dumps({"targets": {"prod": target}}))
    shop.feed(format={"header": False}, columns=[{"name": "id", "type": "integer"}])
    bucket.pipe_file("lake/drops/t/20240101/a.csv", b"1,x\n")
    assert """FROM @"RAW"."DROPS"/ FILES = ('t/20240101/a.csv')""" in shop.cli("load", "--dry-run").stdout
