"""Ordinary accidents to a history's dumps, table and ledger. None may lose a stored day."""

import os
import shutil

import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from tests.series import day


def rows(keys, value="a"):
    return " / ".join(["id,v", *(f"{key},{value}" for key in keys)])


def size(series, number):
    return series.call(dayfold.asof, day(number).date()).num_rows


def command(series, *words):
    return CliRunner().invoke(main, [*map(str, words), "--db", str(series.db)])


def fold_table(series, **options):
    return dayfold.fold("table:m", "id", db=series.db, into="members_history", day_column="dt", **options)


def test_a_purge_through_a_day_of_a_table_leaves_the_day(series):
    series.query(
        "create table m as select date '2024-01-01' + (i // 500)::int as dt, i % 500 as id, i from range(2500) r(i)"
    )
    fold_table(series)
    series.query("delete from m where i < 700")
    [held] = fold_table(series).held
    assert (held.day, "300 rows in place of the 500" in held.reason) == (day(2), True)
    assert [size(series, n) for n in (1, 2, 3)] == [500, 500, 500]
    assert fold_table(series).dumps_read == 0
    fold_table(series, accept="2024-01-02")
    assert size(series, 2) == 300


def test_a_purge_through_the_batches_of_a_day_is_no_second_dump(series):
    times = "timestamp '2024-01-01' + interval (i // 500) day + interval (i % 500 // 100) hour"
    series.query(f"create table m as select {times} as dt, i % 500 as id, i from range(1500) r(i)")
    fold_table(series)
    before = series.stored()
    series.query("delete from m where i < 700")
    result = fold_table(series)
    assert (result.folded, len(result.held), series.stored()) == ([], 1, before)


def test_an_earlier_batch_moves_its_day(series):
    series.query("create table m as from (values (timestamp '2024-01-01 03:00', 1), ('2024-01-01 04:00', 2)) v(dt, id)")
    fold_table(series)
    series.query("insert into m values ('2024-01-01 02:00', 3)")
    assert [moment.hour for moment in fold_table(series).dumps] == [2]
    assert series.query("select id, hour(dbt_valid_from), dbt_valid_to from members_history order by id") == [
        (key, 2, None) for key in (1, 2, 3)
    ]


def test_the_past_keeps_a_column_that_the_source_drops(series):
    series.query("create table m as from (values (date '2024-01-01', 1, 'a'), ('2024-01-02', 1, 'a')) v(dt, id, v)")
    fold_table(series)
    series.query("alter table m drop column v; insert into m values ('2024-01-03', 1)")
    assert not fold_table(series).held
    assert series.versions() == [(1, "a", 1, 3), (1, None, 3, None)]
    series.query("insert into m values ('2024-01-01', 2)")
    assert "no values in v" in fold_table(series).held[0].reason
    assert series.versions() == [(1, "a", 1, 3), (1, None, 3, None)]


@pytest.mark.parametrize("accident", ["only a corrected one comes again", "deleted", "emptied", "moved"])
def test_a_day_that_loses_a_file_is_held(series, accident):
    for number in (1, 2):
        series.write(number, rows(range(200)), "eu.csv")
        series.write(number, rows(range(200, 205)), "jp.csv")
    series.fold()
    before, options = series.stored(), {}
    if accident == "emptied":
        series.write(1, "id,v", "jp.csv")
    else:
        series.path(1, "jp.csv").unlink()
    if accident == "only a corrected one comes again":
        series.write(1, rows([*range(200), *range(300, 310)], "b"), "eu.csv")
    elif accident == "moved":
        series.folder = shutil.copytree(series.folder, series.folder.parent / "new", copy_function=shutil.copy)
        options = {"moved": True, "into": "members_history"}
    else:
        series.path(1, "eu.csv").chmod(0o600)
    result = series.fold(**options)
    assert ([dump.day for dump in result.held], result.incomplete, series.stored()) == ([day(1)], [day(1)], before)


