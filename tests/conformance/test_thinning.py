"""An ignored column that changes every day is fetched by a second scan."""

from datetime import date, datetime

import pytest

import dayfold
from tests.model import expected


@pytest.mark.parametrize("bad_days", [[], [3]])
def test_versions_keep_the_first_value_of_a_column_that_changes_daily(db, lake, bad_days):
    def rows(day):
        present = [key for key in range(4) if (key + day) % 5]
        return [{"id": key, "v": (key + day) // 3 % 2, "stamp": day * 10 + key} for key in present]

    days = range(1, 8)
    clashes = [(date(2024, 1, day), 0, 1, 0) for day in bad_days]
    table = [(date(2024, 1, day), *row.values()) for day in days for row in rows(day)]
    lake.make({"dt": "date", "id": "integer", "v": "integer", "stamp": "integer"}, m=[*table, *clashes])
    options = {"day_column": "dt", "ignore_cols": "stamp", "skip_bad": True}
    result = dayfold.fold(f"table:{lake['m']}", "id", db=db, into=lake["h"], **options)
    assert [held.day for held in result.held] == [datetime(2024, 1, day) for day in bad_days]
    good = {datetime(2024, 1, day): rows(day) for day in days if day not in bad_days}
    assert lake.history("h") == expected(good, ["id"], tracked=["v"])
