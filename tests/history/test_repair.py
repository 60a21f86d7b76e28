"""Mending snapshots, against a day-by-day reading of the broken table."""

import random
from collections import defaultdict

import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from tests.lake import Lake
from tests.series import day
from tests.snapshots import make_shards, write_as_dbt

COLUMNS = {"id": "integer", "plan": "text"}
SPAN = ("id", "plan", "dbt_valid_from", "dbt_valid_to")


@pytest.fixture
def lake(tmp_path):
    return Lake(str(tmp_path / "test.duckdb"))


def snapshot(lake, rows):
    """Each row is an id, a key, a plan, and the numbers of its first and last days."""
    versions = [(id_, day(a), b and day(b), False, {"id": key, "plan": plan}) for id_, key, plan, a, b in rows]
    write_as_dbt(lake, "s", COLUMNS, versions)
    return lake["s"]


def spans(lake):
    return sorted(((plan, a.day, b and b.day) for _, plan, a, b in lake.rows("s", *SPAN).elements()), key=str)


def standing(lake):
    found = defaultdict(list)
    for key, plan, since, until in lake.rows("s", *SPAN).elements():
        for number in range(1, 9):
            if since <= day(number) and not (until and until <= day(number)):
                found[key, number].append(plan)
    return found


@pytest.mark.parametrize(
    ("broken", "mended"),
    [
        ([("i", "a", 1, None), ("i", "a", 1, None)], [("a", 1, None)]),
        ([("i", "a", 1, None), ("j", "b", 3, None)], [("a", 1, 3), ("b", 3, None)]),
        ([("i", "a", 1, 3), ("i", "b", 1, None)], [("a", 1, 3), ("b", 3, None)]),
        ([("i", "a", 1, 1), ("i", "b", 1, None)], [("a", 1, 1), ("b", 1, None)]),
        ([("i", "a", 1, 5), ("j", "b", 5, 3), ("k", "c", 3, None)], [("a", 1, 3), ("b", 3, 3), ("c", 3, None)]),
        ([("i", "a", 1, None), ("i", "b", 1, None)], None),
        ([("i", "a", 1, None), ("j", "b", 2, 3)], None),
    ],
    ids=["row twice", "never closed", "return", "same time", "time goes back", "key twice", "open or deleted"],
)
def test_each_fault_of_dbts(lake, broken, mended):
    table = snapshot(lake, [(id_, 1, *rest) for id_, *rest in broken])
    before = spans(lake)
    result = dayfold.repair(table, "id", db=lake.db)
    assert (spans(lake), len(result.ambiguous)) == ((mended, 0) if mended else (before, 1))
    assert dayfold.verify(table, "id", db=lake.db).ok is bool(mended)


def test_random_damage_is_mended_or_left_alone(lake):
    chance = random.Random(5)
    rows = [
        (
            f"id{chance.randrange(2000)}",
            key,
            chance.choice("ab"),
            chance.randint(1, 7),
            chance.choice([None, *range(1, 8)]),
        )
        for key in range(500)
        for _ in range(chance.randint(1, 5))
    ]
    table = snapshot(lake, rows)
    before, stood = lake.rows("s"), standing(lake)
    result = dayfold.repair(table, "id", db=lake.db)
    left = {int(each.key) for each in result.ambiguous}
    assert 50 < len(left) < 300
    assert {row: n for row, n in lake.rows("s").items() if row[0] in left} == {
        row: n for row, n in before.items() if row[0] in left
    }
    stands = standing(lake)
    assert stands.keys() == stood.keys()
    assert all(len(plans) == 1 and plans[0] in stood[at] for at, plans in stands.items() if at[0] not in left)
    assert dayfold.repair(table, "id", db=lake.db).changes == []

    with lake.engine() as engine:
        engine.execute(f"create table sound as from {table} where id not in {tuple(left)}")
    assert dayfold.verify("sound", "id", db=lake.db).problems == []
    dayfold.undo(table, db=lake.db)
    assert lake.rows("s") == before


