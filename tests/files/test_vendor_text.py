"""Delimited text and JSON as vendors send them: each is read rightly, or refused with the option that reads it."""

import json

import pytest

import dayfold
from tests.files.test_formats import parquet, workbook
from tests.projects import Shop

CLEAN = "id,v\n1,a\n2,b\n"

# A file, what the refusal says, the options that then read it, and the values of v.
REFUSED = {
    "escaped quote": ('id,v\n1,"3\\" pipe, C:\\x"\n', 'escape="\\\\"', {"escape": "\\"}, ['3" pipe, C:\\x']),
    "escaped separator": ("id,v\n1,a\\,b\n2,c\n", 'escape="\\\\"', {"escape": "\\"}, ["a,b", "c"]),
    "stray quote": ('Extract\nid;v;w\n1;"A" b;x\n', 'quote="none"', {"quote": "none"}, ['"A" b']),
    "rows in a cell": (
        'id\tv\tw\n1\t"a\t1\n2\tb\t2\n3\tc"\t3\n',
        "line 2: a quoted cell spans lines",
        {"quote": "none"},
        ['"a', "b", 'c"'],
    ),
    "a cell like rows": ('id\tv\n1\t"a\n2\tb"\n', 'quote="\\""', {"quote": '"'}, ["a\n2\tb"]),
    "last line": (CLEAN + "*** END ***\n\n", 'skip_bottom="1"', {"skip_bottom": 1}, ["a", "b"]),
    "two last lines": (CLEAN + "x\ny\n", 'skip_bottom="2"', {"skip_bottom": 2}, ["a", "b"]),
    "padded note": (CLEAN + ",\nMade 2024-01-01,\n", "line 5: 'Made 2024-01-01' looks", {"skip_bottom": 1}, ["a", "b"]),
    "trailer": (CLEAN + "TRAILER,2\n", "line 4: 'TRAILER' looks like a trailer", {"skip_bottom": 1}, ["a", "b"]),
    "trailer by letter": (CLEAN + "T,2\n", "looks like a trailer", {"skip_bottom": 1}, ["a", "b"]),
    "a row like a trailer": ("id,v\nA,a\nEOF,b\n", 'skip_bottom="0"', {"skip_bottom": 0}, ["a", "b"]),
    "header record": ("H|20270101|ACME\nid|v|w\n1|a|x\n", 'skip_top="1"', {"skip_top": 1}, ["a"]),
    "labels above words": ("Zone,UTC\nid,v,w\nk,a,x\nl,b,y\n", 'skip_top="1"', {"skip_top": 1}, ["a", "b"]),
    "worded total": ("id,v\n2023-12-29,1\n2023-12-30,5\nOrders total,6\n", "line 4", {"totals": "skip"}, [1, 5]),
    "subtotal": (
        "id,v\n2023-12-29,1\n2023-12-30,5\nTotal (shops),6\nOnline,9\nTotal,15\n",
        "line 4: 'Total (shops)' looks like a row of totals",
        {"totals": "skip"},
        [1, 5, 9],
    ),
    "several lists": ('{"a": [{"id": 1}], "b": [{"id": 2, "v": "x"}]}', 'records="b"', {"records": "b"}, ["x"]),
    "inner list": (
        '{"n": 1, "data": {"items": [{"id": 1, "v": "a", "w": [{}]}, {"id": 2, "v": "b"}]}}',
        'records="data.items"',
        {"records": "data.items"},
        ["a", "b"],
    ),
}


