"""What keeps a step's stored days: against edits, purged and empty inputs, and changes to its own table."""

import os
from collections import Counter

import pytest

import dayfold
from dayfold.model.events import Statement
from tests.shop import Shop, built, day, days, states

EV = "{{ get_external_table('ev') }}"
EACH_DAY = Counter((day(n), n) for n in range(1, 6))
ORDERS = "{{ ref('raw.orders', days_back=1) }}"


@pytest.fixture
def fed(tmp_path):
    """A feed of five days. Each has two rows, whose n is the day."""
    shop = Shop(tmp_path)
    shop.write("feeds/orders.yml", "{}")
    for number in range(1, 6):
        shop.drop("orders", number, f"id,n\n1,{number}\n2,{number}\n")
    return shop


def reasons(result, node):
    return " ".join(problem.reason for problem in result.node(node).problems)


@pytest.mark.parametrize("materialized", ["daily", "table", "view", "script"])
@pytest.mark.parametrize("tail", ["", " {% if run_day.day > 9 %} limit 9 {% endif %}"])
def test_comments_and_white_space_change_nothing(shop, materialized, tail):
    shop.step("a", f"select n, 'a  -- b' as t from {EV}{tail}", materialized)
    shop.ran()
    for text in (
        f"-- it's new\nselect n,\n\t'a  -- b' as t /* text */ from {EV}{tail};",
        f"{{# why #}} select n , 'a  -- b' as t\nfrom {EV}{tail} -- the end",
    ):
        shop.step("a", text, materialized, keep_replaced_days=7)
        assert shop.status().node("a").state == "done"
        assert shop.run().node("a").attempts == []
    shop.step("a", f"select n, 'a -- b' as t from {EV}{tail}", materialized)
    assert shop.status().node("a").state == "stale"


def test_touched_files_run_no_script(fed):
    fed.execute("create table log (n int)")
    fed.step("note", f"insert into log select n from {ORDERS}", "script")
    fed.ran()
    for path in fed.root.glob("data/*/*/*.csv"):
        os.utime(path, (1e9, 1e9))
    result = fed.run()
    assert (built(result), result.node("raw.orders").unchanged, fed.rows("log").total()) == ({}, 5, 10)
    assert fed.grid() == {"raw.orders": "ddddd", "note": "ddddd"}


@pytest.mark.parametrize("purge", ["_day <= '2024-01-02'", "_day = '2024-01-01' or _day = '2024-01-02' and id = 1"])
@pytest.mark.parametrize("force", [False, True])
def test_days_whose_raw_rows_are_gone_stand_whatever_is_edited(fed, purge, force):
    fed.step("a", f"select sum(n) as n from {ORDERS}")
    fed.ran()
    fed.execute(f"delete from raw.orders where {purge}")
    fed.step("a", f"select -sum(n) as n from {ORDERS}")
    assert fed.grid()["a"] == "ddsss"
    assert fed.ran("a", force=force) == {"a": days(3, 5)}
    assert (fed.rows("a", "n"), fed.grid()["a"]) == (Counter((n,) for n in (2, 4, -6, -8, -10)), "ddddd")

    fed.step("new", f"select sum(n) as n from {ORDERS}")
    result = fed.run("new")
    assert (built(result), fed.grid()["new"]) == ({"new": days(3, 5)}, "wwddd")
    assert "no longer has all the rows that dayfold stored for 2024-01-02" in reasons(result, "new")
    with pytest.raises(dayfold.NotYetError, match="no longer has all the rows"):
        dayfold.get_external_table("raw.orders", day=day(2), project=fed.root)


