"""Tables that dbt has written to. Its part is played by the model, which tests/peers holds to the real one."""

from datetime import datetime

import pytest

import dayfold
from dayfold.model.events import Statement
from tests.lake import Lake
from tests.model import expected
from tests.series import day
from tests.snapshots import MEMBER, clean_series, dumps_of, make_shards, without_ids, write_as_dbt

KEY = ["id", "region"]
PLANS = {"id": "integer", "plan": "text"}


@pytest.fixture
def lake(tmp_path):
    return Lake(str(tmp_path / "test.duckdb"))


def fold(lake, key=None, **options):
    return dayfold.fold(f"table:{lake['m_*']}", key, db=lake.db, into=lake["h"], **options)


def problems(lake, *key, **options):
    return list(map(str, dayfold.verify(lake["h"], *key, db=lake.db, **options).problems))


@pytest.mark.parametrize("begun_by", ["dbt", "dayfold"])
@pytest.mark.parametrize(
    ("deletes", "updated_at"), [("invalidate", None), ("ignore", None), ("new_record", None), ("ignore", "changed")]
)
def test_a_shared_table_is_the_history_of_both_sides(lake, begun_by, deletes, updated_at):
    def replayed(*days):
        dumps = dumps_of(MEMBER, {day(n): series[day(n)] for n in days})
        return expected(dumps, KEY, hard_deletes=deletes, updated_at=updated_at, by_timestamp=bool(updated_at))

    series, options = clean_series(f"{begun_by} {deletes}", 7), {"hard_deletes": deletes, "updated_at": updated_at}
    make_shards(lake, MEMBER, {day(n): series[day(n)] for n in (1, 2, 4)})
    if begun_by == "dayfold":
        fold(lake, KEY, **options)
    theirs = replayed(5, 6) if begun_by == "dbt" else replayed(1, 2, 4, 5, 6)
    write_as_dbt(lake, "h", MEMBER, theirs, deletion_rows=deletes == "new_record")

    make_shards(lake, MEMBER, {day(n): series[day(n)] for n in (3, 7)})
    with pytest.raises(dayfold.DayfoldError, match="say so once with `dbt_keeps"):
        fold(lake, KEY, **options)
    result = fold(lake, KEY, **options, dbt_keeps=True)
    assert result.write and result.left_to_dbt == [day(7)]
    assert without_ids(lake.history("h")) == without_ids(replayed(1, 2, 3, 4, 5, 6))
    assert {row[0] for row in theirs if row[2] is None and not row[3]} <= {row[0] for row in lake.history("h")}

    dayfold.retract(lake["h"], day(2), db=lake.db)
    if begun_by == "dbt" or not updated_at:  # else the rows that dbt found open stand, retracted or not
        assert without_ids(lake.history("h")) == without_ids(replayed(1, 3, 4, 5, 6))
    assert problems(lake) == []


def test_nothing_new_writes_nothing_and_a_restored_copy_is_adopted_again(lake):
    def writes():
        heard = []
        fold(lake, listener=heard.append)
        verbs = {event.text.split()[0] for event in heard if isinstance(event, Statement)}
        return verbs & {"INSERT", "DELETE", "DROP"}

    dumps = make_shards(lake, PLANS, {day(1): [(1, "a"), (2, "b")]})
    seen = dumps_of(PLANS, {day(5): [(1, "a")]})
    write_as_dbt(lake, "h", PLANS, expected(seen, ["id"]))
    fold(lake, "id")
    adopted = lake.history("h")
    assert without_ids(adopted) == without_ids(expected(dumps | seen, ["id"]))
    assert not writes()
    write_as_dbt(lake, "h", PLANS, expected(seen, ["id"]))
    assert problems(lake) == ["folded versions that the table has lost: 2 (1, 2)"]
    assert writes() and lake.history("h") == adopted


def test_a_column_that_dbt_added_stays_through_a_correction_and_a_rebuild(lake):
    dumps = make_shards(lake, PLANS, {day(1): [(1, "a"), (2, "b")]})
    fold(lake, "id")
    wider = PLANS | {"city": "text"}
    seen = dumps_of(wider, {day(5): [(1, "a", "Oslo"), (2, "b", None)]})
    write_as_dbt(lake, "h", wider, expected(dumps | seen, ["id"]))
    assert dayfold.asof(lake["h"], day(5), db=lake.db)["city"].to_pylist() == ["Oslo", None]

    dumps = make_shards(lake, PLANS, {day(1): [(1, "a"), (2, "corrected")]})
    for options in ({"dbt_keeps": True}, {"rebuild": True}):
        fold(lake, **options)
        assert without_ids(lake.history("h")) == without_ids(expected(dumps | seen, ["id"]))
    assert problems(lake) == []
    assert dayfold.trace(lake["h"], 2, db=lake.db)["plan"].to_pylist() == ["corrected", "b"]
    assert dayfold.diff(lake["h"], day(1), day(5), db=lake.db)["_changed_columns"].to_pylist() == ["city", "plan"]


@pytest.mark.parametrize(
    ("columns", "row", "deletion_rows", "message"),
    [
        ({"id": "integer", "other": "text"}, {"id": 1}, False, "without the dumps' plan"),
        (PLANS, {"id": 1}, True, 'Add `hard_deletes="new_record"`'),
        (PLANS | {"at": "timestamp"}, {"id": 1, "at": day(5)}, False, 'Add `updated_at="at"`'),
        ({"id": "integer", "plan": "integer"}, {"id": 1}, False, "plan is integer in .* but text in the dumps"),
    ],
)
def test_a_snapshot_that_the_options_do_not_describe_is_left_alone(lake, columns, row, deletion_rows, message):
    make_shards(lake, PLANS, {day(1): [(1, "a")]})
    theirs = expected({day(5): [row]}, ["id"])
    write_as_dbt(lake, "h", columns, theirs, deletion_rows=deletion_rows)
    with pytest.raises(dayfold.DayfoldError, match=message):
        fold(lake, "id")
    assert lake.history("h") == theirs and lake.tables() == ["h", "m_20240101"]


def test_verify_names_what_is_wrong_in_any_snapshot(lake):
    end = datetime(9999, 12, 31)
    rows = [
        (1, "a", 1, 5), (1, "b", 3, None), (2, "c", 4, 2), (3, "d", 1, None), (3, "e", 2, None),
        (4, "f", 1, 2), (4, "f", 2, None), (5, "g", 1, None),
    ]  # fmt: skip
    write_as_dbt(lake, "h", PLANS, [(id_, day(a), day(z) if z else end, False, {"id": k}) for k, id_, a, z in rows])
    assert problems(lake, "id") == [
        "rows with a repeated id: 2 (4)",
        "inverted versions: 1 (2)",
        "double open rows: 1 (3)",
        "overlapping versions: 1 (1)",
    ]
    assert "inverted versions: 1 (20)" in problems(lake, "coalesce(id, 0) * 10")
    with pytest.raises(dayfold.DayfoldError, match="add `key`"):
        problems(lake)


def test_live_snapshots_have_no_gaps_and_no_dumps_gone(lake):
    for plan in "aabc":
        lake.make(PLANS, m=[(1, plan)])
        result = dayfold.fold(f"table:{lake['m']}", "id", db=lake.db, into=lake["h"])
    checked = dayfold.verify(lake["h"], db=lake.db)
    assert (result.versions, result.gaps, checked.problems, checked.dumps_unchecked) == (3, [], [], 0)
