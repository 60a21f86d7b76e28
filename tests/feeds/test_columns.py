"""Choosing, casting and widening columns, with nothing lost on the way."""

import io
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dayfold.model.events import Statement
from dayfold.readers import sampled

JHU = Path(__file__).parents[3] / "shared/data/jhu-daily"


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture
def guessing(monkeypatch):
    """Every file is large, and is typed by its first two rows."""
    monkeypatch.setattr(sampled, "SMALL_BYTES", 0)
    monkeypatch.setattr(sampled, "FIRST_ROWS", 2)


def test_a_shared_format_and_columns_by_position(shop):
    shop.write(
        "dayfold.yml",
        "targets: {dev: {db: shop.duckdb}}\n"
        "formats: {host: {separator: '|', encoding: cp932, header: false, nulls: [NULL, N/A], date_formats: DD.MM.YY}}",
    )
    columns = [{"name": "since", "from": "$3", "type": "date"}, {"name": "code", "from": "$1"}]
    shop.feed(format="host", columns=[*columns, {"name": "who", "from": "$2"}])
    shop.days("007|髙橋|03.04.24|x\n008|NULL|N/A|y\n".encode("cp932"), "009|a|04.13.24|z\n")
    assert "data/t/20240102/a.csv, line 1: '04.13.24' in since does not fit its declared type, date" in shop.failure()
    assert shop.rows() == [(date(2024, 4, 3), "007", "髙橋"), (None, "008", None)]
    assert list(shop.types()) == ["since", "code", "who"]


def test_date_formats_make_dates_of_the_columns_that_they_fit(shop):
    shop.feed(format={"date_formats": ["%m/%d/%Y", "%Y%m%d %H%M"]})
    shop.days("a,b,c\n03/04/2024,20240102 0930,03/04/2024\n,2024-01-03 10:00:00,soon\n")
    shop.load()
    assert shop.rows() == [
        (date(2024, 3, 4), datetime(2024, 1, 2, 9, 30), "03/04/2024"),
        (None, datetime(2024, 1, 3, 10), "soon"),
    ]


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv"])
def test_nested_paths(shop, kind):
    good = {
        "jsonl": '{"c": {"Zip": "01", "n": [5, 6]}}\n{"c": {"Zip": "x", "n": []}}',
        "csv": 'c\n"{""Zip"": ""01"", ""n"": [5, 6]}"\n"{""Zip"": ""x"", ""n"": []}"',
        "parquet": parquet(c=[{"Zip": "01", "n": [5, 6]}, {"Zip": "x", "n": []}]),
    }
    shop.days(good[kind], file=f"a.{kind}")
    shop.feed(columns=[{"name": "zip", "from": "c.Zip"}, {"name": "second", "from": "$1:c.n[1]"}])
    shop.load()
    assert shop.rows() == [("01", 6), ("x", None)]
    shop.feed(columns=[{"name": "zip", "from": "c.Zip", "type": "integer"}])
    assert f"a.{kind}, line {3 if kind == 'csv' else 2}: 'x' in zip does not fit" in shop.failure()
    shop.feed(columns=[{"name": "zip", "from": "c.zap"}])
    assert "it has no c.zap" in shop.failure()
    assert shop.rows() == [("01", 6), ("x", None)]


@pytest.mark.parametrize(
    ("type_", "value"),
    [("integer", "1.5"), ("decimal(4,2)", "1.239"), ("decimal(4,2)", "100"), ("date", "2024-02-30"), ("bool", "2")],
)
def test_a_value_that_does_not_fit_fails_its_day_alone(shop, guessing, type_, value):
    fitting = "2024-01-01" if type_ == "date" else "1"
    shop.feed(types={"v": type_})
    shop.days(f"id,v\n1,{fitting}\n", f"id,v\n2,{fitting}\n3,{fitting}\n4,{value}\n")
    assert f"t, 2024-01-02: data/t/20240102/a.csv, line 4: {value!r} in v does not fit" in shop.failure()
    assert shop.rows("id") == [(1,)]


def test_a_chosen_column_must_be_there_unless_it_is_optional(shop):
    shop.days("id,amount\n1,2\n", "id,amont\n2,3\n", "ID,_day,price\n3,x,4\n")
    shop.feed(columns=["amount", "id"], rename={"price": "amount"})
    assert "20240102/a.csv: it has no amount, only id, amont. Did you mean amont?" in shop.failure()
    shop.feed(columns=[{"name": "amount", "optional": True}, "id"], rename={"price": "amount"})
    assert shop.loaded() == {"t": [2]}
    assert shop.rows() == [(2, 1), (4, 3), (None, 2)]
    shop.feed()
    assert "_day is a column that dayfold adds" in shop.failure()


