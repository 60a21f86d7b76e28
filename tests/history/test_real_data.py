"""Public dumps, against counts from a separate plain-Python fold."""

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
