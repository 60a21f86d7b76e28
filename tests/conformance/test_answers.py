"""Answers as files, tables and SQL; and a snapshot that dayfold never wrote, asked and mended."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dayfold
from dayfold.sql import verbatim
from tests.lake import bag
from tests.series import day
from tests.snapshots import make_shards, write_as_dbt

COLUMNS = {"id": "integer", "plan": "text", "seats": "integer"}


def test_answers_go_to_files_tables_and_sql(db, lake, tmp_path):
    first, second = [(1, "a", 5), (2, "b", None), (3, "c", 7)], [(1, "a", 6), (2, "b", 2), (4, "d", 8)]
    make_shards(lake, COLUMNS, {day(1): first, day(2): second})
    history = dayfold.fold(f"table:{lake['m_*']}", "id", db=db, into=lake["h"]).table

    assert dayfold.asof(history, day(1), db=db, out=tmp_path / "a.parquet").rows == 3
    assert list(bag(pq.read_table(tmp_path / "a.parquet"))) == first
    assert dayfold.asof(history, day(0), db=db, out=tmp_path / "a.csv").rows == 0
    assert (tmp_path / "a.csv").read_text().lower() == "id,plan,seats\n"
    dayfold.diff(history, day(1), day(2), db=db, out=tmp_path / "d.json")
    olds = [row["_old_values"] for row in json.loads((tmp_path / "d.json").read_text().lower())]
    assert olds == [{"plan": "a", "seats": 5}, {"plan": "b", "seats": None}, None, None]

    assert dayfold.diff(history, day(1), day(2), db=db, into=lake["d"]).rows == 4
    assert set(lake.rows("d", "id", "_change")) == {(1, "changed"), (2, "changed"), (3, "removed"), (4, "added")}
    dayfold.trace(history, 1, db=db, into=lake["t"])
    assert set(lake.rows("t", "seats")) == {(5,), (6,)}
    for taken in ("d", "h", "m_20240103"):
        with pytest.raises(dayfold.DayfoldError, match="Nothing was written"):
            dayfold.asof(history, day(1), db=db, into=lake[taken])

    query = dayfold.asof(history, day(2), db=db, sql=True)
    with lake.engine() as engine:
        assert list(bag(engine.arrow(verbatim(query)), *COLUMNS)) == second


def test_a_snapshot_is_asked_mended_and_put_back(db, lake):
    def version(id_, since, until, key, plan):
        return id_, day(since), until and day(until), False, {"id": key, "plan": plan}

    sound = [version("a", 1, 2, 1, "x"), version("b", 2, None, 1, "y")]
    ambiguous = [version("c", 1, None, 2, "x"), version("c", 1, None, 2, "y")]
    double_open = [version("d", 1, None, 3, "x"), version("e", 3, None, 3, "y")]
    inverted = [version("f", 4, 2, 4, "x"), version("g", 2, None, 4, "y")]
    repeated = [version("h", 1, None, 5, "x")] * 2
    write_as_dbt(lake, "s", COLUMNS, sound + ambiguous + double_open + inverted + repeated)
    table, before = lake["s"], lake.rows("s")
    assert list(bag(dayfold.trace(table, 1, key="id", db=db), "plan")) == [("x",), ("y",)]

    planned = dayfold.repair(table, "id", db=db, dry_run=True)
    assert planned.sql and lake.rows("s") == before
    result = dayfold.repair(table, "id", db=db)
    assert (result.changes, [each.key for each in result.ambiguous]) == (planned.changes, ["2"])
    assert {key for problem in dayfold.verify(table, "id", db=db).problems for key in problem.examples} == {"2"}
    standing = [(1, "y"), (2, "x"), (2, "y"), (3, "y"), (4, "y"), (5, "x")]
    assert bag(dayfold.asof(table, day(5), key="id", db=db), "id", "plan") == dict.fromkeys(standing, 1)

    dayfold.undo(table, db=db)
    assert lake.rows("s") == before


def test_frames_are_folded(db, lake):
    frames = {day(1): pa.table({"id": [1, 2], "plan": ["a", None]}), day(2): pa.table({"id": [1], "plan": ["b"]})}
    dayfold.fold(frames, "id", db=db, into=lake["h"])
    assert [bag(dayfold.asof(lake["h"], at, db=db)) for at in frames] == list(map(bag, frames.values()))
