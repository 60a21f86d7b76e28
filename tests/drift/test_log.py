"""What is logged of files and tables on DuckDB."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from dayfold.model.events import Statement
from tests.series import day

DATA = Path(__file__).parents[3] / "shared/data"


def drift(series, source=None, **options):
    return dayfold.drift(source or series.folder, db=series.db, **options)


def told(result):
    return [f"{c.day.day} {c.column_name} {c.what}{'!' if c.breaking else ''}" for c in result.changes]


def stored_log(series):
    return series.query("select log_id, day(day), change_type, column_name from dayfold_meta.schema_changes order by 1")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.5", "", "2", "1.25"], []),
        (["2", "1.5"], []),
        (["", "1"], []),
        (["x", "1", "", "2024-01-01", "x"], []),
        (["1001", "01001"], []),
        (["1", "", "x", "1", "x"], ["3 v integer to text!"]),
        (["2024-01-01", "2024-01-01 10:00:00"], ["2 v date to timestamp!"]),
    ],
)
def test_types_in_text(series, values, expected):
    series.write_all(*(f"id,v / 1,{value}" for value in values))
    assert told(drift(series)) == expected


def test_case_order_and_unreadable_dumps_change_nothing(series):
    series.write_all("id,v / 1,a", " V ,ID / a,1", "id,v / 1,a / 2,b,c", "", "id,v", "id,v / 1,a")
    result = drift(series)
    assert (told(result), [dump.day for dump in result.held]) == ([], [day(3), day(4)])
    series.write(3, "id,v,w / 1,a,c")
    assert (told(result := drift(series)), len(result.held)) == (["3 w added", "5 w removed!"], 1)


def test_fields_in_json(series):
    records = [
        {"user": {"id": 1, "tags": [{"k": "a"}]}},
        {"user": None},
        {"user": {"id": 1.5, "tags": []}},
        {"user": {"id": 1, "tags": [{"k": "a", "v": {"x": 1, "y": 2}}]}},
        {"user": {"id": "u1", "tags": [{"v": {"x": 1, "y": 2}}]}},
    ]
    for number, record in enumerate(records, 1):
        series.write(number, json.dumps({"n": 1, **record}), "part.jsonl")
    assert told(drift(series)) == ["4 user.tags.v added", "5 user.tags.k removed!", "5 user.id float to text!"]


def test_the_keys_of_a_map_are_no_fields(series):
    for number in (1, 2):
        series.write(number, "\n".join(json.dumps({"m": {f"k{number}_{n}": 1}}) for n in range(501)), "part.jsonl")
    assert told(drift(series)) == []


def test_declared_types_in_parquet(series):
    fields = [
        (pa.int32(), False),
        (pa.int64(), False),
        (pa.int64(), True),
        (pa.null(), True),
        (pa.float64(), True),
        (pa.int64(), False),
    ]
    for number, (type_, nullable) in enumerate(fields, 1):
        series.path(number).parent.mkdir(parents=True)
        table = pa.schema([pa.field("v", type_, nullable)]).empty_table()
        pq.write_table(table, series.path(number, "part.parquet"))
    assert told(drift(series)) == [
        "2 v integer(10) to integer",
        "3 v now nullable!",
        "5 v integer to float!",
        "6 v float to integer and now required!",
    ]


def test_a_late_dump_moves_a_change_under_a_higher_id(series):
    series.write_all("id / 1", None, None, "id,v / 1,a")
    drift(series)
    assert (drift(series).new, stored_log(series)) == ([], [(1, 4, "ADDED", "v")])
    series.write(2, "id,v / 1,a")
    series.delete(1)
    drift(series)
    assert stored_log(series) == [(2, 2, "ADDED", "v")]
    series.write(1, "id,v / 1,a")
    drift(series)
    assert stored_log(series) == []
    series.write(5, "id / 1")
    drift(series)
    assert stored_log(series) == [(3, 5, "REMOVED", "v")]


def test_any_order_of_arrival_gives_the_plain_comparison(series):
    chance = random.Random(1)
    headers = {number: {"id", *chance.sample("abcd", chance.randint(0, 3))} for number in range(1, 9)}
    arrivals = chance.sample(list(headers), len(headers))
    for batch in (arrivals[:3], arrivals[3:4], arrivals[4:]):
        for number in batch:
            series.write_rows(number, sorted(headers[number]), [dict.fromkeys(headers[number], "x")])
        drift(series)
        series.fold()
    changes = {
        (n, "ADDED" if column in headers[n] else "REMOVED", column)
        for n in range(2, 9)
        for column in headers[n] ^ headers[n - 1]
    }
    log = stored_log(series)
    assert sorted(row[1:] for row in log) == sorted([*changes, *changes])
    assert len({row[0] for row in log}) == len(log)
    for number, header in headers.items():
        valid = f"valid_from <= '{day(number)}' and coalesce(valid_to > '{day(number)}', true)"
        columns = series.query(f"select column_name from dayfold_meta.schema_history where {valid}")
        assert sorted(name for (name,) in columns) == sorted([*header, *header])


def test_renames_go_by_values_before_position(series):
    def rows(pattern):
        return " / ".join(pattern.format(n=n) for n in range(9))

    series.write_all("id,a,b / " + rows("{n},p{n},q{n}"), "id,x,y / " + rows("{n},q{n},z{n}"))
    result = drift(series)
    assert [(c.renamed_from, c.column_name) for c in result.changes if c.renamed_from] == [("b", "x")]
    assert result.renames == ["--rename b=x"]
    drift(series, rename={"b": "x"})
    assert told(drift(series)) == ["2 a removed!", "2 y added"]
    with pytest.raises(dayfold.DayfoldError, match=r"has a column idd.*Did you mean id"):
        drift(series, rename={"idd": "x"})


def test_plain_tables_and_whole_schemas(series):
    series.query("create schema s; create table s.a (id int, v text); create table s.e_20240101 (id int)")
    series.query("create table s.gone (id int, v int)")
    assert told(drift(series, "table:s.*")) == told(drift(series, "table:s.gone")) == []
    series.query("alter table s.a alter v set not null; drop table s.gone; create view s.new as select 1 as x, 2 as y")
    series.query("create table s.e_20240102 (id int, w date); create table s.e_intraday_20240103 (z int)")
    drift(series, "table:s.*")
    assert {(c.table_name, c.column_name, c.what) for c in drift(series, "table:s.*").changes} == {
        ("s.a", "v", "now required"),
        ("s.e_*", "w", "added"),
        ("s.gone", None, "removed"),
        ("s.new", None, "added"),
    }
    assert [(c.table_name, c.breaking) for c in drift(series, "table:s.gone").changes] == [("s.gone", True)]
    for nothing in ("table:s.nothing", "table:t.*", "table:s.x_*"):
        with pytest.raises(dayfold.DayfoldError, match="no table or dated dump"):
            drift(series, nothing)


def test_statements_do_not_grow_with_the_shards(tmp_path):
    def statements(shards):
        heard, db = [], tmp_path / f"{shards}.duckdb"
        with duckdb.connect(db) as made:
            made.execute(";".join(f"create table e_{day(n):%Y%m%d} (id int)" for n in range(1, shards)))
        dayfold.drift("table:e_*", db=db, listener=heard.append)
        return [event for event in heard if isinstance(event, Statement)]

    assert len(statements(3)) == len(statements(200))


def test_nodes_that_write_at_once_share_no_id(series):
    series.write_all("id / 1", "id,a / 1,x", "id,b / 1,y")
    with duckdb.connect(series.db), ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: series.fold(into=f"h{n}"), range(4)))
    assert [row[0] for row in stored_log(series)] == list(range(1, 13))


def test_the_command(series):
    def run(*options):
        result = CliRunner().invoke(main, ["drift", str(series.folder), "--db", str(series.db), *options])
        return result.exit_code, result.stdout, result.stderr

    series.write_all("id,v / 1,a", "id,v,w / 1,a,1", None, "id,w / 1,1")
    assert run("--dry-run")[0] == 0
    assert not series.db.exists()
    header, row = run("--format", "csv", "--from", "2024-01-03")[1].splitlines()
    assert header.startswith("log_id,day,change_type,table_name,column_name,old_type,new_type,old_nullable,")
    assert row.startswith("2,2024-01-04,REMOVED,members,v,text,,true,,true,")
    assert [run("--to", "2024-01-03", "--fail-on", level)[0] for level in ("breaking", "any")] == [0, 1]
    status, log, message = run("--fail-on", "breaking")
    assert (status, "REMOVED" in log, "--accept 2024-01-04" in message) == (1, True, True)
    assert run("--accept", "2024-01-04")[0] == 0
    series.write(3, "id,w / 1,1")
    assert run("--fail-on", "breaking")[0] == 0


@pytest.mark.skipif(not DATA.exists(), reason="the real dumps are not here")
@pytest.mark.parametrize(
    ("folder", "days", "rename"),
    [
        ("sp500", ["2023-04-13", "2024-12-08", "2024-12-10"], ("Security", "Company")),
        ("jhu-daily", ["2020-03-01", "2020-03-22"], ("Province/State", "Province_State")),
    ],
)
def test_real_dumps(series, folder, days, rename):
    changes = drift(series, DATA / folder).changes
    assert sorted({str(change.day.date()) for change in changes}) == days
    assert rename in [(change.renamed_from, change.column_name) for change in changes]


def test_the_log_names_the_shard_and_the_summary_the_missing_days(tmp_path):
    db = str(tmp_path / "lake.duckdb")
    with duckdb.connect(db) as lake:
        for number, more in ((1, ""), (2, ""), (5, ", 2 as b"), (7, ", 2 as b")):
            lake.execute(f"create table events_2024010{number} as select 1 as a{more}")
    result = CliRunner().invoke(main, ["drift", "table:main.events_*", "--db", db, "--format", "json"])
    assert [(row["column_name"], row["shard"]) for row in json.loads(result.stdout)] == [("b", "main.events_20240105")]
    assert "3 missing: 2024-01-06, 2024-01-03 to 2024-01-04" in result.stderr
    assert [gap.missing for gap in dayfold.drift("table:main.events_*", db=db, to="2024-01-04").gaps] == [2]