def test_a_day_that_read_a_whole_table_is_not_rebuilt_from_a_part_of_it(fed):
    fed.step("a", "select sum(n) as n from {{ ref('raw.orders') }} where _day <= '{{ run_day }}'")
    fed.ran()
    before = fed.rows("a")
    fed.execute("delete from raw.orders where _day = '2024-01-01'")
    fed.drop("orders", 4, "id,n\n1,40\n2,40\n")
    result = fed.run()
    assert (built(result), fed.rows("a"), fed.grid()["a"]) == ({"raw.orders": [day(4)]}, before, "dddhh")
    assert "days of raw.orders that are gone" in reasons(result, "a")
    assert fed.ran("a", accept=days(4, 5)) == {"a": days(4, 5)}
    assert fed.rows("a", "_day", "n")[day(4), 90] == 1


@pytest.mark.parametrize("accident", ["drop table ev_20240103", "delete from ev_20240103"])
@pytest.mark.parametrize("operation", ["partition_run_id", "as_of", "most_recent", "all_partitions"])
def test_no_read_rebuilds_a_day_without_the_shard_that_it_had(shop, operation, accident):
    shop.execute("drop table ev_20240104", "drop table ev_20240105")
    shop.due, text = 3, f"sum(n) as n from {{{{ get_external_table('ev', '{operation}') }}}}"
    shop.step("a", f"select {text}", start=20240103)
    shop.ran()
    before = shop.rows("a")
    shop.execute(accident)
    assert shop.ran() == {}
    shop.step("a", f"select 2 * {text}", start=20240103)
    assert (shop.ran(), shop.ran(force=True), shop.rows("a")) == ({}, {}, before)


@pytest.mark.parametrize("materialized", ["daily", "table"])
@pytest.mark.parametrize("way", ["filled", "accepted", "config", "argument"])
def test_an_empty_newest_shard_is_waited_for(shop, materialized, way):
    def write(argument="", **config):
        text = f"select count(*) as n from {{{{ get_external_table('ev', 'most_recent'{argument}) }}}}"
        shop.step("a", text, materialized, **config)

    shop.execute("delete from ev_20240105")
    write()
    result = shop.run()
    assert (result.exit_status, built(result), shop.grid()) == (75, {}, {"a": "    w"})
    assert "empty shard for 2024-01-05" in reasons(result, "a") and "--accept 2024-01-05" in reasons(result, "a")

    shop.execute(*["insert into ev_20240105 values (5)"] * (way == "filled"))
    write(", allow_empty=true" * (way == "argument"), allow_empty=way == "config")
    assert shop.ran(accept=[day(5)] * (way == "accepted")) == {"a": [day(5)]}
    shop.due = 6
    shop.ran()
    assert set(shop.rows("a", "n")) == {(int(way == "filled"),)}


@pytest.mark.parametrize("operation", ["most_recent", "all_partitions"])
def test_a_built_table_waits_for_the_rows_of_a_new_shard(shop, operation):
    shop.step("a", f"select max(n) as n from {{{{ get_external_table('ev', '{operation}') }}}}", "table")
    shop.ran()
    shop.execute("create table ev_20240106 (n int)")
    assert (shop.run().exit_status, shop.rows("a")) == (75, Counter([(5,)]))
    shop.execute("insert into ev_20240106 values (6)")
    assert (shop.ran(), shop.rows("a")) == ({"a": [day(5)]}, Counter([(6,)]))


@pytest.mark.parametrize(("materialized", "cells"), [("daily", "hhhhf"), ("table", "    f")])
def test_a_result_without_rows_replaces_nothing_until_it_is_accepted(shop, materialized, cells):
    shop.step("a", f"select n from {EV}", materialized)
    shop.step("b", "select n from {{ ref('a') }}", "table")
    shop.ran()
    before = shop.rows("a")
    shop.step("a", f"select n from {EV} where false", materialized)
    for force in (False, False, True):
        result = shop.run("a", force=force)
        assert (result.exit_status, shop.rows("a"), shop.grid()["a"]) == (1, before, cells)
        assert "has no rows" in reasons(result, "a") and "--accept 2024-01-05" in reasons(result, "a")
    assert [attempt.status for attempt in dayfold.attempts("a", day(5), project=shop.root)] == ["done", "held"]

    shop.ran("a", accept=days(1, 5))
    assert (shop.ran(), shop.rows("a"), shop.rows("b")) == ({"b": [day(5)]}, Counter(), Counter())


