"""From Python: frames as a source, an open connection as the database, and wrong arguments."""

from datetime import date

import duckdb
import pyarrow as pa
import pytest

import dayfold
from tests.series import day

FIRST, SECOND = {"id": [1, 2, 3], "v": ["a", "b", None]}, {"id": [1, 3], "v": ["z", None]}


class Stream:
    """Has nothing but Arrow's stream interface, through which Polars is read."""

    def __init__(self, columns):
        self._table = pa.table(columns, pa.schema({"id": pa.int64(), "v": pa.string_view()}))

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)


def fold(series, frames, **options):
    return dayfold.fold(frames, "id", db=series.db, into="members_history", **options)


def test_content_decides_whether_a_frame_changed(series):
    assert fold(series, {"2024-01-01": pa.table(FIRST), date(2024, 1, 2): Stream(SECOND)}).folded == [day(1), day(2)]
    versions = [(1, "a", 1, 2), (1, "z", 2, None), (2, "b", 1, 2), (3, None, 1, None)]
    assert series.versions() == versions
    assert fold(series, {day(1): pa.table(FIRST)}).dumps_read == 0
    assert fold(series, {day(1): pa.table(FIRST).take([2, 1, 0])}).write is None
    assert fold(series, {day(2): pa.table(SECOND | {"v": ["y", None]})}).folded == [day(2)]

    assert series.call(dayfold.verify).ok
    series.call(dayfold.undo)
    assert series.versions() == versions
    series.call(dayfold.retract, day(1))
    assert series.versions() == [(1, "z", 2, None), (3, None, 2, None)]


def test_a_pandas_index_is_a_column_only_if_it_has_a_name(series):
    first = pytest.importorskip("pandas").DataFrame(FIRST)
    fold(series, {day(1): first.iloc[[2, 0, 1]], day(2): first.set_index("id"), day(3): first})
    assert series.call(dayfold.asof, day(3)).to_pydict() == FIRST
    assert len(series.versions()) == 3


def test_a_bad_frame_is_named_by_its_day(series):
    with pytest.raises(dayfold.BadDumpsError, match="the frame for 2024-01-02"):
        fold(series, {day(1): pa.table(FIRST), day(2): pa.table({"id": [1, 1], "v": ["a", "b"]})})


def test_a_connection_is_left_as_it_was(series):
    series.write_all("id,v / 1,a", "id,v / 1,b")
    facts = ["name, value from duckdb_settings()", "database_name from duckdb_databases()"]
    facts.append("table_name from duckdb_tables() where temporary")
    with duckdb.connect() as db:
        db.execute("attach ':memory:' as lake; use lake; set TimeZone = 'Asia/Tokyo'; create temp table mine (n int)")
        before = [db.execute(f"select {fact}").fetchall() for fact in facts]
        dayfold.fold(series.folder, "id", db=db)
        dayfold.drift(series.folder, db=db)
        dayfold.retract("members_history", day(2), db=db)
        dayfold.undo("members_history", db=db)
        assert dayfold.verify("members_history", db=db).ok
        assert dayfold.log("members_history", db=db).num_rows == 3
        dayfold.asof("members_history", day(2), db=db, into="copy")
        assert db.execute("from lake.main.copy").fetchall() == [(1, "b")]
        assert [db.execute(f"select {fact}").fetchall() for fact in facts] == before

        db.begin()
        with pytest.raises(dayfold.UsageError, match="in a transaction"):
            dayfold.asof("members_history", day(2), db=db)
    with pytest.raises(dayfold.DayfoldError, match="closed"):
        dayfold.asof("members_history", day(2), db=db)


@pytest.mark.parametrize(
    ("function", "arguments", "options", "words"),
    [
        ("fold", [42, "id"], {}, "source takes"),
        ("fold", [pa.table(FIRST), "id"], {}, "source takes"),
        ("fold", ["data", 1], {}, "key takes"),
        ("fold", ["data", ["id", None]], {}, "key takes"),
        ("fold", ["data", "id"], {"rename": ["a"]}, "rename takes"),
        ("fold", ["data", "id"], {"skip_bad": "no"}, "skip_bad takes"),
        ("fold", ["data", "id"], {"nulls": 5}, "nulls takes"),
        ("fold", ["data", "id"], {"encoding": 5}, "encoding takes"),
        ("fold", ["data", "id"], {"db": 5}, "db takes"),
        ("fold", [{}, "id"], {"into": "t"}, "at least one"),
        ("fold", [{day(1): pa.table(FIRST)}, "id"], {}, "into"),
        ("fold", [{day(1): [1]}, "id"], {"into": "t"}, "no pandas, Polars or Arrow table"),
        ("fold", [{"soon": pa.table(FIRST)}, "id"], {"into": "t"}, "not a day"),
        ("fold", [dict.fromkeys([day(1), "20240101"], pa.table(FIRST)), "id"], {"into": "t"}, "Two frames"),
        ("asof", ["t"], {}, "missing a required argument"),
        ("asof", ["t", None], {}, "day takes"),
        ("trace", ["t", [1, 2]], {}, "argument of its own"),
        ("undo", ["t", "1"], {}, "write takes"),
        ("verify", ["t"], {"listener": 3}, "listener takes"),
    ],
)
def test_a_wrong_argument_is_a_usage_error(function, arguments, options, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dayfold.UsageError, match=words):
        getattr(dayfold, function)(*arguments, **options)
    assert list(tmp_path.iterdir()) == []
