"""A history never loses a stored day, on any engine."""

import pytest

import dayfold
from dayfold.model.days import utc_now
from dayfold.model.events import Progress
from tests.conformance.test_history import day, make_shards
from tests.lake import bag
from tests.model import expected

COLUMNS = {"id": "integer", "plan": "text", "price": "float"}


def test_replacements_are_held_kept_and_undone(lake, subtests):
    def fold(**options):
        return dayfold.fold(f"table:{lake['m_*']}", "id", db=lake.db, into=lake["h"], **options)

    first = [(1, "a", 1.5), (2, "b", None), (3, None, 2.5)]
    dumps = make_shards(lake, COLUMNS, {1: first, 2: first[:2]})
    fold()
    before, known = lake.history("h"), utc_now()

    with subtests.test("a replacement that loses rows is held"):
        make_shards(lake, COLUMNS, {1: first[:1]})
        assert (fold().incomplete, lake.history("h")) == ([day(1)], before)
    with subtests.test("the same rows change nothing"):
        make_shards(lake, COLUMNS, {1: first[::-1]})
        assert fold().write is None
    with subtests.test("a correction keeps the rows that it replaces"):
        corrected = make_shards(lake, COLUMNS, {1: [(1, "z", 1.5), *first[1:]]})
        assert fold().rows_replaced == 1
        assert lake.history("h") == expected(dumps | corrected, ["id"])
    with subtests.test("a new day with a new column"):
        make_shards(lake, COLUMNS | {"city": "text"}, {3: [(1, "a", 1.5, "Oslo"), (4, "d", None, None)]})
        assert fold().rows_replaced == 0
        assert set(bag(dayfold.asof(lake["h"], "2024-01-01", known_at=known, db=lake.db))) == set(first)
    with subtests.test("undo"):
        dayfold.undo(lake["h"], db=lake.db)
        dayfold.undo(lake["h"], db=lake.db)
        assert lake.history("h") == before
    with subtests.test("an edited table stops the fold"):
        lake.run("delete from :table where id = 2", "h")
        with pytest.raises(dayfold.DayfoldError, match="is not as dayfold left it"):
            fold()


def test_a_history_dated_by_its_source_is_undone(lake):
    columns, source = {"id": "integer", "changed": "timestamp"}, f"table:{lake['m_*']}"
    make_shards(lake, columns, {1: [(1, day(-5)), (2, day(-4))]})
    dayfold.fold(source, "id", db=lake.db, into=lake["h"], updated_at="changed")
    before = lake.history("h")
    make_shards(lake, columns, {2: [(1, day(-1)), (3, day(-9))]})
    assert dayfold.fold(source, db=lake.db, into=lake["h"]).versions == 4
    dayfold.undo(lake["h"], db=lake.db)
    assert lake.history("h") == before


def test_the_commit_notices_another_writer(lake):
    def write_meanwhile(event):
        if isinstance(event, Progress) and event.doing == "writing versions":
            lake.run("update :table set dbt_valid_to = dbt_valid_from where id = 1", "h")
            theirs.extend(lake.history("h"))

    source, theirs = f"table:{lake['m_*']}", []
    make_shards(lake, COLUMNS, {1: [(1, "a", 1.5)]})
    dayfold.fold(source, "id", db=lake.db, into=lake["h"])
    make_shards(lake, COLUMNS, {2: [(1, "b", 1.5)]})
    with pytest.raises(dayfold.BusyError, match="changed by another program during this run"):
        dayfold.fold(source, db=lake.db, into=lake["h"], listener=write_meanwhile)
    assert lake.history("h") == theirs
