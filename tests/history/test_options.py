"""What the options mean, and that they are remembered."""

import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dayfold
from tests import model
from tests.series import day


def test_a_second_run_reads_only_what_is_new_and_needs_no_options(series):
    series.write_all("id,old,w / 1,a,1", "id,v,w / 1,a,2")
    series.fold(rename={"OLD": "v"}, ignore_cols="w")
    assert series.fold(None).dumps_read == 0
    series.write(4, "ID , V,w / 1,b,3")
    result = series.fold(None)
    assert (result.dumps_read, [gap.missing for gap in result.gaps], result.lossless) == (1, [1], False)
    assert series.versions("id, v, w") == [(1, "a", 1, 1, 4), (1, "b", 3, 4, None)]


@pytest.mark.parametrize(
    "options",
    [
        {"key": "id,v"},
        {"hard_deletes": "ignore"},
        {"check_cols": "v"},
        {"ignore_cols": "w"},
        {"rename": {"w": "x"}},
        {"types": {"w": "text"}},
    ],
)
def test_options_that_change_the_meaning_need_a_rebuild(series, options):
    series.write_all("id,v,w / 1,a,1 / 2,a,1", "id,v,w / 1,a,2")
    series.fold()
    with pytest.raises(dayfold.DayfoldError, match="rebuild=True"):
        series.fold(**options)
    before = sorted(series.query("from members_history"), key=str)
    series.fold(**options, rebuild=True)
    series.fold(**options, into="fresh")
    assert sorted(series.query("from members_history"), key=str) == sorted(series.query("from fresh"), key=str)
    series.call(dayfold.undo)
    assert sorted(series.query("from members_history"), key=str) == before


def test_options_on_columns_that_only_new_dumps_have_need_no_rebuild(series):
    series.write_all("id,v / 1,a")
    series.fold()
    series.delete(1)
    series.write(2, "id,value,stamp / 1,a,7")
    series.fold(rename={"value": "v"}, ignore_cols="stamp", types={"stamp": "text"})
    assert series.versions() == [(1, "a", 1, None)]


def test_work_that_needs_a_deleted_dump_is_refused(series):
    series.write_all("id,v,w / 1,a,1", None, "id,v,w / 1,a,3", "id,v,w / 1,a,4")
    series.fold(check_cols="v")
    series.delete(3)
    series.write(2, "id,v,w / 1,b,2")
    for options in ({}, {"rebuild": True}):
        with pytest.raises(dayfold.DayfoldError, match=r"gone.*: 2024-01-03\."):
            series.fold(**options)
    assert series.versions() == [(1, "a", 1, None)]


@pytest.mark.parametrize(
    "options",
    [{"key": "idd"}, {"check_cols": "vv"}, {"ignore_cols": "x"}, {"rename": {"x": "v"}}, {"types": {"x": "text"}}],
)
def test_an_option_must_name_a_column_of_some_dump(series, options):
    series.write_all("id,v / 1,a")
    with pytest.raises(dayfold.DayfoldError, match="which no dump has"):
        series.fold(**options)


def test_a_range_may_stop_before_a_named_column_appears(series):
    series.write_all("id,v / 1,a", "id,value / 1,a", "id,value / 1,b")
    assert series.fold(rename={"value": "v"}, to="2024-01-01").dumps == [day(1)]
    assert series.fold(from_="2024/1/3").dumps == [day(1), day(3)]


@pytest.mark.parametrize(("dump", "keys"), [("id,v,e / 1,a,x / 2,a,y", "id, e"), ("a,b / 1,x / 1,y / 2,x", "a,b")])
def test_without_a_key_the_columns_that_would_do_are_listed(series, dump, keys):
    series.write_all(dump)
    with pytest.raises(dayfold.UsageError, match=f"would do: {keys}\\.$"):
        series.fold(None)


def test_widening_to_text_rereads_the_dumps_that_are_still_there(series):
    series.write_all("id,v / 1,1.50", "id,v / 1,1.50", "id,v / 1,1.5")
    series.fold()
    assert series.versions() == [(1, Decimal("1.5"), 1, None)]
    series.write(4, "id,v / 1,none")
    assert [str(change) for change in series.fold().schema_changes][-1].endswith("to text")
    assert series.versions() == [(1, "1.50", 1, 3), (1, "1.5", 3, 4), (1, "none", 4, None)]


@pytest.mark.parametrize(("whole", "stored"), [(3, [3.0, 0.5]), (2**53 + 1, [str(2**53 + 1), "0.5"])])
@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_whole_numbers_become_floats_only_if_none_is_rounded(series, whole, stored, order):
    for number in order:
        series.path(number).parent.mkdir(parents=True)
        pq.write_table(pa.table({"id": [1], "v": [whole if number == 1 else 0.5]}), series.path(number, "p.parquet"))
        series.fold()
    assert [value for _, value, *_ in series.versions()] == stored


