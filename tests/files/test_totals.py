import pytest

from tests.files.test_formats import workbook
from tests.projects import Shop

BODY = 'id,land,v\nAcme,US,"1,200.50"\nBolt,FR,6\nCord,JP,-7\n'
LONG = "id,land,v\n" + "".join(f"k{n},US,{n % 90}\n" for n in range(9_000))
SHEET = [["Report"], [], ["id", "v"], ["a", 0.1], ["b", 0.2]]

# A clean file, and the foot that is put under it.
FEET = {
    "sum": (BODY, 'Total,,"1,199.50"\n'),
    "rounded, among blank rows": (BODY, ",,\r\nGRAND TOTAL:,All,1200\r\n,,\r\n\r\n"),
    "second column": (BODY, ",合 計,1199.5"),
    "notes below": (BODY, "Total (3 rows),,1199.5\n\nSource: sales,,\n"),
    "count": (BODY, "Total,3,\n"),
    "bare": (BODY, "Total,,\n"),
    "decimal comma": ("id;v\na;1.200,50\nb;0,25\n", "Summe;1.200,75\n"),
    "beside a mean": ("id,v,w\na,5,2\nb,6,4\n", "Total,11,3\n"),
    "one row": ("id,v\na,5\n", "Total,5\n"),
    "numeric key": ("id,v\n1,5\n2,6\n", "Total,99\n"),
    "subtotals": ("id,v\na,5\nb,6\nEast Total,11\nc,7\n", "Grand Total,18\n"),
    "long": (LONG, "Total,,400500\n"),
    "long and balanced": (LONG + "debit,US,-400500\n", "Total,,0\n"),
}


@pytest.mark.parametrize(("clean", "foot"), FEET.values(), ids=FEET)
def test_a_row_of_totals_is_refused_until_it_is_skipped(folder, clean, foot):
    folder.days(clean, clean + foot)
    line = clean.count("\n") + 1 + foot.startswith(",,")
    said = folder.refusal()
    assert f"20240102.csv, line {line}: " in said
    assert 'looks like a row of totals. Leave it out with `totals="skip"`' in said
    assert folder.versions(totals="skip") == clean.count("\n") - 1
    assert folder.rows() == folder.rows("2024-01-01")


@pytest.mark.parametrize(
    "content",
    [
        BODY + "Total,FR,184\n",
        BODY + "Total,,184\n",
        "id\nShell\nTotal\n",
        "id,land\nShell,UK\nTotal,FR\n",
        "id,rank,listed,v\nBP,1,0,5\nShell,2,1,6\nTotal,3,1,4\n",
        "id,v\na,5\nTotal,11\nb,6\n",
        'id,v\n1,"a\nTotal,11"\n',
        LONG + "Total,FR,184\n",
    ],
    ids=range(8),
)
@pytest.mark.parametrize("totals", [None, "skip"])
def test_a_company_called_total_is_data(folder, content, totals):
    folder.days(content)
    assert folder.versions(totals=totals) == content.count("\n") - 1 - content.endswith('"\n')


def test_totals_can_be_kept_and_the_choice_is_remembered(folder):
    folder.days("id,v\na,5\nb,6\nTotal,11\n")
    assert folder.values(totals="keep") == [11, 5, 6]
    folder.write("20240102.csv", "id,v\na,5\nb,7\nTotal,12\n")
    assert folder.values() == [12, 5, 7]


@pytest.mark.parametrize(
    ("file", "content", "line"),
    [
        ("a.csv", BODY + "Total,,1199.5\n", 5),
        ("a.csv", (LONG + "合計,,400500\n").encode("cp932"), 9_002),
        ("a.xlsx", workbook(a=[*SHEET, ["合計", 0.1 + 0.2]]), 6),
    ],
    ids=["csv", "ASCII but for its foot", "xlsx"],
)
def test_a_feed_treats_totals_as_a_fold_does(tmp_path, file, content, line):
    shop, rows = Shop(tmp_path), 2 if file == "a.xlsx" else line - 2
    shop.feed()
    shop.days(content, file=file)
    said = shop.failure()
    assert f"{file}, line {line}: " in said
    assert "totals: skip" in said
    for totals, count in (("skip", rows), ("keep", rows + 1)):
        shop.feed(format={"totals": totals})
        shop.load()
        assert shop.rows("count(*)") == [(count,)]
