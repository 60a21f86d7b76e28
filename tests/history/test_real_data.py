"""Public dumps, against counts from a separate plain-Python fold."""

import csv
import re
import shutil
from collections import Counter, defaultdict
from decimal import Decimal
from functools import cache
from pathlib import Path

import pytest

import dayfold

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
SP500_BAD = ["2012-12-27", "2013-05-05", "2013-06-08", "2013-08-04", "2013-10-05", "2014-01-19"]
SP500_RENAMES = {"Name": "Security", "Company": "Security", "Sector": "GICS Sector"}
JHU = {
    "key": "Country_Region,Province_State,Admin2",
    "rename": {"Country/Region": "Country_Region", "Province/State": "Province_State"},
    "check_cols": "Confirmed,Deaths,Recovered",
}


@pytest.mark.skipif(not DATA.exists(), reason="the public data is not beside this checkout")
@pytest.mark.parametrize(
    ("folder", "options", "bad", "counts"),
    [
        ("ourairports-regions", {"key": "id"}, ["2025-01-31"], (29, 4046, 3928)),
        ("sp500", {"key": "Symbol"}, SP500_BAD, (180, 4281, 503)),
        ("sp500", {"key": "Symbol", "rename": SP500_RENAMES}, SP500_BAD, (180, 3275, 503)),
        ("jhu-daily", JHU, ["2020-03-22"], (99, 63579, 3177)),
    ],
)
def test_real_dumps(series, folder, options, bad, counts):
    with pytest.raises(dayfold.BadDumpsError) as refusal:
        dayfold.fold(DATA / folder, db=series.db, **options)
    assert [str(dump.day.date()) for dump in refusal.value.bad] == bad
    assert series.tables() == []
    result = dayfold.fold(DATA / folder, db=series.db, skip_bad=True, **options)
    assert (len(result.dumps), result.versions, result.open_versions) == counts
    verified = dayfold.verify(result.table, db=series.db)
    assert (verified.problems, verified.dumps_checked) == ([], counts[0])


@pytest.mark.skipif(not DATA.exists(), reason="the public data is not beside this checkout")
@pytest.mark.parametrize(
    ("folder", "options", "retired"),
    [
        ("ourairports-regions", {"key": "id"}, 29),
        ("sp500", {"key": "Symbol"}, 180),
        ("jhu-daily", JHU | {"check_cols": "all"}, 99),
    ],
)
def test_real_dumps_are_retired(series, folder, options, retired):
    shutil.copytree(DATA / folder, series.folder)
    folded = series.fold(skip_bad=True, **options)
    result = series.call(dayfold.retire, "2030-01-01", delete=True, view="copies")
    assert (len(result.deleted), [dump.day for dump in result.kept]) == (retired, [dump.day for dump in folded.held])
    assert all(Path(dump.place).exists() for dump in folded.held)
    assert series.call(dayfold.verify).problems == []
    columns = [name for name, *_ in series.query("describe copies")][1:]
    stored, paths = defaultdict(list), list((DATA / folder).rglob("*.csv"))
    for date, *row in series.query("from copies"):
        stored[date].append(row)
    for day in result.deleted:
        [path] = (path for path in paths if is_of(day, path))
        with path.open(encoding="utf-8-sig", newline="") as file:
            names, *rows = filter(None, csv.reader(file))
        names = [options.get("rename", {}).get(name, name).strip() for name in names]
        assert values(columns, stored[day.date()]) == values(names, rows), day


def is_of(day, path):
    return any(
        f"{day:{spelling}}" in f"{path.parent.name}/{path.name}" for spelling in ("%Y%m%d", "%Y-%m-%d", "%m-%d-%Y")
    )


@cache
def value(text):
    """Numbers count as the same however they are spelled."""
    return Decimal(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]*)?([eE]-?[0-9]+)?", text) else text


def values(names, rows):
    names = list(map(str.lower, names))
    pairs = (zip(names, row, strict=False) for row in rows)
    return Counter(frozenset((name, value(str(cell))) for name, cell in row if cell not in (None, "")) for row in pairs)
