"""Sharing a table with dbt. Its part is played by the model, which tests/peers holds to the real one."""

from datetime import datetime

import dayfold
from tests.lake import bag
from tests.model import expected
from tests.series import day
from tests.snapshots import dumps_of, make_shards, without_ids, write_as_dbt

COLUMNS = {"id": "integer", "plan": "text"}


def test_old_dumps_go_in_front_of_a_snapshot_and_can_be_repaired_there(db, lake):
    def fold(**options):
        return dayfold.fold(f"table:{lake['m_*']}", "id", db=db, into=lake["h"], hard_deletes="new_record", **options)

    def replayed(dumps):
        return expected(dumps, ["id"], hard_deletes="new_record")

    first, second = datetime(2024, 1, 5, 9, 30), datetime(2024, 1, 6, 9, 30)
    seen = dumps_of(COLUMNS, {first: [(1, "a"), (2, "new"), (5, "e")], second: [(1, "z"), (2, "new"), (4, "d")]})
    write_as_dbt(lake, "h", COLUMNS, replayed(seen), deletion_rows=True)
    old = {day(1): [(1, "x"), (2, None), (5, "e")], day(3): [(1, "a"), (2, None), (3, "c"), (4, "d")]}
    dumps = make_shards(lake, COLUMNS, old)
    make_shards(lake, COLUMNS, {day(7): [(9, "later")]})

    assert fold(dry_run=True, dbt_keeps=True).sql and lake.history("h") == replayed(seen)
    result = fold(dbt_keeps=True)
    assert (result.folded, result.left_to_dbt, result.dbt_since) == ([day(1), day(3)], [day(7)], first)
    assert without_ids(lake.history("h")) == without_ids(replayed(dumps | seen))
    assert {row[0] for row in replayed(seen)} <= {row[0] for row in lake.history("h")}
    assert bag(dayfold.asof(lake["h"], "2024-01-01", db=db)) == dict.fromkeys(old[day(1)], 1)

    dayfold.retract(lake["h"], "2024-01-03", db=db)
    del dumps[day(3)]
    assert without_ids(lake.history("h")) == without_ids(replayed(dumps | seen))
    assert dayfold.verify(lake["h"], db=db).problems == []

    dayfold.undo(lake["h"], db=db)
    dayfold.undo(lake["h"], db=db)
    assert lake.history("h") == replayed(seen)
