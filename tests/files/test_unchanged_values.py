"""An unchanged value never starts a version, however its file is saved and although the old dumps are gone."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import shutil
import tarfile
import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import dayfold
from tests.files.test_formats import parquet, workbook
from tests.projects import Shop


def day_by_day(folder, *contents, **options):
    """The number of versions after folding each dump and deleting it."""
    for number, content in enumerate(contents, 1):
        path = folder.write(f"202401{number:02}.dat", content)
        result = folder.fold(**options)
        path.unlink()
    return result.versions


def column(*cells):
    return "id;v\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))


SPELLED = [
    (["2020/1/5", "2020/12/25"], "2020-01-05"),
    (["15.01.2024", "03.04.2024"], "2024-01-15"),
    (["03/04/2024", "15/04/2024"], "2024-04-03"),
    (["2024-01-02T09:30:00+09:00", "2024-01-02"], "2024-01-02 00:30:00+00"),
    (["2024-01-02T09:30:00.50", "2024-01-02"], "2024-01-02 09:30:00.5"),
    (["9:30:00"], "09:30:00"),
    (["True", "FALSE"], "true"),
    (["1.50", "100", "1e-05"], "1.5"),
    (["1.234,50", "2,5"], "1234.5"),
    (["1.0", " 2"], "1"),
]


@pytest.mark.parametrize(("cells", "standard"), SPELLED)
def test_a_column_that_turns_to_text_after_its_dumps_are_gone(folder, cells, standard):
    odd = [*cells, "0000-00-00"]
    assert day_by_day(folder, column(*cells), column(*odd), column(*odd), column(*cells)) == len(odd)
    assert [folder.rows("2024-01-03")[n]["v"] for n in (0, -1)] == [standard, "0000-00-00"]


def test_values_that_the_former_type_did_not_hold_stay_as_written(folder):
    day_by_day(folder, column("1"), column("1", "1.10", "007", "x"))
    assert [row["v"] for row in folder.rows()] == ["1", "1.10", "007", "x"]


DECIMALS, FAR_APART = [1 / 3, 5.0, 1e6 / 7, 1e-07], [1 / 3, 5.0, 1e-30, 1e30]  # in CSV, the latter are text


@pytest.mark.parametrize(
    ("floats", "order", "is_deleted"),
    [
        *((DECIMALS, order, is_deleted) for order in (1, -1) for is_deleted in (True, False)),
        *((FAR_APART, 1, True), (FAR_APART, 1, False), (FAR_APART, -1, False)),
    ],
)
def test_floats_as_parquet_and_as_csv(folder, floats, order, is_deleted):
    days = [parquet({"id": range(len(floats)), "v": floats}), column(*map(repr, floats))][::order]
    if not is_deleted:
        folder.days(*days, suffix="dat")
    assert (day_by_day(folder, *days) if is_deleted else folder.versions()) == len(floats)


@pytest.mark.parametrize("order", [1, -1])
def test_floats_as_parquet_and_as_csv_in_a_feed(tmp_path, order):
    shop = Shop(tmp_path)
    shop.feed()
    first, second = [parquet({"id": range(len(DECIMALS)), "v": DECIMALS}), column(*map(repr, DECIMALS))][::order]
    for days in ([first], [None, second]):
        shop.days(*days, file="a.dat")
        shop.load()
    assert shop.rows("v") == [(value,) for value in sorted(DECIMALS * 2)]


def test_a_decimal_that_is_no_float_is_not_rounded(folder):
    day_by_day(folder, parquet({"id": [0], "v": [5.0]}), column("5.0", "0.33333333333333333333"))
    assert [row["v"] for row in folder.rows()] == ["5", "0.33333333333333333333"]


def test_a_struct_and_the_same_object_in_json(folder):
    row = {"id": 1, "v": {"b": [5.0, 0.1], "a": "é"}}
    assert day_by_day(folder, parquet(pa.Table.from_pylist([row])), json.dumps([row])) == 1


@pytest.mark.parametrize("inside", [lambda v: v, lambda v: pa.StructArray.from_arrays([v], ["m"])])
def test_a_map_with_its_entries_reordered(folder, inside):
    entries, type_ = [("b", 1), ("a", 2)], pa.map_(pa.string(), pa.int8())
    days = (parquet({"id": [1, 2], "v": inside(pa.array([each, None], type_))}) for each in (entries, entries[::-1]))
    assert day_by_day(folder, *days) == 2


def test_whole_numbers_in_a_list_are_not_rounded_by_another_dumps_floats(folder):
    days = parquet({"id": [1, 2], "v": [[2**53 + 1], [5]]}), parquet({"id": [1, 2], "v": [[0.5], [5.0]]})
    assert day_by_day(folder, *days) == 3
    assert json.loads(folder.rows("2024-01-01")[0]["v"]) == [2**53 + 1]


@pytest.mark.parametrize("keys", [["1.1", "1.10"], ["TRUE", "true"]])
def test_keys_that_are_spelled_differently_are_two(folder, tmp_path, keys):
    content = "id,v\n" + "".join(f"{key},x\n" for key in keys)
    folder.days(content)
    folder.fold()
    assert [row["id"] for row in folder.rows()] == keys
    shop = Shop(tmp_path / "shop")
    shop.feed()
    shop.write("histories/h.yml", "source: raw.t\nunique_key: id")
    shop.days(content)
    dayfold.run(project=shop.root, to="2024-01-01")
    assert shop.sql("select id from h_history order by 1") == [(key,) for key in keys]


def test_a_feeds_column_that_turns_to_text_after_its_files_are_gone(tmp_path):
    shop = Shop(tmp_path)
    shop.feed()
    shop.days(column("2020/1/5"))
    shop.load()
    shutil.rmtree(shop.root / "data/t/20240101")
    shop.days(None, column("2020/1/5", "0000-00-00"))
    shop.load()
    assert shop.rows("v") == [("0000-00-00",), ("2020-01-05",), ("2020-01-05",)]


def test_a_history_remembers_its_reading(folder):
    folder.days("id\tv\n1\t1.250\n2\t2,5\n")
    assert list(folder.fold().reading) == ["decimal comma"]
    folder.write("20240101.csv").unlink()
    folder.write("20240102.csv", "id\tv\n1\t1.250\n2\t3\n")
    folder.fold()
    assert [row["v"] for row in folder.rows()] == [1250, 3]


def test_a_feed_remembers_its_reading(tmp_path):
    shop = Shop(tmp_path)
    shop.feed()
    for days in (["id\tv\n1\t1.250\n2\t2,5\n"], [None, "id\tv\n1\t1.250\n2\t3\n"]):
        shop.days(*days)
        shop.load()
    assert shop.rows("distinct v") == [(Decimal("2.5"),), (3,), (1250,)]


def test_the_same_sheet_is_read_every_day(folder):
    table = [["id", "v"], [1, "a"]]
    other = [["id", "v"], [7, "b"]]
    assert day_by_day(folder, workbook(open=table), workbook(renamed=table)) == 1
    folder.write("20240103.dat", workbook(open=[], shut=other))
    assert "Choose one with `sheet`" in folder.refusal()


def test_a_units_row_is_named_by_its_line(folder):
    folder.days("id,v\n,kg\n1,5\n")
    assert "20240101.csv, line 2: a row has no value for id." in folder.refusal()


def delimited(rows, chance):
    separator, comma = chance.choice([(",", False), ("\t", False), ("|", False), (";", True), (";", False)])
    layout = chance.choice(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%d %b %Y", "%Y年%m月%d日"])
    case, places = chance.choice([str.lower, str.upper, str.title]), chance.choice(["f", ".4f"])

    def cell(value):
        if isinstance(value, Decimal | float):
            text = repr(value) if isinstance(value, float) else format(value, places)
            return text.replace(".", ",") if comma else text
        if isinstance(value, bool):
            return case(str(value))
        return value.strftime(layout) if type(value) is date else value

    names, text = chance.sample(list(rows[0]), len(rows[0])), io.StringIO()
    text.write(chance.choice(["", "", "Members\n\n", "Made:,2024-01-01\n\n".replace(",", separator)]))
    quoting, ending = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), chance.choice(["\n", "\r\n"])
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending)
    writer.writerows([names, *([cell(row[name]) for name in names] for row in rows)])
    return "csv", text.getvalue().encode(chance.choice(["utf-8", "utf-8-sig", "utf-16", "cp932"]))


def in_json(rows, chance):
    form = chance.choice(["array", "object", "lines"])

    def dumped(value):
        return json.dumps(value, default=lambda each: float(each) if isinstance(each, Decimal) else each.isoformat())

    text = "\n".join(map(dumped, rows)) if form == "lines" else dumped(rows if form == "array" else {"data": rows})
    return "jsonl" if form == "lines" else "json", text.encode()


def in_parquet(rows, chance):
    return "parquet", parquet(pa.Table.from_pylist(rows))


def in_workbook(rows, chance):
    return "xlsx", workbook(members=[list(rows[0]), *(list(row.values()) for row in rows)])


def packed(name, content, chance):
    how, file = chance.choice(["", "", "gz", "bz2", "xz", "zst", "zip", "tar"]), io.BytesIO()
    if how == "zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"export/{name}", content)
    elif how == "tar":
        with tarfile.open(fileobj=file, mode="w") as archive:
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    elif how:
        packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
        file.write(packers[how](content) if how in packers else pa.compress(content, "zstd", asbytes=True))
    return (f"{name}.{how}", file.getvalue()) if how else (name, content)


@pytest.mark.parametrize("seed", range(4))
def test_a_series_that_changes_its_form_every_day_has_only_its_true_versions(folder, seed):
    chance = random.Random(seed)
    makers = {
        "name": lambda: chance.choice(["山田太郎", "東京都中央市場", "鈴木 一郎, 渡辺", 'a "b"; c', None]),
        "born": lambda: date(2020, 1, 1) + timedelta(chance.randrange(900)),
        "seen": lambda: datetime(2023, 5, 1, 9) + timedelta(seconds=chance.randrange(10**6)),
        "price": lambda: Decimal(chance.randrange(-(10**6), 10**6)) / 100,
        "share": lambda: float(f"{chance.randrange(1, 999) / 7:.15g}"),  # a sheet keeps no more digits
        "active": lambda: chance.random() < 0.5,
    }
    rows = [{"id": n, **{name: make() for name, make in makers.items()}} for n in range(30)]
    versions, forms = len(rows), [delimited] * 5 + [in_json, in_json, in_parquet, in_parquet, in_workbook]
    for number, form in enumerate(chance.sample(forms, len(forms)), 1):
        if number > 1:
            row, name = chance.choice(rows), chance.choice(list(makers))
            before, row[name] = row[name], makers[name]()
            versions += row[name] != before
        if number > 5 and form is delimited:
            # Only text can hold this row, and it turns every column to text.
            rows_today = [*rows, {"id": 100 + number, **dict.fromkeys(makers, "n/a")}]
            versions += 1
        else:
            rows_today = rows
        suffix, content = form(rows_today, chance)
        name, content = packed(f"members.{suffix}", content, chance)
        path = folder.write(f"202401{number:02}/{name}", content)
        assert folder.fold().versions == versions, (number, name)
        path.unlink()
