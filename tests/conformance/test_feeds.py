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
from dayfold.engines import Session, connect
from dayfold.model.names import TableName
from dayfold.sql import name, sql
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
        columns=[{"name": named, "from": place, "type": type_} for named, place, type_ in columns],
    )
    shop.feed("stock", types={"sku": "text", "since": "date"})
    return shop


def test_feeds_load_from_a_folder_and_their_columns_grow(shop, lake):
    for path, content in FILES.items():
        shop.write(f"data/{path}", content)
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
    bucket.pipe({f"{root}/{path}": content for path, content in FILES.items()})
    assert shop.loaded() == {"orders": [1, 2], "stock": [1]}
    assert lake.rows("stock", "sku", "since", "_file") == Counter([("7", date(2024, 3, 4), "20240101/a.parquet")])
    bucket.pipe(
        {f"{root}/orders/20240101/a.csv": b"3|x|03.04.2024|0.25\n", f"{root}/orders/20240102/a.csv": b"2|x||1.005\n"}
    )
    assert "20240102/a.csv, line 1: '1.005' in amount does not fit" in shop.failure()
    corrected = (3, Decimal("0.25"), date(2024, 4, 3), FIRST)
    assert lake.rows("orders", "id", "amount", "due", "_day") == Counter([corrected, ORDERS[2]])


def stock(lake, *columns):
    return sorted(lake.rows("stock", *columns).elements())


def test_a_feed_confirms_holds_replaces_and_undoes_its_days(shop, lake):
    nested = {"tags": [["x"], []], "box": [{"w": 1.5}, None]}
    shop.days(*[parquet(sku=[1, 2], units=[5, 6], **nested)] * 3, feed="stock", file="a.parquet")
    shop.load("stock")
    columns = ("_day", "sku", "units", "_file", "_loaded_at")
    first = stock(lake, *columns)
    (shop.root / "data/stock/20240101/a.parquet").rename(shop.root / "data/stock/20240101/b.parquet")
    emptied, corrected = (parquet(sku=[1, 2], units=units, **nested) for units in ([None, None], [5, 7]))
    shop.days(None, emptied, corrected, feed="stock", file="a.parquet")
    result = shop.load("stock").feed("stock")
    assert [[day.day for day in days] for days in (result.unchanged, result.held, result.loaded)] == [[1], [2], [3]]
    assert stock(lake, *columns)[:4] == first[:4]
    assert stock(lake, "units") == [(5,), (5,), (5,), (6,), (6,), (7,)]
    dayfold.undo(lake["stock"], project=shop.root)
    assert stock(lake, *columns) == first
    shop.days(None, None, corrected, feed="stock", file="a.parquet")
    assert shop.loaded("stock") == {}


def test_a_feeds_column_is_renamed_in_the_days_whose_files_are_gone(shop, lake):
    path = shop.write("data/stock/20240101/a.csv", "sku,units\n1,5\n")
    shop.load("stock")
    path.unlink()
    shop.feed("stock", types={"sku": "text"}, rename={"units": "count"})
    shop.days(None, "sku,units\n2,6\n", feed="stock")
    shop.load("stock")
    assert stock(lake, "sku", "count") == [("1", 5), ("2", 6)]
    for _ in range(2):
        dayfold.undo(lake["stock"], project=shop.root)
    assert stock(lake, "sku", "units") == [("1", 5)]


def test_a_feed_waits_for_rows_and_stops_at_a_table_that_lost_some(shop, lake):
    shop.days("sku\n1\n", "sku\n2\n3\n", "sku\n", feed="stock")
    with pytest.raises(dayfold.LoadWaitingError, match="2024-01-03 waits"):
        shop.load("stock")
    with connect(lake.db, Session()) as engine:
        table, sku = engine.resolve(TableName.parse(lake["stock"])), name(engine.dialect.column_name("sku"))
        engine.execute(sql("delete from :table where :sku = '3'", table=table, sku=sku))
    shop.days(None, None, "sku\n4\n", feed="stock")
    assert "2024-01-02 has 1 row where dayfold wrote 2" in shop.failure("stock")
    assert shop.loaded("stock", take_over=True) == {"stock": [2, 3]}
    assert stock(lake, "sku") == [("1",), ("2",), ("3",), ("4",)]