@pytest.mark.parametrize(("content", "said", "options", "values"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_leads_to_the_option_that_reads_the_file(folder, content, said, options, values):
    folder.days(content)
    refusal = folder.refusal()
    assert said in refusal
    assert f"`{next(iter(options))}=" in refusal
    assert "Correct the file" not in refusal
    assert folder.values(**options) == values


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("id\tv\n1\t5\n2\t\\N\n", {"nulls": "\\N"}, [5, None]),
        ("id\tv\n1\t5\n2\t\\N\n", {"nulls": "\\N", "escape": "\\"}, [5, None]),
        ("id,v\n1,'a,b'\n", {"quote": "'"}, ["a,b"]),
        ('5" of notes\nx,y\n' + CLEAN, {"skip_top": 2}, ["a", "b"]),
        ("Made,2024-01-01 09:00\nZone,UTC\nFilter,x\nid,v,n\n1,a,5\n2,b,7\n", {}, ["a", "b"]),
        ("id,v\nF,5\nT,2\n", {}, [5, 2]),
        ("id,v\nBig Ben,5\nBig Bend,\n", {}, [5, None]),
        ("id,v\n1,5\n2,6\n3 in total,12\n", {}, [5, 6, 12]),
        ("id,<v>\n1,a\n", {"rename": {"<v>": "v"}}, ["a"]),
        ("<id>,<v>\n1,a\n", {"rename": {"<v>": "v", "<id>": "id"}}, ["a"]),
        ('{"id": 1, "v": "a", "tags": [{"id": 7}]}', {"records": "."}, ["a"]),
    ],
)
def test_these_are_read(folder, content, options, values):
    folder.days(content)
    assert folder.values(**options) == values


@pytest.mark.parametrize("saved", ["csv", "xlsx"])
def test_a_header_of_two_rows_gives_joined_names(folder, saved):
    rows = [["id", "sales", "", "note"], ["", "2023", "2024", ""], ["1", "5", "6", "x"]]
    folder.days(workbook(a=rows) if saved == "xlsx" else "\n".join(map(",".join, rows)), suffix=saved)
    folder.fold(header_rows=2)
    assert folder.rows() == [{"id": 1, "sales 2023": 5, "sales 2024": 6, "note": "x"}]


def test_a_row_without_a_key_can_be_placed(folder):
    folder.days("Weights\n\nid,v\n,kg\n1,5\n")
    source = folder.source()
    said = source.first_without(source.dumps()[0], ["ID"], dayfold.sources.ReadOptions())
    assert "20240101.csv, line 4: a row has no value for ID." in said
    assert 'header_rows="2"' in said


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    shop.feed()
    return shop


def test_a_separator_in_one_cell_does_not_split_a_file_of_one_column(shop):
    shop.days("tag\nalpha\nbeta;gamma\n", "tag\nalpha\nbeta;gamma\ndelta\n", "tag\nbeta;gamma\n")
    shop.load()
    assert shop.rows("day(_day), tag") == [
        *((1, "alpha"), (1, "beta;gamma"), (2, "alpha"), (2, "beta;gamma"), (2, "delta"), (3, "beta;gamma"))
    ]


def test_a_large_file_is_not_spared_the_look_for_rows_in_a_cell(shop):
    rows = "".join(f"{n}\tsome words to fill the file\n" for n in range(30_000))
    shop.days(f'id\tv\n{rows}-1\t"a\n-2\tb"\n{rows}')
    assert "line 30002: a quoted cell spans lines" in shop.failure()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('<?xml version="1.0"?><rows><row id="1"/></rows>', "XML"),
        ("<rows><row>1</row></rows>".encode("utf-16"), "XML"),
        ("<!DOCTYPE html>\n<p>Not found", "an HTML page"),
        ("-----BEGIN PGP MESSAGE-----\n\nhQEMA\n", "encrypted or signed with PGP"),
        (b"\x85\x01\x0c\x03" + bytes(range(200)), "encrypted or signed with PGP"),
        (b"Obj\x01\x04\x14avro.codec", "Avro"),
    ],
)
def test_a_format_that_is_not_read_is_named(shop, content, name):
    shop.days(content, file="a.dat")
    assert f"a.dat: it is {name}, which dayfold does not read" in shop.failure()