def test_the_other_meta_values_stay(lake):
    with lake.engine() as engine:
        engine.execute(
            """create table s as from (values
                 ('x', timestamptz '2024-01-01', 1, timestamptz '2020-01-01', timestamptz '9999-12-31', 'False'),
                 ('y', timestamptz '2024-01-03', 1, timestamptz '2020-01-02', timestamptz '9999-12-31', 'True')
               ) t(dbt_scd_id, since, "the id", dbt_updated_at, dbt_valid_to, dbt_is_deleted)"""
        )
    dayfold.repair("s", "the id", db=lake.db, meta_names={"dbt_valid_from": "since"})
    lake.schema = "main"
    found = lake.rows("s", "dbt_scd_id", "dbt_updated_at", "dbt_valid_to", "dbt_is_deleted")
    assert {(id_, at.year, until.year, flag) for id_, at, until, flag in found} == {
        ("x", 2020, 2024, "False"),
        ("y", 2020, 9999, "True"),
    }


def test_a_repaired_snapshot_can_be_adopted_and_all_of_it_undone(lake):
    table = snapshot(lake, [("i", 1, "a", 4, None), ("j", 1, "b", 6, None)])
    before = lake.rows("s")
    make_shards(lake, COLUMNS, {day(1): [(1, "old")]})
    dayfold.repair(table, "id", db=lake.db)
    dayfold.fold(f"table:{lake['m_*']}", "id", db=lake.db, into=table, dbt_keeps=True)
    assert spans(lake) == [("a", 4, 6), ("b", 6, None), ("old", 1, 4)]
    assert dayfold.verify(table, db=lake.db).ok
    with pytest.raises(dayfold.DayfoldError, match="Undo the later writes first"):
        dayfold.undo(table, 1, db=lake.db)
    dayfold.undo(table, db=lake.db)
    dayfold.undo(table, db=lake.db)
    assert lake.rows("s") == before
    assert dayfold.log(table, db=lake.db)["action"].to_pylist() == ["repair", "fold", "undo", "undo"]


def test_dbts_rows_in_a_history_stay_dbts_after_a_repair_and_its_undo(lake):
    def fold():
        return dayfold.fold(f"table:{lake['m_*']}", "id", db=lake.db, into=lake["s"], dbt_keeps=True)

    make_shards(lake, COLUMNS, {day(2): [(1, "a")]})
    fold()
    with pytest.raises(dayfold.DayfoldError, match="dbt has not written"):
        dayfold.repair(lake["s"], db=lake.db)
    lake.run("insert into :table select 1, 'b', 'j', t, t, null from (select timestamp '2024-01-05' as t)", "s")
    dayfold.repair(lake["s"], db=lake.db)
    dayfold.undo(lake["s"], db=lake.db)
    assert spans(lake) == [("a", 2, None), ("b", 5, None)]
    dayfold.repair(lake["s"], db=lake.db)
    make_shards(lake, COLUMNS, {day(1): [(1, "old")]})
    assert fold().dbt_since == day(5)
    assert spans(lake) == [("a", 2, 5), ("b", 5, None), ("old", 1, 2)]
    assert dayfold.verify(lake["s"], db=lake.db).ok


def test_a_dry_run_shows_each_change_and_what_is_ambiguous(lake):
    rows = [("i", 1, "a", 1, None), ("j", 1, "b", 3, None), ("k", 2, "a", 1, None), ("k", 2, "b", 1, None)]
    result = CliRunner().invoke(main, ["repair", snapshot(lake, rows), "--key", "id", "--dry-run", "--db", lake.db])
    assert "1: 2024-01-01 on becomes 2024-01-01 to 2024-01-03 (double open row)" in result.stderr
    assert "2: two different rows stand for the same time" in result.stderr
    assert lake.tables() == ["s"]


def test_a_snapshot_needs_its_key_and_has_no_earlier_states(lake):
    table = snapshot(lake, [("i", 1, "a", 1, 2), ("j", 1, "b", 2, None)])
    with pytest.raises(dayfold.DayfoldError, match="add `key`"):
        dayfold.asof(table, day(1), db=lake.db)
    with pytest.raises(dayfold.DayfoldError, match="not known"):
        dayfold.asof(table, day(1), key="id", known_at=day(9), db=lake.db)
    assert dayfold.diff(table, day(1), day(2), key="id", db=lake.db)["_old_values"].to_pylist() == [{"plan": "a"}]
