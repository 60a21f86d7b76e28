"""Columns that should not make versions."""

import random

import pytest

import dayfold
from tests.series import day


def by_hand(dumps, records_deletes):
    """Each version with the `seen` of the last dump that had it."""
    versions, open_ = [], {}
    for number, rows in sorted(dumps.items()):
        for key in list(open_):
            if rows[key][0] != open_[key][1] if key in rows else records_deletes:
                open_.pop(key)[4] = number
        for key, (value, seen) in rows.items():
            if key not in open_:
                versions.append(open_.setdefault(key, [key, value, seen, number, None]))
            open_[key][2] = seen
    return sorted(map(tuple, versions), key=lambda version: (version[0], version[3]))


@pytest.mark.parametrize("hard_deletes", ["invalidate", "ignore"])
def test_a_version_has_the_latest_value_of_a_current_column(series, seed, hard_deletes):
    chance, dumps = random.Random(seed), {}
    for _ in range(8):
        for number in chance.sample(range(1, 10), 2) if chance.random() < 0.5 else [max(dumps, default=0) + 1]:
            keys = [key for key in range(6) if not key or chance.random() < 0.85]
            dumps[number] = {key: (chance.choice("aaab"), chance.choice([1, 2, 3, None]) if key else 1) for key in keys}
            rows = [{"id": key, "v": value, "seen": seen} for key, (value, seen) in dumps[number].items()]
            series.write_rows(number, ["id", "v", "seen"], rows)
        series.fold(current_cols="seen", hard_deletes=hard_deletes, accept=[day(n).date() for n in dumps][-9:])
        assert series.versions("id, v, seen") == by_hand(dumps, hard_deletes == "invalidate")
    assert series.call(dayfold.verify).problems == []


def test_an_excluded_column_is_nowhere(series):
    series.write_all("id,v,Card / 1,a,4111", "id,v,card / 1,a,4222")
    assert series.fold(exclude_cols="CARD").versions == 1
    assert series.query("select count(*) from duckdb_columns() where column_name ilike 'card'") == [(0,)]
    assert "CARD" in series.call(dayfold.verify).unproven
    with pytest.raises(dayfold.DayfoldError, match="another `exclude_cols`"):
        series.fold(exclude_cols="card,v")
    with pytest.raises(dayfold.DayfoldError, match="names crad, which no dump has"):
        series.fold(exclude_cols="crad", into="other")
    with pytest.raises(dayfold.UsageError, match="names id, which `key` names too"):
        series.fold(exclude_cols="id")


@pytest.mark.parametrize(("other", "is_named"), [(lambda key, n: key // 38 * n, True), (lambda key, n: n, False)])
def test_the_summary_names_the_column_that_starts_most_versions(series, other, is_named):
    for n in range(1, 5):
        series.write(n, " / ".join(["id,v,loaded", *(f"{key},{other(key, n)},{n}" for key in range(40))]))
    assert ("loaded alone starts at least 95%" in (series.fold().volatile or "")) is is_named