def test_keys_that_would_run_together_get_ids_of_their_own(series):
    series.write_all("id,b,v / x|y,z,1 / x,y|z,1", "id,b,v / x|y,z,2 / x,y|z,1")
    series.fold("id,b")
    assert series.versions() == [("x", 1, 1, None), ("x|y", 1, 1, 2), ("x|y", 2, 2, None)]
    assert series.query("select count(distinct dbt_scd_id) from members_history") == [(3,)]


def test_ids_and_meta_columns_are_dbts(series):
    series.write_all("id,v / 1,a")
    series.fold(valid_to_current="date '9999-12-31'", meta_names={"dbt_valid_to": "until"})
    series.write(2, "id,v / 1,b")
    series.fold()
    assert series.query("select dbt_scd_id, until::date::text from members_history order by v")[0] == (
        "8bd6037542377309505ab720e545f24e",
        "2024-01-02",
    )
    assert series.query("select until::date::text from members_history where v = 'b'") == [("9999-12-31",)]


def test_a_dry_run_writes_nothing_and_its_sql_does_the_work(series):
    series.write_all('id,v / 1,a / 2,"x\ny"', "id,v / 1,b")
    script = series.fold(dry_run=True).sql
    assert not series.db.exists()
    series.query(";\n".join(script))
    assert series.versions() == [(1, "a", 1, 2), (1, "b", 2, None), (2, "x\ny", 1, 2)]
    assert series.fold().dumps_read == 0
    series.write(3, "id,v / 1,c")
    before = series.db.read_bytes()
    assert series.fold(dry_run=True).folded == [day(3)]
    assert series.db.read_bytes() == before


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_ignored_column_that_changes_daily_keeps_each_versions_first_value(series, suffix):
    def rows(number):
        present = [key for key in range(6) if (key + number) % 7]
        return [{"id": key, "v": (key + number) // 4 % 2, "stamp": number * 10 + key} for key in present]

    dumps = {number: rows(number) for number in range(1, 13)}
    dumps[3].append(dumps[3][0])
    dumps[5].append({**dumps[5][0], "stamp": 0})
    dumps[10][1]["stamp"] = Decimal("0.5") if suffix == "csv" else 0
    for number, dump in dumps.items():
        series.write_rows(number, ["id", "v", "stamp"], dump)
        if suffix == "parquet":
            series.path(number).unlink()
            pq.write_table(pa.Table.from_pylist(dump), series.path(number, "p.parquet"))
    assert [held.day for held in series.fold(ignore_cols="stamp", skip_bad=True).held] == [day(5)]
    good = {day(number): dump for number, dump in dumps.items() if number != 5}
    assert series.stored() == model.expected(good, ["id"], tracked=["v"])
    assert series.query("select distinct typeof(stamp) like 'DECIMAL%' from members_history") == [(suffix == "csv",)]


@pytest.mark.parametrize("spellings", [["{}"], ["{}", "{}.0"]])
@pytest.mark.parametrize("hard_deletes", ["invalidate", "ignore", "new_record"])
def test_an_export_time_in_every_row_makes_no_versions(series, seed, spellings, hard_deletes):
    chance, dumps = random.Random(seed), {}
    for number in range(1, 10):
        present = [key for key in range(8) if chance.random() < 0.85]
        rows = [{"id": key, "v": (key + number) // 3 % 2, "stamp": number * 10 + key} for key in present]
        spelled = [{**row, "v": chance.choice(spellings).format(row["v"])} for row in rows]
        series.write_rows(number, ["id", "v", "stamp"], spelled)
        dumps[day(number)] = rows
    series.fold(ignore_cols="stamp", hard_deletes=hard_deletes)
    assert series.stored() == model.expected(dumps, ["id"], tracked=["v"], hard_deletes=hard_deletes)


def test_a_range_reads_no_other_day_of_a_table_until_a_repair_needs_one(series):
    def fold(**days):
        sent = []
        options = {"day_column": "dt", "check_cols": "v", "db": series.db, "listener": sent.append}
        dayfold.fold("table:members", "id", **options, **days)
        return [event.text for event in sent if '"members"' in getattr(event, "text", "")]

    series.query("create table members as from (values (date '2024-01-01', 1, 'a', 1)) t(dt, id, v, w)")
    series.query("insert into members values ('2024-01-02', 1, 'b', 2), ('2024-01-03', 1, 'a', 3)")
    fold(to="2024-01-01")
    assert all("2024-01-03" in text and "2024-01-01" not in text for text in fold(from_=20240103, to=20240103))
    fold(from_=20240102, to=20240102)
    assert series.versions("id, v, w") == [(1, "a", 1, 1, 2), (1, "b", 2, 2, 3), (1, "a", 3, 3, None)]