def test_an_accepted_input_is_no_reason_to_let_a_later_empty_result_in(shop):
    shop.step("a", f"select n from {EV}")
    shop.step("b", "select n from {{ ref('a', days_back=1) }}")
    shop.ran(accept=day(2))
    shop.step("b", "select n from {{ ref('a', days_back=1) }} where n <> 2")
    assert (shop.ran(), shop.grid()["b"], shop.rows("b", "_day", "n")) == ({}, "dhddd", EACH_DAY)


def test_a_retracted_day_stays_out_and_its_readers_are_stale_or_waiting(shop):
    shop.step("a", f"select n from {EV}")
    shop.write("dayfold.yml", (shop.root / "dayfold.yml").read_text() + "end: 2024-01-05")
    shop.step("same_day", "select n from {{ ref('a', days_back=1) }}")
    shop.step("known", "select n from {{ ref('a', operation='as_of') }}")
    shop.step("whole", "select sum(n) as n from {{ ref('a') }}", "table")
    shop.ran()
    dayfold.retract("a", day(3), db=shop.db)
    assert shop.grid() == {"a": "ddhdd", "same_day": "ddwdd", "known": "ddsdd", "whole": "    s"}
    result = shop.run()
    assert (built(result), result.exit_status) == ({"known": [day(3)], "whole": [day(5)]}, 75)
    assert (reasons(result, "a"), shop.rows("whole")) == ("It was retracted.", Counter([(12,)]))

    dayfold.retract("same_day", day(3), db=shop.db)
    shop.step("a", f"select n from {EV} -- a comment")
    assert (shop.ran(force=True), shop.grid()["same_day"]) == ({"whole": [day(5)]}, "ddhdd")
    shop.execute("update ev_20240103 set n = 30")
    shop.ran()
    assert (shop.rows("same_day", "_day", "n")[day(3), 30], shop.rows("whole")) == (1, Counter([(42,)]))


def test_a_feeds_retracted_day_is_held_with_or_without_its_files(fed):
    fed.step("a", f"select sum(n) as n from {ORDERS}")
    fed.write("histories/orders.yml", "{source: raw.orders, unique_key: id}")
    fed.ran()
    dayfold.retract("raw.orders", day(5), db=fed.db)
    for _ in range(2):
        assert built(fed.run()) == {}
        assert fed.grid() == {"raw.orders": "ddddh", "a": "ddddw", "orders_history": "ddddw"}
        (fed.root / "data/orders/20240105/part.csv").unlink(missing_ok=True)


def test_undone_days_of_a_running_total_stay_out_together(shop):
    before = "(select n from {{ this }} where _day = date '{{ run_day }}' - 1)"
    shop.step("a", f"select n {{% if is_incremental() %}}+ coalesce({before}, 0){{% endif %}} as n from {EV}")
    shop.ran()
    stored = shop.rows("a")
    shop.execute("update ev_20240104 set n = 40")
    shop.ran()
    for _ in range(2):
        dayfold.undo("a", db=shop.db)
    assert (shop.ran(), shop.grid(), shop.rows("a")) == ({}, {"a": "dddhh"}, stored)
    assert shop.ran(accept=day(4), to=day(4)) == {"a": [day(4)]}


def test_a_renamed_or_dropped_column_leaves_the_stored_days_intact(shop):
    shop.step("a", f"select n, 'x' as extra from {EV}")
    shop.ran()
    before = shop.rows("a", "_day", "n", "extra")
    shop.execute("drop table ev_20240101")
    shop.step("a", f"select n as amount from {EV}")
    assert shop.ran() == {"a": days(2, 5)}
    assert shop.rows("a", "n", "extra", "amount") == Counter([(1, "x", None), *((None, None, n) for n in range(2, 6))])
    dayfold.undo("a", db=shop.db)
    assert shop.rows("a") == Counter((n, extra, its) for its, n, extra in before)


