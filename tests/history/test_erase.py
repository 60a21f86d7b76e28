"""After `erase`, no table and no state file has the key."""

import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from tests.series import day

KEY = "ann@example.org"


def traces(series):
    tables = series.query("select schema_name, table_name from duckdb_tables()")
    found = [
        name for schema, name in tables if KEY in repr(series.query(f'select t::text from {schema}."{name}" as t'))
    ]
    files = (path for path in series.db.parent.glob("*.state/**/*") if path.is_file())
    return found + [path.name for path in files if KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize("options", [{}, {"hard_deletes": "new_record"}, {"updated_at": "at"}, {"key": "id,part"}])
def test_no_trace_is_left_also_after_a_rebuild(series, options):
    def write(number, *values):
        rows = [f"{KEY},,{value},2024-01-0{number}" for value in values]
        series.write(number, " / ".join(["id,part,v,at", *rows, f"bob,,{number},2024-01-0{number}"]))

    for number, values in enumerate(["a", "", "xy", "c"], 1):
        write(number, *values)
    series.fold(**options, skip_bad=True)
    write(1, "corrected")
    write(5, "d")
    series.fold(**options, skip_bad=True)
    series.query("create table members_history_backup_20240101_000000_000 as from members_history")
    (state := series.db.with_name(f"{series.db.name}.state") / "shop").mkdir(parents=True)
    (state / "ledger.json").write_text(KEY)
    assert len(traces(series)) == 5

    key = [KEY, None][: 1 + ("key" in options)]
    assert series.call(dayfold.erase, *key, dry_run=True).versions > 0 and len(traces(series)) == 5
    result = series.call(dayfold.erase, *key)
    assert (traces(series), result.messages) == ([], 1)
    assert str(series.folder) in result.still_in[0]
    assert series.call(dayfold.verify).problems == []
    series.call(dayfold.undo)
    assert (traces(series), series.call(dayfold.verify).problems) == ([], [])
    write(6, "p", "q")
    assert series.fold(**options, rebuild=True, skip_bad=True, accept=["2024-01-01", "2024-01-05"]).open_versions == 1
    assert traces(series) == []


def test_keys_come_from_a_file_and_keep_out_when_their_type_widens(series, tmp_path):
    series.write_all("id,v / 1,a / 2,a / 3,a")
    series.fold()
    (keys := tmp_path / "keys.csv").write_text("ID\n1\n\n 2\n")
    done = CliRunner().invoke(main, ["erase", "members_history", "--keys-from", keys, "--db", series.db])
    assert "erased 2 keys" in done.output and "still in" in done.output
    series.write(2, "id,v / 1,a / 3,a / x,a")
    series.fold()
    assert series.versions("id") == [("3", 1, None), ("x", 2, None)]


def test_retired_days_are_still_proven(series):
    series.write_all("id,v / 1,a / 2,a", "id,v / 1,b / 2,a")
    series.fold()
    series.call(dayfold.retire, day(2).date(), delete=True)
    for _ in ("once", "again"):
        series.call(dayfold.erase, 1)
        assert series.call(dayfold.verify).problems == []
    series.query("update members_history set v = 'x'")
    assert series.call(dayfold.verify).problems[0].count == 2


def test_a_key_that_the_history_never_had_is_pointed_out(series):
    series.write_all("id,v / 1,a")
    series.fold()
    done = CliRunner().invoke(main, ["erase", "members_history", "01", "2", "--db", series.db])
    assert "erased 1 key" in done.output and "not found" in done.output
    with pytest.raises(dayfold.UsageError, match="Give the keys"):
        series.call(dayfold.erase)


@pytest.mark.parametrize(
    ("stored", "typed", "wider"),
    [("2020-05-05", "2020-05-05", "2020-05-06 10:00:00"), ("7771", "7771.0", "1.5"), ("true", "true", "false")],
)
def test_a_key_is_known_in_any_spelling_and_wider_type(series, stored, typed, wider):
    series.write(1, f"id,v / {stored},secret")
    series.fold()
    assert series.call(dayfold.trace, typed).num_rows == series.call(dayfold.erase, typed).keys_found == 1
    series.write(2, f"id,v / {stored},secret / {wider},a")
    series.fold()
    assert series.versions("v") == [("a", 2, None)]


def test_the_first_write_can_be_undone_after_an_erasure(series):
    series.write(1, "id,v / 1,a / 2,a")
    series.fold()
    series.call(dayfold.erase, 1)
    assert series.call(dayfold.undo).removed == [day(1)]