@pytest.mark.parametrize(
    ("again", "why"),
    [
        (rows(range(3)), "only takes rows away"),
        (rows(range(999)), "only takes rows away"),
        (rows(range(880), "b"), "880 rows in place of the 1,000"),
        (rows(range(1000), ""), "no values in v"),
        (" / ".join(["id", *map(str, range(1000))]), "no values in v"),
        ("id,v", "0 rows"),
    ],
    ids=["3 rows", "one row fewer", "a tenth fewer", "all NULL", "a column gone", "empty"],
)
@pytest.mark.parametrize("options", [{}, {"hard_deletes": "ignore"}, {"check_cols": "id"}], ids=str)
def test_a_replacement_that_loses_data_is_held_until_accepted(series, again, why, options):
    series.write_all(rows(range(1000)), rows(range(1000)))
    series.fold(**options)
    before = series.stored()
    series.write(1, again)
    [held] = series.fold().held
    assert (why in held.reason, series.stored()) == (True, before)
    assert series.fold(accept="2024-01-01").folded == [day(1)]


def test_a_truncated_dump_is_held_although_its_column_would_narrow(series):
    series.write_all("id,v / 1,1.50 / 2,x", "id,v / 1,1.50")
    series.fold()
    series.write(1, "id,v / 1,1.50")
    assert series.fold().incomplete == [day(1)]


def test_a_rebuild_does_not_take_in_a_half_purged_day(series):
    series.write_all(rows(range(9)), rows(range(9)))
    series.fold()
    series.write(1, rows(range(8)))
    with pytest.raises(dayfold.DayfoldError, match="A rebuild needs dumps that are gone, changed"):
        series.fold(rebuild=True)


def test_a_correction_that_changes_or_adds_rows_keeps_just_the_changed_ones(series):
    series.write_all(*[rows(range(1000))] * 3)
    series.fold()
    series.write(2, rows(range(2, 1001)) + " / 1,b")
    result = series.fold()
    assert (result.folded, result.held, result.rows_replaced) == ([day(2)], [], 2)
    assert result.keys == type(result.keys)(added=1, changed=1, removed=1)
    assert series.query("select id, v from members_history_kept_1 where dayfold_sign = 1 order by id") == [
        (0, "a"),
        (1, "a"),
    ]


@pytest.mark.parametrize(
    "options", [{}, {"hard_deletes": "ignore"}, {"ignore_cols": "v"}, {"updated_at": "at"}], ids=str
)
def test_a_touched_dump_changes_nothing_even_with_the_others_gone(series, options):
    series.write_all(*(f"id,v,at / 1,{value},2023-01-0{n}" for n, value in enumerate("abc", 1)))
    series.fold(**options)
    series.delete(1)
    series.delete(3)
    os.utime(series.path(2), (1, 1))
    result = series.fold()
    assert (result.folded, result.confirmed, result.write) == ([], [day(2)], None)
    assert (series.call(dayfold.log).num_rows, series.fold().dumps_read) == (1, 0)


def test_a_new_day_without_one_of_its_regions_is_bad(series):
    def deliver(number, regions):
        for place, region in enumerate(("eu", "jp", "us")):
            if region in regions:
                series.write_rows(
                    number, ["id"], [{"id": place * 100 + n} for n in range(50)], f"region={region}/a.csv"
                )

    deliver(1, "eu jp us")
    series.fold()
    deliver(2, "eu us")
    with pytest.raises(dayfold.BadDumpsError, match="lacks region=jp"):
        series.fold()
    assert series.fold(accept="2024-01-02").keys.removed == 50


def test_a_new_day_may_spread_its_rows_over_fewer_files(series):
    for part in range(3):
        series.write(1, rows(range(part, 90, 3)), f"part-{part}.csv")
    for part in range(2):
        series.write(2, rows(range(part + 2, 90, 2)), f"part-{part}.csv")
    assert series.fold().folded == [day(1), day(2)]


