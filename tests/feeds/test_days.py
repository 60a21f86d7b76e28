"""Which days are loaded, and that each is replaced as a whole or not at all."""

import json
import threading
from datetime import date, datetime

import pytest

import dayfold
from dayfold.model.events import Statement


def test_an_empty_spec_loads_its_own_days_once_and_a_correction_replaces_them(shop):
    shop.feed("orders")
    shop.days("id,v\n1,a\n1,a\n", "id,v\n2,b\n", feed="orders")
    shop.write("data/orders/20240102/b.csv", "v;id\nc;3\n")
    for stray in ("orders_eu/20240101/a.csv", "orders/20240101_old/a.csv", "orders/20240101/_SUCCESS"):
        shop.write(f"data/{stray}", "id,v\n9,z\n")
    assert shop.load().feed("orders").loaded == {datetime(2024, 1, 1): 2, datetime(2024, 1, 2): 2}
    first = [(1, "a", date(2024, 1, 1), "20240101/a.csv")] * 2
    second = [(2, "b", date(2024, 1, 2), "20240102/a.csv"), (3, "c", date(2024, 1, 2), "20240102/b.csv")]
    assert shop.loaded() == {}
    assert shop.loaded(force=True) == {}
    assert shop.rows("id, v, _day, _file", "orders") == first + second
    assert shop.rows("count(_loaded_at)", "orders") == [(4,)]

    shop.days("id,v\n7,fixed\n", feed="orders")
    assert shop.loaded() == {"orders": [1]}
    assert shop.rows("id", "orders") == [(2,), (3,), (7,)]


def test_days_are_chosen_for_all_feeds_or_for_each(shop):
    for feed in "ab":
        shop.feed(feed)
        shop.days(*["id\n1\n"] * (6 if feed == "a" else 5), feed=feed)
    assert shop.loaded(latest=True) == {"a": [6], "b": [5]}
    assert shop.loaded("a=20240101,2024-01-03", "b", day=20240102) == {"a": [1, 3], "b": [2]}
    assert shop.loaded("a=20240101..20240102") == {"a": [2]}
    assert shop.loaded(from_="2024-01-04") == {"a": [4, 5], "b": [4]}
    assert shop.loaded() == {"b": [1, 3]}
    with pytest.raises(dayfold.UsageError, match=r"no feed raw\.aa\. Did you mean raw\.a"):
        shop.load("raw.aa")


def test_a_day_that_was_asked_for_and_is_not_there_exits_75(shop):
    shop.feed()
    shop.write("data/t/2024-01-01/a.csv", "id\n1\n")
    nothing = shop.cli("load")
    assert nothing.exit_code == 75
    assert "do not fit that path: 2024-01-01/a.csv" in nothing.stderr
    shop.days("id\n1\n", None, "id\n3\n")
    ran = shop.cli("load", "--from", "20240101", "--to", "20240105", "--format", "json")
    assert ran.exit_code == 75
    assert "no files for 2024-01-02" in ran.stderr
    assert "no files from 2024-01-04 up to 2024-01-05" in ran.stderr
    assert json.loads(ran.stdout)["feeds"][0]["loaded"] == {"2024-01-01": 1, "2024-01-03": 1}
    assert (shop.cli("load").exit_code, shop.cli("load", "t=20240102").exit_code) == (0, 75)


@pytest.mark.parametrize(
    ("path", "marker", "files"),
    [
        ("t/{date}", "_SUCCESS", ["t/{}/part=1/a.csv", "t/{}/_SUCCESS"]),
        ("t/{date}", "finished.txt", ["t/{}/a.csv", "t/{}/finished.txt"]),
        ("t_{date}.csv", "t_{date}.ok", ["t_{}.csv", "t_{}.ok"]),
    ],
)
def test_a_feed_waits_for_its_marker(shop, path, marker, files):
    shop.feed(path=path, wait_for=marker)
    for day, file in [(20240101, 0), (20240101, 1), (20240102, 0)]:
        shop.write("data/" + files[file].format(day), "id\n1\n")
    assert shop.loaded(latest=True) == {"t": [1]}
    assert f"has no {marker} for 2024-01-02" in shop.failure(day=20240102)
    shop.write("data/" + files[1].format(20240102))
    assert shop.loaded() == {"t": [2]}
    assert shop.rows("id") == [(1,), (1,)]