def test_kept_rows_go_after_keep_replaced_days(shop):
    for factor in (1, 2, 3):
        shop.step("a", f"select {factor} * n as n from {EV}", keep_replaced_days=0)
        shop.ran()
    assert shop.rows("a_kept_1", "n") == Counter((factor * n,) for factor in (2, 3) for n in range(1, 6))


@pytest.mark.parametrize("materialized", ["table", "view", "script"])
def test_another_materialization_is_refused_and_loses_no_day(shop, materialized):
    shop.step("a", f"select n from {EV}")
    shop.ran()
    shop.execute("drop table ev_20240101")
    shop.step("a", f"select n from {EV}", materialized, start=20240102)
    result = shop.run()
    assert (states(result), shop.status().node("a").state) == ({"a": "failed"}, "failed")
    assert "--rebuild --select a" in reasons(result, "a") and shop.rows("a", "_day", "n") == EACH_DAY

    if materialized != "script":
        shop.step("a", "select broken", materialized)
        assert shop.run(rebuild=True).exit_status == 1 and shop.rows("a", "_day", "n") == EACH_DAY
    shop.step("a", f"select n from {EV}", materialized, start=20240102)
    shop.ran("a", rebuild=True)
    shop.step("a", f"select n from {EV}")
    assert (shop.ran(), shop.grid(), shop.rows("a", "_day", "n")) == ({}, {"a": "ddddd"}, EACH_DAY)


@pytest.mark.parametrize(
    ("accident", "said"),
    [
        ("delete from a", "it has been emptied"),
        ("delete from a where n = 3", "2024-01-03 has 0 rows"),
        ("insert into a values (9, '2024-01-02')", "2024-01-02 has 2 rows"),
        ("alter table a add column note text", "it has other columns"),
        ("drop table a; drop table ev_20240101", "the inputs of 2024-01-01 are gone"),
        ("drop schema dayfold_meta cascade", "did not make"),
    ],
)
def test_a_table_that_is_not_as_it_was_left_is_not_built_on(shop, accident, said):
    shop.step("a", f"select n from {EV}")
    shop.ran(to=day(4))
    shop.execute(*accident.split(";"))
    with pytest.raises(dayfold.DayfoldError, match=said):
        shop.ran()
    shop.ran(take_over=True)
    first = 2 if "drop table" in accident else 1
    assert (shop.rows("a", "_day", "n"), shop.ran()) == (Counter((day(n), n) for n in range(first, 6)), {})


def test_a_step_may_be_purged_from_its_old_end(shop):
    shop.step("a", f"select n from {EV}")
    shop.ran(to=day(4))
    shop.execute("delete from a where n < 3")
    assert (shop.ran(), shop.rows("a", "n")) == ({"a": [day(5)]}, Counter([(3,), (4,), (5,)]))


def test_a_change_that_the_short_checksum_misses_is_noticed(shop):
    shop.execute("create or replace table ev_20240105 as select 'ORD-0009-ITEM-02' as n")
    shop.step("a", f"select n from {EV}", start=20240105)
    shop.ran()
    shop.execute("update ev_20240105 set n = 'ORD-0000-ITEM-09'")
    assert (shop.ran(), shop.rows("a", "n")) == ({"a": [day(5)]}, Counter([("ORD-0000-ITEM-09",)]))


def test_an_idle_run_reads_no_rows_of_a_node(fed):
    fed.step("a", f"select sum(n) as n from {ORDERS}")
    fed.ran()
    events = []
    fed.ran(listener=events.append)
    texts = [event.text for event in events if isinstance(event, Statement)]
    assert texts and not [text for text in texts if '"raw"."orders"' in text or "INSERT" in text]
