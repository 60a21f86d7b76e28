import csv
import gzip
import io
import json
import random
import tracemalloc
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from dayfold.model.types import widen_schemas
from dayfold.readers import base
from dayfold.readers.base import FileFormat, listed
from dayfold.readers.formats import FORMATS
from dayfold.sources import ReadOptions
from dayfold.sql import sql

ROWS = [
    {"id": 1, "name": "山田太郎", "day": date(2024, 1, 15), "v": Decimal("1234.50"), "ok": True},
    {"id": 2, "name": "東京都中央市場", "day": date(2023, 2, 1), "v": Decimal("0.25"), "ok": False},
]
CLEAN = "id,name,day,v,ok\n1,山田太郎,2024-01-15,1234.50,true\n2,東京都中央市場,2023-02-01,0.25,false\n"
RECORDS = [{**row, "day": str(row["day"]), "v": float(row["v"])} for row in ROWS]


def parquet(columns, **options):
    pq.write_table(pa.table(columns) if isinstance(columns, dict) else columns, file := io.BytesIO(), **options)
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


SAVINGS = [
    *(("csv", CLEAN.encode(name)) for name in ["utf-8", "cp932", "big5", "gbk", "utf-16", "utf-16-be", "utf-8-sig"]),
    ("csv", CLEAN.replace("\n", "\r\n", 1)),
    ("csv", CLEAN.replace("\n", "\r")),
    ("csv", CLEAN + "\ufeff" + CLEAN),
    ("csv", CLEAN.replace(",", ", ").replace("1234", "1\u00a0234")),
    ("tsv", CLEAN.replace(",", "\t")),
    ("csv", "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234")),
    ("csv", "Members, by id\nMade:,2024-01-01\n\n" + CLEAN.replace("\n2", "\n\n,,,,\n  \n2")),
    ("csv", CLEAN.replace("\n", ",\n").replace("id,name", " ID ,Name")),
    ("csv", CLEAN.replace("true", "TRUE").replace("1234.50", '"1,234.5"')),
    ("csv", CLEAN.replace("2024-01-15", "2024/1/15").replace("2023-02-01", "2023年2月1日")),
    ("csv", CLEAN.replace("2024-01-15", "1/15/2024").replace("2023-02-01", "2/1/2023")),
    ("csv", CLEAN.replace("2024-01-15", "15.01.2024").replace("2023-02-01", "1 Feb 2023")),
    ("csv.gz", gzip.compress(CLEAN.encode("cp932"))),
    ("csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True)),
    ("json", json.dumps(RECORDS, indent=2)),
    ("json", json.dumps({"count": 2, "data": RECORDS}).encode("utf-16")),
    ("jsonl", "\n\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig")),
    ("parquet", parquet(pa.Table.from_pylist(ROWS))),
    (
        "xlsx",
        workbook(notes=[["Made by hand"]], a=[["Members"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)]),
    ),
]


def test_no_way_of_saving_makes_a_new_version(folder):
    for number, (suffix, content) in enumerate(SAVINGS, 1):
        folder.write(f"202401{number:02}/[it's] *.{suffix}", content)
    assert folder.versions() == 2
    assert folder.rows() == ROWS


def test_western_text_and_a_late_first_accent(folder):
    rows = "".join(f"{n},plain text\n" for n in range(9_000))
    folder.days(f"id,v\n{rows}9000,Müller aus Köln\n".encode("cp1252"))
    assert folder.values()[-1] == "Müller aus Köln"