def test_a_trailers_count_is_checked(shop):
    body = "H|20240101|ACME\nid|v\n1|a\n1|a\n\n"
    shop.feed(format={"skip_top": 1, "skip_bottom": 1, "row_count": "TRAILER|{rows}"})
    shop.days(body + "TRAILER|0002\n", body + "TRAILER|3\n", body + "2|b\n")
    said = shop.failure()
    assert "20240102/a.csv: it states 3 rows, but there are 2" in said
    assert "20240103/a.csv: no line that is left out" in said
    assert shop.rows("day(_day), id") == [(1, 1), (1, 1)]


@pytest.mark.parametrize(("control", "pattern"), [("control.txt", "control.txt"), ("a.ctl", "*.ctl")])
def test_a_control_files_count_is_checked(shop, control, pattern):
    shop.feed(format={"control_file": pattern, "row_count": "rows={rows}"})
    shop.days(CLEAN, CLEAN, CLEAN)
    shop.days('{"id": 3}', file="a.json")
    shop.days("day=1\nrows=3\n", "rows=1,000\n", file=control)
    said = shop.failure()
    assert f"20240102/{control}: it states 1,000 rows, but there are 2" in said
    assert "20240103/a.csv: no line of a control file" in said
    assert shop.rows("day(_day), id") == [(1, 1), (1, 2), (1, 3)]


@pytest.mark.parametrize("header", [True, False])
def test_a_control_file_is_not_loaded_as_data(shop, header):
    shop.feed(format={"header": header})
    shop.days(CLEAN)
    shop.days("2\n", file="control.txt")
    assert "`members: a.csv`" in shop.failure().replace('"', "")
    shop.feed(format={"header": header, "members": "a.csv"})
    shop.load()
    assert shop.rows("count(*)") == [(3 - header,)]


@pytest.mark.parametrize(
    ("suffix", "saved"),
    [
        ("csv", lambda row: ",".join(row) + "\n" + ",".join(map(str, row.values()))),
        ("jsonl", json.dumps),
        ("parquet", lambda row: parquet({name: [value] for name, value in row.items()})),
    ],
)
def test_a_dump_that_mixes_tables_is_bad(folder, suffix, saved):
    folder.write(f"2024-01-01/customers.{suffix}", saved({"id": 1, "v": "a long name " * 9}))
    folder.write(f"2024-01-01/orders.{suffix}", saved({"id": 2, "sum": 5}))
    glob = f"{folder.path}/*/customers.{suffix}"
    assert f"hold different tables. Give a source that takes only one of them, such as '{glob}'" in folder.refusal()
    assert dayfold.fold(glob, "id", db=folder.db, into="customers").versions == 1
    assert folder.versions(members="*") == 2


def test_files_of_one_table_may_have_any_names_and_lack_columns(folder):
    folder.write("20240101/eu.csv", "id,v,vat\n1,a,x\n")
    folder.write("20240101/jp.csv", "V,id\nb,2\n")
    assert folder.values() == ["a", "b"]


def test_a_feeds_column_can_be_sql(shop):
    expressions = {"big": "upper($2)", "sum": "cast(id as int) + $1::int", "both": "\"my v\" || '$1'", "no": "f(x)"}
    shop.feed(columns=[{"name": name, "from": text, "optional": name == "no"} for name, text in expressions.items()])
    shop.days("id,my v\n1,a\n2,\n")
    shop.load()
    assert shop.rows('big, sum, "both"') == [("A", 2, "a$1"), (None, 4, None)]
    shop.feed(columns=[{"name": "big", "from": "upper($3)"}])
    assert "it has no upper($3)" in shop.failure()


@pytest.mark.parametrize(
    "options", [{"skip_top": -1}, {"header_rows": 0}, {"quote": ","}, {"widths": "a"}, {"row_count": "T"}]
)
def test_a_wrong_option_is_refused(folder, options):
    folder.days(CLEAN)
    with pytest.raises(dayfold.UsageError, match=next(iter(options))):
        folder.fold(**options)
