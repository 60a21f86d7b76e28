"""asof, diff and trace into files and tables, and on the command line."""

import csv
import io
import json
import random
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from dayfold.engines.chunks import with_same_types
from tests.series import day


@pytest.fixture
def folded(series):
    series.write_all("id,v,n / 1,a,1.5 / 2,b,2.5", "id,v,n / 1,a,3.5 / 3,c,")
    series.fold()
    return series


def cli(series, command, *words):
    return CliRunner().invoke(main, [command, "members_history", *map(str, words), "--db", str(series.db)])


def test_every_format_has_the_rows_of_a_diff_in_many_chunks(series, tmp_path, monkeypatch):
    monkeypatch.setattr("dayfold.engines.duckdb.engine._BATCH_ROWS", 7)
    monkeypatch.setattr("dayfold.engines.chunks._CHUNK_CELLS", 1)
    chance = random.Random(3)
    old, new = ({k: chance.choice([None, 1, 2]) for k in range(200) if chance.random() < 0.8} for _ in range(2))
    for number, dump in enumerate((old, new), 1):
        series.write_rows(number, ["id", "v"], [{"id": key, "v": v} for key, v in dump.items()])
    series.fold()
    expected = [
        (key, new.get(key, old.get(key)), {"v": old[key]} if key in old and key in new else None)
        for key in sorted({*old, *new})
        if old.get(key, "") != new.get(key, "")
    ]
    readers = {
        "parquet": lambda path: pq.read_table(path).to_pylist(),
        "json": lambda path: json.loads(path.read_text()),
        "jsonl": lambda path: list(map(json.loads, path.read_text().splitlines())),
    }
    for ending, read in readers.items():
        path = tmp_path / f"changes.{ending}"
        assert series.call(dayfold.diff, day(1), day(2), out=path).rows == len(expected)
        assert [(row["id"], row["v"], row["_old_values"]) for row in read(path)] == expected
    printed = cli(series, "diff", "2024-01-01", "2024-01-02", "--format", "csv").stdout
    assert [int(row["id"]) for row in csv.DictReader(io.StringIO(printed))] == [key for key, _, _ in expected]


def test_chunks_that_were_typed_by_their_values_get_one_type():
    chunks = [
        pa.table({"n": [Decimal("1.5")], "at": [date(2024, 1, 1)]}),
        pa.table({"n": [Decimal("100.25")], "at": ["infinity"]}),
    ]
    joined = pa.concat_tables(with_same_types(chunks)).to_pydict()
    assert joined == {"n": [Decimal("1.5"), Decimal("100.25")], "at": ["2024-01-01", "infinity"]}


def test_the_command_line_prints_or_saves(folded, tmp_path):
    days = ("2024-01-01", "2024-01-02")
    assert "n=1.5" in cli(folded, "diff", *days).stdout
    assert json.loads(cli(folded, "diff", *days, "--format", "json").stdout)[0]["_old_values"] == {"v": "a", "n": 1.5}
    assert json.loads(cli(folded, "diff", *days, "--format", "json", "--flat").stdout)[0]["_old_values"] == "n=1.5"
    assert json.loads(cli(folded, "asof", "2023-01-01", "--format", "json").stdout) == []
    assert "wrote 2 rows" in cli(folded, "trace", 1, "--out", tmp_path / "t.csv").stdout
    assert [row[0] for row in folded.query(cli(folded, "asof", days[1], "--sql").stdout)] == [1, 3]
    assert cli(folded, "asof").exit_code == 2


def test_a_failed_write_leaves_the_old_file(folded, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "out" / "a.csv").parent.mkdir()
    path.write_text("old")
    monkeypatch.setattr("shutil.copyfileobj", full_disk)
    with pytest.raises(dayfold.DayfoldError, match="No space left"):
        folded.call(dayfold.asof, day(1), out=path)
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("a.csv", "old")]


def test_a_dump_is_never_written_over(folded):
    with pytest.raises(dayfold.DayfoldError, match="is a dump"):
        folded.call(dayfold.asof, day(2), out=folded.path(1))
    assert "2,b" in folded.path(1).read_text()


def test_the_name_of_a_dropped_history_is_not_free(folded):
    folded.fold(into="other")
    folded.query("drop table other")
    with pytest.raises(dayfold.DayfoldError, match="keeps for a table of its own"):
        folded.call(dayfold.asof, day(1), into="other")


def test_columns_named_like_our_own_keep_the_order_of_the_key(series):
    series.write_all("id,c0,valid_from / 1,z,9 / 2,a,8")
    series.fold()
    assert series.query(series.call(dayfold.asof, day(1), sql=True)) == [(1, "z", 9), (2, "a", 8)]


def test_a_diff_of_keys_alone(series, tmp_path):
    series.write_all("id / 1", "id / 2")
    series.fold()
    series.call(dayfold.diff, day(1), day(2), out=tmp_path / "d.parquet")
    assert pq.read_table(tmp_path / "d.parquet")["_change"].to_pylist() == ["removed", "added"]


@pytest.mark.parametrize(
    "options",
    [{"out": "a.txt"}, {"out": "no/a.csv"}, {"out": "a.csv", "sql": True}, {"sql": True, "known_at": day(9)}],
)
def test_a_wrong_destination_is_refused(folded, options):
    with pytest.raises(dayfold.UsageError):
        folded.call(dayfold.asof, day(1), **options)