def in_lines(words):
    return "id,v\n" + "".join(f"{n},{word}\n" for n, word in enumerate(words))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("big5", ["有效", "無效"]),
        ("cp932", ["鈴木 一郎", "渡辺", "高橋"]),
        ("gbk", ["北京", "上海", "广州"]),
        ("cp1252", ["Müller"]),
        ("utf-16", ["林"]),
        ("utf-8", ["José Müller\0", "Köln"]),
        ("utf-8", ["plain text\0", "more plain text"]),
    ],
)
def test_a_few_short_words_are_enough_to_tell_the_encoding(folder, encoding, words):
    folder.days(in_lines(words).encode(encoding))
    assert folder.values() == words


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *(("cp932", [word]) for word in ["林", "ﾔﾏﾀﾞ", "円"]),
        ("cp932", ["ﾔﾏﾀﾞ ﾀﾛｳ", "ｽｽﾞｷ ｲﾁﾛｳ", "ｻﾄｳ ﾊﾅｺ"]),
        ("cp932", ["男", "女"] * 50),
        ("cp1252", ["MENDONÇA", "LEÃO", "CÂMARA"]),
        ("euc_jp", ["東京"]),
        ("cp1252", ["ÄÖ"]),
        ("cp1252", ["£5", "£6"]),
        ("cp1252", ["José Müller à Besançon"]),
        ("cp1254", ["Yılmaz", "Şahin", "Öztürk", "Doğan"]),
        ("cp1251", ["Москва", "Иванов"]),
    ],
)
def test_an_encoding_that_does_not_show_is_asked_for(folder, encoding, words):
    folder.days(in_lines(words).encode(encoding))
    assert "`encoding" in folder.refusal()
    assert folder.values(encoding=encoding) == words


def test_a_header_that_spans_lines(folder):
    folder.days('id,v,"a\nb"\r\n1,"x\ny",3\r\n')
    assert folder.values() == ["x\ny"]


def test_the_files_of_a_dump_are_typed_together_and_folders_give_columns(folder):
    folder.write("dt=2024-01-01/c=JP/a.csv", "id,v\n1,5\n")
    folder.write("dt=2024-01-01/c=A%2FB/a.csv", "v;id\n007;2\n")
    folder.write("dt=2024-01-01/c=__HIVE_DEFAULT_PARTITION__/a.parquet", parquet({"id": [3], "file_index": [9]}))
    folder.write("dt=2024-01-01/c=US/empty.csv")
    folder.fold()
    assert [tuple(row[name] for name in ("v", "c", "file_index")) for row in folder.rows()] == [
        ("5", "JP", None),
        ("007", "A/B", None),
        (None, None, 9),
    ]
    assert "dt" not in folder.rows()[0]