def test_a_file_that_changes_while_it_is_read_is_not_recorded(shop):
    shop.feed()
    shop.days("id\n1\n", "id\n2\n")
    shop.load()
    shop.days("id\n11\n", "id\n22\n")

    written = []

    def meddle(event):
        if isinstance(event, Statement) and "dayfold_feed_rows" in event.text and not written:
            written.append(shop.write("data/t/20240101/a.csv", "id\n11\n111\n"))

    assert "2024-01-01: data/t/20240101/a.csv: it changed while it was read" in shop.failure(listener=meddle)
    assert shop.rows() == [(1,), (22,)]
    assert shop.loaded() == {"t": [1]}
    assert shop.rows() == [(11,), (22,), (111,)]


def test_feeds_load_side_by_side_and_a_bad_day_or_feed_stops_no_other(shop):
    for feed in ("good", "ragged", "taken"):
        shop.feed(feed)
        shop.days("id,v\n1,a\n", "id,v\n2,b\n", "id,v\n3,c\n", feed=feed)
    shop.days(None, "id,v\n2,b\n2,b,c\n", feed="ragged")
    shop.sql("create schema raw; create table raw.taken as select 'mine' as v")
    both = threading.Barrier(2, timeout=30)

    def meet(event):
        if getattr(event, "doing", "") == "loading days" and not event.done:
            both.wait()

    said = shop.failure(listener=meet)
    assert "ragged, 2024-01-02: data/ragged/20240102/a.csv, line 3: the row has 3 cells" in said
    assert "raw.taken is a table that dayfold did not make" in said
    assert (shop.rows("id", "good"), shop.rows("id", "ragged")) == ([(1,), (2,), (3,)], [(1,), (3,)])
    assert shop.rows("*", "taken") == [("mine",)]
    assert shop.cli("load", "ragged").exit_code == 1


def test_rows_are_not_lost_to_an_emptied_or_cleared_day_unless_it_is_accepted(shop):
    shop.feed(allow_empty=True)
    shop.days("id\n1\n", "id\n2\n", "id\n")
    cleared = shop.write("data/t/20240102/b.csv", "id\n3\n")
    assert shop.load().feed("t").loaded[datetime(2024, 1, 3)] == 0
    cleared.unlink()
    assert shop.load().feed("t").incomplete == [datetime(2024, 1, 2)]
    shop.days("")
    assert "it has 0 rows in place of the 1 that are stored" in shop.load().feed("t").held[datetime(2024, 1, 1)]
    assert shop.rows() == [(1,), (2,), (3,)]
    assert shop.loaded(accept=[20240101, 20240102]) == {"t": [1, 2]}
    assert shop.rows() == [(2,)]


def test_a_dropped_table_is_loaded_again_and_hourly_drops_make_one_day(shop):
    shop.feed(path="t/{date:%Y%m%d_%H}.csv", drops="add")
    for hour in ("03", "15"):
        shop.write(f"data/t/20240101_{hour}.csv", f"id\n{int(hour)}\n")
    shop.load()
    shop.sql("drop table raw.t")
    assert shop.loaded() == {"t": [1]}
    assert shop.rows("id, _day") == [(3, date(2024, 1, 1)), (15, date(2024, 1, 1))]


def test_a_dry_run_writes_nothing_and_its_sql_does_the_load(shop):
    shop.feed()
    shop.days("id,v\n1,a\n", "id,v\n2.5,it's\n")
    printed = shop.cli("load", "--dry-run")
    assert "would load 2024-01-01, 2024-01-02" in printed.stderr
    assert not (shop.root / "shop.duckdb").exists()
    shop.sql(printed.stdout)
    shop.sql(printed.stdout)
    assert shop.rows("id::text, v") == [("1.0", "a"), ("2.5", "it's")]


def test_drift_can_stop_a_day_until_it_is_accepted(shop):
    shop.feed(on_drift="stop_on_breaking")
    shop.days("id,v\n1,a\n", "id,v,w\n2,b,c\n", "id,w\n3,d\n")
    assert "go on with --accept 2024-01-03" in shop.failure().lower()
    assert shop.rows("id") == [(1,), (2,)]
    assert shop.loaded(accept=20240103) == {"t": [3]}


def test_a_day_with_none_of_the_tables_columns_fails_until_accepted(shop):
    shop.feed()
    shop.days("id,v\n1,a\n", "Bad Gateway\nTry again later\n", "id,w\n3,c\n")
    assert "20240102/a.csv: it has none of the table's columns" in shop.failure()
    assert list(shop.types()) == ["id", "v", "w"]
    assert shop.loaded(accept=["2024-01-02"]) == {"t": [2]}
