"""Guarded reads and steps on every engine."""

import re
from collections import Counter

import dayfold
from dayfold.sql import verbatim
from tests.lake import bag
from tests.read_cases import CASES, make_tables
from tests.shop import Shop, built, day, days, states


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
    result = shop.run("plays+")
    assert (result.exit_status, states(result)["plays"]) == (75, "waiting")
    assert built(result) == {"plays": [day(2)], "total": [day(3)], "shown": [day(3)]}
    assert lake.rows("plays", "_day", "n") == Counter([(day(1), 5)])
    assert lake.rows("shown", "n") == Counter([(5,)])
    assert shop.grid()["plays"] == "ddw"
    # To any other project, the day that is done without rows is there.
    assert dayfold.get_external_table(lake["plays"], day=day(2), db=lake.db).days == [day(2)]
    assert dayfold.attempts("plays", day(2), project=tmp_path)[-1].inputs[0].days == [(day(2), day(2))]