BAD = [
    ("csv", "id,v\n1,a\n\n2\n", "line 4: the row has 1 cell and the header has 2"),
    ("csv", 'Title\n\nid,v\n1,"a\nb"\n2,b,c\n', "line 6: the row has 3 cells"),
    ("csv", 'id,v\n1,a\n2,"b\n3,c\n', "line 3: a quoted cell is not closed"),
    ("csv", "id,v,V \n1,a,b\n", "'v' and 'V ' are both named"),
    ("csv", "id,v,old\n1,a,b\n", "'v' and 'old' are both named v"),
    ("csv", "id,v\n", "no rows"),
    ("csv", "", "no rows"),
    ("csv", "id," + ",".join(f"c{n}" for n in range(base.MOST_COLUMNS)), "the limit is 10,000"),
    ("csv", "id,v\n1," + "x" * base.MOST_ROW_BYTES, "line 2: a row is longer than the limit"),
    ("csv", random.Random(1).randbytes(2_000), "neither text"),
    ("csv.gz", gzip.compress(CLEAN.encode())[:-5], "cut short"),
    ("csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-5], "cut short"),
    ("jsonl", '{"id": 1}\n{"id": 2,\n', "line 3: it is not JSON"),
    ("jsonl", '{"id": 1}\n[2]\n', "line 2: a row must be an object"),
    ("jsonl", '{"id": 1}\n{"id": 2, "id": 3}\n', "line 2: a record has id twice"),
    ("jsonl", '{"id": 1, "v": ' + "[" * 70 + "]" * 70 + "}", "line 1: values are nested deeper"),
    ("json", '[{"id": 1}, {"id": 2}', "not JSON"),
    ("json", '{"a": [{"id": 1}], "b": [{"id": 2}]}', "several lists of records (a, b)"),
    ("json", '{"data": [{"id": 1},\n{"id": 2}', "line 2: it is not JSON to its end"),
    ("parquet", parquet({"id": [1]})[:-9], "cut short"),
    ("parquet", parquet(pa.table([[1], [2]], names=["id", "id"])), "both named id"),
    ("parquet", parquet({"id": pa.array([1], pa.decimal256(50, 0))}), "would be rounded"),
    ("xlsx", workbook(a=[["id"], [1]], b=[["id"], [2]]), "`sheet"),
    ("xlsx", workbook(a=[["id"], ["=1+1"]]), "formula in A2 has no result"),
    ("xlsx", workbook(a=[["id"], *[[]] * 4_000, {"XFD": 1}]), "its sheet spans"),
    ("csv", "id,v\n1,é\n2,é\n".encode() + b"3,\xe9x\n", "not all utf-8"),
    ("xlsx", workbook(a=[["id"], [1]])[:-30], "damaged"),
]


def test_one_run_names_every_bad_dump_and_the_others_are_read(folder):
    for number, (suffix, content, _) in enumerate(BAD, 1):
        folder.write(f"202401{number:02}.{suffix}", content)
    folder.write("20240201.csv", "id,old\n1,good\n")
    folder.write("20240202.jsonl", '{"id": 1, "v": "good"}')
    said = folder.refusal(rename={"old": "v"})
    for number, (_, _, why) in enumerate(BAD, 1):
        assert why in said.partition(f"2024-01-{number:02}")[2].partition(f"2024-01-{number + 1:02}")[0]
    assert folder.values(rename={"old": "v"}, skip_bad=True) == ["good"]


@pytest.mark.parametrize(("around", "times"), [("[%s]", 1.1), ("[%s]", 4), ('{"data": [%s]}', 4)])
def test_a_long_record_in_an_array_is_refused_unparsed(folder, around, times):
    numbers = "1.5," * int(times * base.MOST_ROW_BYTES / 4)
    folder.days(around % ('{"id": 1},\n{"id": 2, "v": [' + numbers + "1]}"), suffix="json")
    tracemalloc.start()
    said = folder.refusal()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "line 2: a row is longer than the limit" in said
    assert peak < 6 * base.MOST_ROW_BYTES


def test_only_the_list_of_records_is_taken_from_an_object(folder):
    rows = [{"id": n, "v": '"]}: [{\\' * 40} for n in range(4_000)]
    whole = {"note": '"x": [{', "errors": [], "pages": [1], "meta": {"links": [{}]}, "data": rows, "next": None}
    folder.days(json.dumps(whole, indent=1), suffix="json")
    folder.fold()
    assert folder.rows() == rows


def test_unpacking_is_limited(folder, monkeypatch):
    monkeypatch.setattr(base, "UNPACKED_BYTES", 1_000)
    folder.days(gzip.compress(b"id\n" + b"1\n" * 100_000), suffix="csv.gz")
    assert "unpacks to over" in folder.refusal()


@pytest.mark.parametrize("letters", ['ab ,;"é', 'ab ,"\n'])
def test_many_dumps_read_as_python_reads_them(folder, letters):
    chance = random.Random(7)
    cells = ["x" + "".join(chance.choices(letters, k=chance.randrange(5))) for _ in range(30)] + ["", '"', " ", ","]
    expected = {}
    for number in range(4):
        rows = [(f"k{n}", chance.choice(cells), chance.choice(cells)) for n in range(60)]
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL if number % 2 else csv.QUOTE_MINIMAL)
        writer.writerows([("id", "a", "b"), *rows])
        folder.write(f"2024010{number + 1}.csv", text.getvalue())
        for row in (tuple(cell or None for cell in row) for row in rows):
            expected[row] = expected.get(row, 0) | 1 << number
    batch = folder.source().read(folder.source().dumps(), ReadOptions())
    table = batch.distinct_rows(widen_schemas(batch.schemas.values()), batch.schemas)
    assert {row[:3]: row[3] for row in folder.engine.fetch(sql("select * from :t", t=table))} == expected