EDITS = {
    "emptied": "delete from members_history",
    "restored": "delete from members_history; insert into members_history from older",
    "closed by hand": "update members_history set dbt_valid_to = '2024-01-02 12:00' where id = 1 and v = 'b'",
    "a value edited": "update members_history set v = 'z' where id = 1 and dbt_valid_to is not null",
    "ledger lost": "drop schema dayfold_meta cascade",
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_table_that_is_not_as_it_was_left_stops_the_fold(series, edit):
    series.write(1, rows([1, 2]))
    series.fold()
    series.query("create table older as from members_history")
    series.write(2, rows([1, 2], "b"))
    series.fold()
    series.query(EDITS[edit])
    edited = series.stored()
    series.write(3, rows([1, 3], "c"))
    with pytest.raises(dayfold.DayfoldError, match="take_over"):
        series.fold()
    assert series.stored() == edited
    if edit != "ledger lost":
        assert not series.call(dayfold.verify).ok
    series.fold(take_over=True)
    for number, expected in enumerate([[(1, "a"), (2, "a")], [(1, "b"), (2, "b")], [(1, "c"), (3, "c")]], 1):
        assert [tuple(row.values()) for row in series.call(dayfold.asof, day(number)).to_pylist()] == expected
    assert series.call(dayfold.verify).ok


def test_a_dropped_table_is_made_again_only_if_its_dumps_are_there(series):
    series.write_all(rows([1]), rows([2]))
    series.fold()
    series.query("drop table members_history")
    assert series.fold().dumps == [day(1), day(2)]
    series.query("drop table members_history")
    series.delete(1)
    with pytest.raises(dayfold.DayfoldError, match="is gone, and so are its dumps of 2024-01-01"):
        series.fold()
    assert series.fold(take_over=True).dumps == [day(2)]


def test_the_summaries_say_what_happened_and_what_is_not_known(series):
    series.write_all(rows(range(20)), rows(range(20)), rows(range(1, 22)), rows(range(1, 22), ""), None, "id,v")
    series.write(7, rows(range(1, 22), ""))
    said = command(series, "fold", series.folder, "--key", "id", "--skip-bad", "--from", "2024-01-02").stdout
    assert "22 added, 21 changed, 1 removed" in said
    assert "2024-01-04: it has no values in v" in said and "21 of its 21 rows changed" in said
    assert "v filled to all NULL" in said and "deleted" not in said
    said = command(series, "verify", "members_history").stdout
    assert "1 dump held: 2024-01-06" in said and "1 dump never folded: 2024-01-01" in said
    assert "comes from that of 2024-01-04" in command(series, "asof", "members_history", "2024-01-06").stderr
    assert not command(series, "asof", "members_history", "2024-01-04").stderr


def test_verify_and_asof_name_what_the_options_leave_out(series):
    series.write(1, "id,v,at / 1,a,2023-01-01")
    series.fold(updated_at="at", hard_deletes="ignore")
    assert series.call(dayfold.verify).unproven == ["deletions of keys", "changes of a row whose at did not increase"]
    assert "may not be the whole table" in command(series, "asof", "members_history", "2024-01-01").stderr


def test_the_same_fault_in_many_dumps_is_one_message(series):
    series.write_all(*(f"id,v / {n},a / {n},b" for n in range(40)))
    with pytest.raises(dayfold.BadDumpsError) as refusal:
        series.fold()
    assert (len(refusal.value.bad), str(refusal.value).count("more than one row")) == (40, 1)
    assert "the same in 39 more dumps: 2024-01-02 to 2024-02-09" in str(refusal.value)


def test_days_are_those_of_the_time_zone_that_a_history_began_with(series):
    copies = "(values (timestamptz '2024-01-31 03:00+09', 1, 'a'), ('2024-02-01 03:00+09', 1, 'b'))"
    series.query(f"create table m as from {copies} v(dt, id, v)")
    fold_table(series, timezone="Asia/Tokyo")
    assert series.call(dayfold.asof, "2024-01-31")["v"].to_pylist() == ["a"]
    assert (fold_table(series).folded, series.call(dayfold.verify).dumps_checked) == ([], 2)
    with pytest.raises(dayfold.DayfoldError, match="begun in the time zone Asia/Tokyo"):
        fold_table(series, timezone="UTC")


def test_a_series_reading_is_shown_once_and_remembered_with_its_dumps_gone(series):
    series.write(1, "id\tv / 1\t1.250 / 2\t2,5")
    said = command(series, "fold", series.folder, "--key", "id").stdout
    assert "id integer, v decimal(11,1)" in said and "decimal comma" in said
    series.delete(1)
    series.write(2, "id\tv / 1\t1.250 / 2\t3")
    assert "decimal comma" not in command(series, "fold", series.folder).stdout
    assert series.query("select v from members_history where id = 1") == [(1250,)]


def test_a_row_without_a_key_is_named_by_its_file_and_line(series):
    series.write(1, "id,mass / ,kg / 1,5")
    with pytest.raises(dayfold.BadDumpsError, match=r"part\.csv, line 2"):
        series.fold()
