"""Specs written from files and from design sheets."""

from datetime import date
from decimal import Decimal

import openpyxl
import pytest

import dayfold


def test_inferred_specs_load_the_files_that_they_came_from(shop):
    shop.days("id,price\n1,2.5\n", "id,price,note\n2,3,x\n", feed="orders")
    shop.days("1|a\n2|b\n", "3|c\n", feed="bare", file="a.txt")
    for name in (
        "crm/leads/dt=2024-01-05/a.csv",
        "stock_01-31-2024.csv",
        "20240101/fx.csv",
        "orders/20240101_old/a.csv",
    ):
        shop.write(f"data/{name}", "id\n1\n")
    shop.write("feeds/stock.yml", "# mine\npath: stock_{date:%m-%d-%Y}.csv\n")
    ran = shop.cli("feeds", "infer")
    assert "No feed takes orders/20240101_old/a.csv" in ran.stderr
    assert (shop.root / "feeds/orders.yml").read_text() == (
        "columns:\n  - {name: id, type: integer}\n  - {name: price, type: 'decimal(18,1)'}\n"
        "  - {name: note, type: text, optional: true}\n"
    )
    assert shop.loaded() == {"bare": [1, 2], "crm_leads": [5], "fx": [1], "orders": [1, 2], "stock": [31]}
    assert shop.rows(feed="bare") == [(1, "a"), (2, "b"), (3, "c")]
    assert not dayfold.infer_feeds(project=shop.root).files
    (forced,) = dayfold.infer_feeds("stock", force=True, project=shop.root).files
    assert forced.text.startswith("# mine\npath: stock_{date:%m-%d-%Y}.csv\ncolumns:")


SHEET = """\
Interface design,,,,
version 3,,,,

Table,No.,Column Name,Data Type,Description
orders,2,amount,"NUMBER(10,2)",With tax
,1,id,NUMBER(9),
members.csv,1,name,VARCHAR2(20),
"""


def test_a_sheet_sets_columns_and_check_tells_when_they_drift_apart(shop):
    sheet = str(shop.write("design.csv", SHEET))
    shop.write("feeds/orders.yml", "# keep me\nowner: sales\ncolumns: [id]\n")
    assert shop.cli("feeds", "import", sheet, "--check").exit_code == 1
    assert not (shop.root / "feeds/members.yml").exists()
    shop.cli("feeds", "import", sheet)
    assert (shop.root / "feeds/orders.yml").read_text().startswith("# keep me\nowner: sales\ncolumns:")
    assert shop.cli("feeds", "import", sheet, "--check").exit_code == 0
    shop.days("amount,id,other\n1.5,7,x\n", feed="orders")
    shop.load("orders")
    assert shop.rows(feed="orders") == [(7, Decimal("1.50"))]

    shop.write("design.csv", SHEET.replace("10,2", "12,2") + ",2,age,int,\n")
    said = shop.cli("feeds", "import", sheet, "--check").stderr
    assert "amount: type is decimal(10,2) in the spec and decimal(12,2) in the sheet" in said
    assert "age is only in the sheet" in said


def test_a_japanese_workbook_with_a_cover_and_a_sheet_for_each_table(shop):
    book = openpyxl.Workbook()
    book.active.append(["インターフェース設計書"])
    sheet = book.create_sheet("顧客")
    for row in (
        ["テーブル定義"],
        [None, "論理名", "顧客", None, "物理名", "customers"],
        [],
        [None, "項番", "項目名", "物理名", "データ型", "桁数", "小数", "書式"],
        [None, 1, "顧客ＩＤ", "id", "文字列", 8, "－"],
        [None, 3, "残高", "balance", "数値", "10.0", 2],
        [None, 4, "登録日", "joined", "ＤＡＴＥ", None, None, "YYYYMMDD"],
        [None, 5],
    ):
        sheet.append(row)
    book.save(shop.root / "design.xlsx")
    shop.write("dayfold.yml", "targets: {dev: {db: shop.duckdb}}\ndefaults: {feeds: {format: {header: false}}}")
    (written,) = dayfold.import_feeds(shop.root / "design.xlsx", project=shop.root).files
    assert "{name: id, from: $1, type: text, description: 顧客ＩＤ}" in written.text
    shop.days("12,x,3.5,20240102\n", feed="customers")
    shop.load()
    assert shop.rows(feed="customers") == [("12", Decimal("3.5"), date(2024, 1, 2))]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("t,b,integr", "line 3: 'integr' is not a type.*Did you mean integer"),
        ("t,A,int", "line 2, line 3: t has the column A twice"),
        ("../t,b,int", "line 3: '../t' cannot be a feed's name"),
        ("t,_day,date", "line 3: _day is added to every row"),
    ],
)
def test_a_mistake_in_a_sheet_is_reported_at_its_row(shop, row, said):
    with pytest.raises(dayfold.DayfoldError, match=said):
        dayfold.import_feeds(shop.write("design.csv", f"feed,column,type\nt,a,int\n{row}\n"), project=shop.root)
    assert not (shop.root / "feeds").exists()


@pytest.mark.parametrize(
    "spec",
    [
        "columns: [id, {name: plan, description: Paid for}]",
        "columns: [{name: plan, from: $2}, {name: id, from: column1}]",
        "rename: {column1: id, column2: plan}",
    ],
)
def test_inferring_again_keeps_the_names_given_to_columns_without_a_header(shop, spec):
    shop.days("1,a,x\n")
    shop.write("feeds/t.yml", f"format: {{header: false}}\n{spec}")
    (written,) = dayfold.infer_feeds(force=True, project=shop.root).files
    assert ("Paid for" in written.text) == ("Paid for" in spec)
    shop.load()
    assert shop.rows("id, plan, column3") == [(1, "a", "x")]