def test_json_keeps_long_numbers_and_strings_and_ignores_key_order(folder):
    folder.days(
        '{"id":1,"v":0.12345678901234567890123,"s":"12","a/b":"","n":{"b":[1.0,1.00000000000000000001],"a":"1.0 é"}}',
        '{"n": {"a": "1.0 \\u00e9", "b": [1, 1.00000000000000000001]}, "a/b": "", "s": "12", "id": 1,'
        ' "v": 0.12345678901234567890123, "none": null}',
        suffix="jsonl",
    )
    assert folder.versions() == 1
    nested = '{"a":"1.0 é","b":[1,1.00000000000000000001]}'
    assert folder.rows() == [
        {"id": 1, "v": Decimal("0.12345678901234567890123"), "s": "12", "a/b": "", "n": nested, "none": None}
    ]


def test_a_sheet_keeps_errors_and_long_numbers(folder):
    rows = [["id", "v"], [1, "#N/A"], [2, 77777], [3, 0.1], [4, "007"]]
    # openpyxl would round the number itself.
    with (
        ZipFile(io.BytesIO(workbook(other=[["x", "y"], [1, 2]], Data=rows))) as old,
        ZipFile(folder.write("20240101.xlsx"), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b">77777<", b">9007199254740993<"))
    assert folder.values(sheet="data") == ["#N/A", "9007199254740993", "0.1", "007"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([1_000], pa.timestamp("ns")), datetime(1970, 1, 1, 0, 0, 0, 1)),
        (pa.array([1_001], pa.timestamp("ns")), "1970-01-01 00:00:00.000001001"),
        (pa.array([0.1], pa.float32()), 0.1),
        (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
        (pa.array([{"a": [1], "b": "x"}]), {"a": [1], "b": "x"}),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), [("k", 1)]),
        (pa.nulls(1), None),
    ],
)
def test_parquet_values_survive(folder, values, expected):
    folder.days(parquet({"id": [1], "v": values}), suffix="parquet")
    assert folder.values() == [expected]


def test_a_struct_that_gains_a_field_makes_no_version(folder):
    wider = pa.array([{"a": 1}], pa.struct({"b": pa.string(), "a": pa.int64()}))
    folder.days(parquet({"id": [1], "v": [{"a": 1}]}), parquet({"id": [1], "v": wider}), suffix="parquet")
    assert folder.versions() == 1


def test_a_float_column_does_not_round_a_long_number(folder):
    folder.days(parquet({"id": [1], "v": [2**53 + 1]}), parquet({"id": [1], "v": [0.5]}), suffix="parquet")
    folder.fold()
    assert folder.rows("2024-01-01")[0]["v"] == "9007199254740993"


def test_describe_gives_nested_fields(folder):
    folder.write("20240101.parquet", parquet({"v": [{"a": [1]}]}))
    folder.write("20240102.jsonl", '{"v": {"a": [1]}}\n{"v": {"b": "x"}}')
    folder.write("20240103.csv", "v,w\n1\n")
    folder.write("20240104.csv", "v,w\n1,\n")
    first, second, third, fourth = folder.source().describe(folder.source().dumps()).values()
    assert str(first[0].type) == "struct<a list<integer>>"
    assert [(field.name, len(field.type.fields)) for field in second[0].type.fields] == [("a", 1), ("b", 0)]
    assert "line 2" in third
    assert [str(column.type) for column in fourth] == ["integer", "null"]


def test_a_file_of_several_buffers(folder):
    rows = "".join(f"{n:04},{'x' * 101}\n" for n in range(1_000))
    folder.days("id,v\n" + rows * 700)
    batch = folder.source().read(folder.source().dumps(), ReadOptions())
    assert not batch.problems
    table = batch.distinct_rows(widen_schemas(batch.schemas.values()), batch.schemas)
    assert folder.engine.fetch(sql("select count(*) from :t", t=table)) == [(1_000,)]


