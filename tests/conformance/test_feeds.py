"""A headerless CSV feed picked by position, and a Parquet feed with casts."""

import io
import json
from collections import Counter
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dayfold
from tests.projects import Shop

FIRST, SECOND = date(2024, 1, 1), date(2024, 1, 2)


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


FILES = {
    "orders/20240101/a.csv": b"1|x|03.04.2024|9.5\n1|x|03.04.2024|9.5\n",
    "orders/20240102/a.csv": b"2|x|NULL|1\n",
    "orders_eu/20240101/a.csv": b"9|x|NULL|9\n",
    "stock/20240101/a.parquet": parquet(sku=[7], since=["2024-03-04"], units=[1]),
}
ORDERS = [(1, Decimal("9.5"), date(2024, 4, 3), FIRST)] * 2 + [(2, 1, None, SECOND)]


@pytest.fixture
def shop(lake, tmp_path):
    target = {"db": lake.db, "schema": lake.schema, "files": "${FILES:-data}"}
    shop = Shop(tmp_path, json.dumps({"targets": {"dev": target}}))
    columns = [("id", "$1", "integer"), ("amount", "$4", "decimal(9,2)"), ("due", "$3", "date")]
    shop.feed(
        "orders",
        format={"header": False, "nulls": "NULL", "date_formats": "%d.%m.%Y"},
        columns=[{"name": name, "from": place, "type": type_} for name, place, type_ in columns],
    )
    shop.feed("stock", types={"sku": "text", "since": "date"})
    return shop


def test_feeds_load_from_a_folder_and_their_columns_grow(shop, lake):
    for name, content in FILES.items():
        shop.write(f"data/{name}", content)
    assert shop.loaded() == {"orders": [1, 2], "stock": [1]}
    assert lake.rows("orders", "id", "amount", "due", "_day") == Counter(ORDERS)
    shop.days(None, parquet(sku=[8], units=[2], note=["it's"]), feed="stock", file="a.parquet")
    assert shop.loaded() == {"stock": [2]}
    shop.days(None, None, parquet(sku=[9], units=[Decimal("2.5")]), feed="stock", file="a.parquet")
    assert shop.loaded("stock") == {"stock": [3]}
    assert lake.rows("stock", "sku", "since", "units", "note") == Counter(
        [("7", date(2024, 3, 4), 1, None), ("8", None, 2, "it's"), ("9", None, Decimal("2.5"), None)]
    )


def test_a_feeds_empty_day_is_a_dump_of_its_table(shop, lake):
    shop.days("sku\n7\n", "sku\n", feed="stock")
    shop.load("stock", accept=SECOND)
    dayfold.fold(f"table:{lake['stock']}", "sku", day_column="_day", into=lake["h"], accept=SECOND, db=lake.db)
    assert [dayfold.asof(lake["h"], day, db=lake.db).num_rows for day in (FIRST, SECOND)] == [1, 0]


def test_feeds_load_from_s3_and_a_corrected_day_replaces_the_old(shop, lake, bucket, monkeypatch):
    root = f"lake/{lake.schema}"
    monkeypatch.setenv("FILES", f"s3://{root}")
    bucket.pipe({f"{root}/{name}": content for name, content in FILES.items()})
    assert shop.loaded() == {"orders": [1, 2], "stock": [1]}
    assert lake.rows("stock", "sku", "since", "_file") == Counter([("7", date(2024, 3, 4), "20240101/a.parquet")])
    bucket.pipe({f"{root}/orders/20240101/a.csv": b"3|x|03.04.2024|0.25\n", f"{root}/orders/20240102/a.csv": b"2|x||1.005\n"})
    assert "20240102/a.csv, line 1: '1.005' in amount does not fit" in shop.failure()
    corrected = (3, Decimal("0.25"), date(2024, 4, 3), FIRST)
    assert lake.rows("orders", "id", "amount", "due", "_day") == Counter([corrected, ORDERS[2]])