def test_columns_are_added_and_types_widen_to_the_same_end_in_any_order(shop):
    shop.feed()
    shop.days("id,n,t,late\n1,1,1.50,\n")
    shop.load()
    shop.days(None, "ID,n,t,late,new\n2,2.25,3,2024-01-02,x\n")
    shop.load()
    assert shop.types() == {
        "id": "BIGINT",
        "n": "DECIMAL(18,2)",
        "t": "DECIMAL(18,2)",
        "late": "DATE",
        "new": "VARCHAR",
    }
    shop.days(None, None, "id,t\n3,n/a\n")
    assert shop.loaded() == {"t": [1, 3]}
    assert shop.loaded() == {}
    assert shop.rows() == [
        (1, 1, "1.50", None, None),
        (2, Decimal("2.25"), "3", date(2024, 1, 2), "x"),
        (3, None, "n/a", None, None),
    ]


def test_a_changed_spec_reloads_and_then_narrows_the_table(shop):
    shop.feed()
    shop.days('id,v,old\n1,"1,200",a\n', "id,v,old\n2,007,b\n")
    shop.load()
    shop.feed(types={"v": "integer"}, rename={"old": "new"})
    shop.load(day=20240101)
    assert shop.rows() == [(1, "1200", "a"), (2, "007", "b")]
    shop.load()
    assert shop.rows() == [(1, 1200, "a"), (2, 7, "b")]


def test_no_exact_number_is_rounded_among_floats(shop):
    shop.feed()
    shop.days(parquet(v=[2**60 + 1]), parquet(v=[0.5]), file="a.parquet")
    assert "2024-01-02: v holds floats, which would round other days' values" in shop.failure()
    shop.sql("drop table raw.t")
    shop.load(day=20240102)
    assert f"{2**60 + 1} in v would be rounded" in shop.failure()
    assert shop.rows() == [(0.5,)]


def test_types_guessed_from_first_rows_give_what_reading_all_gives(shop, guessing, monkeypatch):
    late = [
        ("1", "007"),
        ("1", "1.5"),
        ("1", "123456789012345678"),
        ("1.5", "1.555"),
        ("1.5", "2."),
        ("", "4"),
        ("true", "yes"),
        ("2024-01-01", "infinity"),
        ("2024-01-01", "2024-01-01 10:00:00"),
        ("2024-01-01T10:00:00", "2024-01-01T10:00:00.1234567"),
        ("13/01/2024", "01/13/2024"),
        ('"1,234.5"', '"12,345.678"'),
    ]
    for number, (first, last) in enumerate(late):
        shop.feed(f"f{number}")
        shop.days(f"id,v\n1,{first}\n2,{first}\n3,{last}\n", feed=f"f{number}")

    def tables():
        shop.load()
        found = [(shop.types(f"f{n}"), shop.rows(feed=f"f{n}")) for n in range(len(late))]
        (shop.root / "shop.duckdb").unlink()
        return found

    guessed = tables()
    monkeypatch.undo()
    assert guessed == tables()


def test_a_guess_that_holds_reads_a_file_once(shop, guessing):
    shop.feed()
    row = '{},1.5,true,2024-01-01,2024-01-01T10:00:00,13/01/2024,"1,234.5",\n'
    shop.days("a,b,c,d,e,f,g,h\n" + "".join(map(row.format, (1, 2, -3))) + "4,2,,,,14/01/2024,,\n")
    events = []
    shop.load(listener=events.append)
    scans = [e.text for e in events if isinstance(e, Statement) and "read_csv" in e.text and "limit" not in e.text]
    assert len(scans) == 1
    assert shop.rows("sum(a), sum(b), max(f), sum(g)") == [(4, 6.5, date(2024, 1, 14), 3703.5)]


@pytest.mark.skipif(not JHU.exists(), reason="the real series are not beside the repository")
def test_a_hundred_real_days_of_three_layouts(shop):
    shop.feed(path=f"{JHU}/{{date:%m-%d-%Y}}.csv")
    shop.load()
    assert shop.rows("count(*), count(distinct _day)") == [(130_043, 100)]


@pytest.mark.parametrize(("option", "value"), [("rename", "price"), ("types", "text")])
def test_a_slip_in_a_columns_name_is_named(shop, option, value):
    shop.days("id,amount\n1,2\n")
    shop.feed(**{option: {"amuont": value}})
    assert f"`{option}` names amuont, and there is no such column. Did you mean amount?" in shop.failure()


def test_a_rename_may_be_of_a_column_that_other_days_have(shop):
    shop.feed(rename={"address1": "street", "amount_old": "amount", "remark": "note"})
    shop.days("id,address1,amount,amount_usd\n1,a,2,3\n")
    shop.load()
    shop.days(None, "id,address2,amount,amount_usd\n2,b,4,5\n")
    assert shop.loaded() == {"t": [2]}