def test_text_is_shown_on_a_terminal_that_lacks_its_letters(folder):
    folder.days(CLEAN)
    folder.fold()
    shown = CliRunner(charset="cp1252").invoke(main, ["asof", "t_history", "2024-01-01", "--db", str(folder.db)])
    assert "\\u5c71\\u7530" in shown.output


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (",2024-01-01,2024-01-02\nTokyo,5,6\nOsaka,7,8\n", ["column1", "2024-01-01", "2024-01-02"]),
        (",2024-01-01,2024-01-02\nTokyo,rain,sun\nOsaka,sun,sun\n", ["column1", "2024-01-01", "2024-01-02"]),
        (",sales\nTokyo,5\nOsaka,7\n", ["column1", "sales"]),
        (",,2023,2024\nTokyo,JP,5,6\nOsaka,JP,7,8\n", ["column1", "column2", "2023", "2024"]),
        ("Sales,,\ncity,2023,2024\nTokyo,5,6\nOsaka,7,8\n", ["city", "2023", "2024"]),
        ("Sales,,\n\ncity,1,2\nTokyo,5,6\nOsaka,7,8\n", ["city", "1", "2"]),
        (",Exported:,2024-01-01\ncity,a,b\nTokyo,5,6\nOsaka,7,8\n", ["city", "a", "b"]),
        (",,2024-01-01\ncity,a,b\nTokyo,5,6\nOsaka,7,8\n", ["city", "a", "b"]),
    ],
)
def test_a_header_with_unnamed_columns_is_told_from_a_title(folder, text, columns):
    folder.days(text)
    folder.fold(key=columns[0])
    rows = dayfold.asof("t_history", "2024-01-01", db=folder.db)
    assert rows.column_names == columns
    assert sorted(rows[columns[0]].to_pylist()) == ["Osaka", "Tokyo"]


@pytest.mark.parametrize(
    "text",
    [
        "city,2024-01-01,\nTokyo,5,6\nOsaka,7,8\n",
        "city,,\nTokyo,5,6\nOsaka,7,8\n",
        ",,2024-01-01\nTokyo,JP,5\nOsaka,JP,7\n",
        "2024-01-01,2024-01-02\nTokyo,5,6\nOsaka,7,8\n",
        ",2024-01-01,2024-01-02\n\nTokyo,5,6\n\nOsaka,7,8\n",
        "city,,\nTokyo,a,2024-01-01\nOsaka,b,2024-01-02\n",
    ],
)
def test_a_row_that_may_be_data_is_not_taken_for_the_header(folder, text):
    folder.days(text)
    assert "20240101.csv: it is not clear which row is the header" in folder.refusal(key="Tokyo")


@dataclass(frozen=True)
class Pairs(FileFormat):
    """A toy format: a line `#pairs`, then a line `id=v` for each row."""

    suffixes = ("pairs",)
    signature = b"#pairs\n"
    names = ("id", "v")

    @classmethod
    def open(cls, name, path, temp, spec):
        return path, cls()

    def relation(self, paths, *, quick=False):
        return f"read_csv({listed(paths)}, skip = 1, delim = '=', header = false, columns = {{c0: 'text', c1: 'text'}})"


@pytest.fixture
def pairs():
    FORMATS.insert(0, Pairs)
    yield
    FORMATS.remove(Pairs)


def test_a_new_format_needs_one_class_and_one_entry_in_the_list(folder, pairs):
    folder.write("20240101.pairs", "#pairs\n1=5\n2=6\n")
    folder.write("20240102.dat", "#pairs\n1=5\n2=7\n")
    folder.write("20240103.csv", "id,v\n1,5\n2,7\n")
    assert folder.versions() == 3
    assert folder.rows("2024-01-01") == [{"id": 1, "v": 5}, {"id": 2, "v": 6}]
    folder.write("latest.pairs", "#pairs\n")
    assert "There is no date in latest.pairs" in folder.refusal()
