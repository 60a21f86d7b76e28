"""Guarded reads and steps on every engine."""

import re
from collections import Counter

import pytest

import dayfold
from dayfold.model.names import TableName
from dayfold.sql import internal, sql, verbatim
from tests.lake import bag
from tests.read_cases import CASES, make_tables
from tests.shop import Shop, built, day, days, states

NUMBERS = {"id": "integer", "n": "integer"}


def test_every_read_of_either_layout(lake):
    make_tables(lake)
    with lake.engine() as engine:
        for case in CASES:
            try:
                found = dayfold.get_external_table(lake[case.table], **case.arguments, db=lake.db)
            except dayfold.DayfoldError as error:
                assert case.refusal and case.refusal in str(error), (case, error)
                assert error.exit_status == case.exit_status, case
                continue
            assert found.days == case.dates, case
            assert bag(engine.arrow(verbatim(f"select * from {found}")), *case.columns) == case.rows, case
            if case.table == "ev" or case.options.get("partition_column") == "dt":
                named = {int(number) for number in re.findall(r"2024-?01-?0(\d)", found.sql)}
                assert named == set(case.days) or (found.days[2:] and not named), (case, found.sql)


def test_steps_of_each_kind_are_built_and_redone(lake, tmp_path):
    columns = {"id": "integer", "n": "integer"}
    lake.make(columns, ev_20240101=[(1, 1), (2, 5)], ev_20240102=[(1, 7)])
    shop = Shop(tmp_path, lake.db, lake.schema)
    shop.due = 2
    shop.step("plays", f"select id, n from {{{{ get_external_table('{lake['ev']}') }}}} as e where n > 1; -- big")
    shop.step("total", "select sum(n) as n from {{ ref('plays', operation='all_partitions') }}", "table")
    shop.step("shown", "select n from {{ ref('total') }}", "view")
    shop.step(
        "touch",
        "create view {{ this }} as select ';' as t, '{{ partition_run_id }}' as d; drop view {{ this }};",
        "script",
        start=20240102,
    )

    # By itself: BigQuery's emulator can fail one query over a view that another drops meanwhile.
    assert shop.ran("touch") == {"touch": [day(2)]}
    assert shop.ran() == {"plays": days(1, 2), "total": [day(2)], "shown": [day(2)]}
    assert lake.rows("plays", "_day", "n") == Counter([(day(1), 5), (day(2), 7)])

    lake.make(columns, ev_20240102=[(1, 0), (2, 1)])
    shop.due = 3
    result = shop.run("plays+", accept=day(2))
    assert (result.exit_status, states(result)["plays"]) == (75, "waiting")
    assert built(result) == {"plays": [day(2)], "total": [day(3)], "shown": [day(3)]}
    assert lake.rows("plays", "_day", "n") == Counter([(day(1), 5)])
    assert lake.rows("shown", "n") == Counter([(5,)])
    assert shop.grid()["plays"] == "ddw"
    # To any other project, the day that is done without rows is there.
    assert dayfold.get_external_table(lake["plays"], day=day(2), db=lake.db).days == [day(2)]
    assert dayfold.attempts("plays", day(2), project=tmp_path)[-1].inputs[0].days == [(day(2), day(2))]


@pytest.fixture
def plays(lake, tmp_path):
    """A daily step over three shards, and another that sums each of its days."""
    lake.make(NUMBERS, ev_20240101=[(1, 1), (2, 2)], ev_20240102=[(1, 3), (1, 3)], ev_20240103=[(1, 5)])
    shop = Shop(tmp_path, lake.db, lake.schema)
    shop.due, shop.source = 3, f"{{{{ get_external_table('{lake['ev']}') }}}}"
    shop.step("plays", f"select id, n from {shop.source}")
    shop.step("sums", "select sum(n) as n from {{ ref('plays', days_back=1) }}")
    shop.ran()
    return shop


def test_only_the_days_whose_rows_differ_are_written_and_that_can_be_undone(lake, plays):
    before = lake.rows("plays")
    plays.step("plays", f"select id, case when n = 2 then 20 else n end as n from {plays.source}")
    result = plays.run()
    assert built(result) == {"plays": [day(1)], "sums": [day(1)]}
    assert sorted(attempt.status for attempt in result.node("plays").attempts) == ["done", "unchanged", "unchanged"]
    assert lake.rows("plays_kept_1", "id", "n") == Counter([(2, 2), (2, 20)])

    dayfold.undo(lake["plays"], db=lake.db)
    assert (lake.rows("plays"), plays.grid()) == (before, {"plays": "hdd", "sums": "sdd"})
    assert plays.ran() == {"sums": [day(1)]}
    assert plays.ran(accept=day(1)) == {"plays": [day(1)], "sums": [day(1)]}
    assert lake.rows("sums", "n") == Counter([(21,), (6,), (5,)])


def test_a_step_reads_only_what_is_really_there(lake, plays):
    lake.make(NUMBERS, ev_20240103=[], ev_20240104=[])
    plays.due = 4
    result = plays.run()
    assert (built(result), result.exit_status, plays.grid()["plays"]) == ({}, 75, "dddw")

    with lake.engine() as engine:
        table = engine.resolve(TableName.parse(lake["plays"]))
        engine.execute(sql("delete from :table where :day = :first", table=table, day=internal("_day"), first=day(1)))
    plays.step("sums", "select 10 * sum(n) as total from {{ ref('plays', days_back=1) }}")
    assert built(plays.run("sums", force=True)) == {"sums": days(2, 3)}
    assert lake.rows("sums", "n", "total") == Counter([(3, None), (None, 60), (None, 50)])


def test_a_result_without_rows_is_held_and_a_changed_table_is_noticed(lake, plays):
    plays.step("plays", f"select id, n from {plays.source} where n <> 3")
    assert (plays.ran(), plays.grid()["plays"], lake.rows("plays").total()) == ({}, "dhd", 5)

    with lake.engine() as engine:
        engine.execute(sql("delete from :table where n = 5", table=engine.resolve(TableName.parse(lake["plays"]))))
    with pytest.raises(dayfold.DayfoldError, match="not as dayfold left it: 2024-01-03 has 0 rows"):
        plays.ran(accept=day(2))
    assert plays.ran("plays", accept=day(2), take_over=True) == {"plays": days(2, 3)}
    assert lake.rows("plays", "n") == Counter([(1,), (2,), (5,)])


def test_a_daily_step_gives_up_its_days_only_on_request_and_can_get_them_back(lake, plays):
    before, text = lake.rows("sums"), "select sum(n) as n from {{ ref('plays', days_back=1) }}"
    plays.write("steps/sums.sql", text)
    with pytest.raises(dayfold.DayfoldError, match=r"holds 3 days.*--rebuild --select sums"):
        plays.ran()
    assert lake.rows("sums") == before
    plays.ran("sums", rebuild=True)
    assert lake.rows("sums") == Counter([(5,)])

    plays.step("sums", text)
    assert (plays.ran(), lake.rows("sums"), plays.grid()["sums"]) == ({}, before, "ddd")
