"""The cases in which dbt's snapshots go wrong, each with the right result."""

import pytest

import dayfold

U = "id,v,u"
CHECK = {"updated_at": "u", "strategy": "check"}
CASES = {
    "a wider value": (["id,v / 1,10", "id,v / 1,10.5", "id,v / 1,10.5"], {}, [(1, 10, 1, 2), (1, 10.5, 2, None)]),
    "a new column": (["id / 1 / 2", "id,v / 1, / 2,b"], {}, [(1, None, 1, None), (2, None, 1, 2), (2, "b", 2, None)]),
    "a dropped column": (["id,v / 1,a", "id / 1"], {}, [(1, "a", 1, 2), (1, None, 2, None)]),
    "a return with the same time": (
        [f"{U} / 1,a,2024-01-01", f"{U} / 2,b,2024-01-02", f"{U} / 1,a,2024-01-01"],
        {"updated_at": "u"},
        [(1, "a", 1, 2), (1, "a", 3, None), (2, "b", 2, 3)],
    ),
    "a change with the same time": (
        [f"{U} / 1,a,2024-01-01", f"{U} / 1,b,2024-01-01"],
        CHECK,
        [(1, "a", 1, 2), (1, "b", 2, None)],
    ),
    "time going backwards": (
        [f"{U} / 1,a,2024-01-01", f"{U} / 1,b,2023-06-01"],
        CHECK,
        [(1, "a", 1, 2), (1, "b", 2, None)],
    ),
    "no first time": (
        [f"{U} / 1,a,", None, f"{U} / 1,b,2024-01-02"],
        {"updated_at": "u"},
        [(1, "a", 1, 2), (1, "b", 2, None)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_series(series, case):
    dumps, options, versions = CASES[case]
    series.write_all(*dumps)
    for number in (n for n, dump in enumerate(dumps, 1) if dump):
        series.fold(to=f"2024-01-0{number}", **options)
    assert series.versions() == versions
    assert len(set(series.query("select dbt_scd_id from members_history"))) == len(versions)


@pytest.mark.parametrize(("rows", "reason"), [("1,a / 1,b", "more than one row"), ("1,a / ,b", "no value for id")])
def test_a_repeated_or_null_key_is_refused(series, rows, reason):
    series.write(1, f"id,v / {rows}")
    with pytest.raises(dayfold.BadDumpsError, match=reason):
        series.fold()
    assert "members_history" not in series.tables()


def test_a_late_and_a_corrected_dump_change_only_the_past(series):
    series.write_all("id,v / 1,a", None, "id,v / 1,c")
    series.fold()
    for value in ("stale", "corrected"):
        series.write(2, f"id,v / 1,{value}")
        series.fold()
        assert series.versions() == [(1, "a", 1, 2), (1, value, 2, 3), (1, "c", 3, None)]


def test_keys_that_would_run_together_stay_apart(series):
    series.write_all("id,part,v / x|y,z,1 / x,y|z,1", "id,part,v / x|y,z,2 / x,y|z,1")
    series.fold("id,part")
    assert series.versions() == [("x", 1, 1, None), ("x|y", 1, 1, 2), ("x|y", 2, 2, None)]
    assert len({row[0] for row in series.stored()}) == 3
