"""asof, diff, trace and verify."""

import pytest

import dayfold
from tests.series import day


@pytest.fixture(params=["invalidate", "new_record"])
def folded(series, request):
    series.write_all("id,v,w / 1,a,x / 2,b,x / 3,c,x", "id,v,w / 1,z,x / 3,,y", None, "id,v,w / 1,a,x / 3,,y / 4,d,x")
    series.fold(hard_deletes=request.param)
    return series


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def test_asof_gives_the_last_dump_not_after_the_day(folded):
    assert rows(folded.call(dayfold.asof, "2024-01-03")) == [(1, "z", "x"), (3, None, "y")]
    assert rows(folded.call(dayfold.asof, "2023-12-31")) == []


def test_asof_includes_a_days_last_dump(series):
    for hour in ("0900", "1800"):
        (series.folder / f"20240101T{hour}").mkdir(parents=True)
        (series.folder / f"20240101T{hour}" / "a.csv").write_text(f"id,v\n1,h{hour}\n")
    series.fold()
    assert rows(series.call(dayfold.asof, "2024-01-01")) == [(1, "h1800")]
    assert rows(series.call(dayfold.asof, "2024-01-01 12:00")) == [(1, "h0900")]


def test_diff_leaves_out_what_changed_back(folded):
    assert rows(folded.call(dayfold.diff, day(1), day(4))) == [
        ("removed", 2, "b", "x", None, None),
        ("changed", 3, None, "y", "v, w", {"v": "c", "w": "x"}),
        ("added", 4, "d", "x", None, None),
    ]
    assert folded.call(dayfold.diff, day(1), day(4), flat=True)["_old_values"].to_pylist() == [None, "v=c, w=x", None]


def test_diff_of_a_table_too_wide_for_one_flat_expression(series):
    names = [f"v{n}" for n in range(1_100)]
    changed = ["1" if name in ("v0", "v32", "v1099") else "0" for name in names]
    series.write_all(*(f"id,{','.join(names)} / 1,{','.join(row)}" for row in (["0"] * len(names), changed)))
    series.fold()
    assert series.call(dayfold.diff, day(1), day(2))["_old_values"].to_pylist() == [dict.fromkeys(names, 0)]
    [row] = series.call(dayfold.diff, day(1), day(2), flat=True).to_pylist()
    assert (row["_changed_columns"], row["_old_values"]) == ("v0, v32, v1099", "v0=0, v32=0, v1099=0")


def test_diff_keeps_a_source_column_apart_from_its_own(series):
    header = "id,_change,source_change,_OLD_values"
    series.write_all(f"{header} / 1,a,b,c", f"{header} / 1,z,b,c")
    series.fold()
    assert series.call(dayfold.diff, day(1), day(2)).to_pylist() == [
        {
            "_change": "changed",
            "id": 1,
            "source__change": "z",
            "source_change": "b",
            "source_OLD_values": "c",
            "_changed_columns": "_change",
            "_old_values": {"_change": "a", "source_change": "b", "_OLD_values": "c"},
        }
    ]


def test_trace_lists_one_keys_versions_in_order(folded):
    versions = folded.call(dayfold.trace, "1").select(["v", "dbt_valid_from"])
    assert rows(versions) == [("a", day(1)), ("z", day(2)), ("a", day(4))]
    assert folded.call(dayfold.trace, "1' or 'a'='a").num_rows == 0


def test_a_mistyped_table_gets_a_hint(folded):
    with pytest.raises(dayfold.DayfoldError, match="Did you mean members_history"):
        dayfold.asof("member_history", day(1), db=folded.db)


@pytest.mark.parametrize(
    ("damage", "found"),
    [
        ("update T set w = 'q' where id = 4", "keys that differ from the dump of 2024-01-04: 1 (4)"),
        ("update T set dbt_valid_to = null where v = 'z'", "double open rows: 1 (1)"),
        ("update T set dbt_valid_to = '2024-01-04' where v = 'c'", "overlapping versions: 1 (3)"),
        ("update T set dbt_valid_to = '2023-01-01' where v = 'c'", "inverted versions: 1 (3)"),
        ("update T set dbt_scd_id = 'same' where id = 3", "rows with a repeated id: 2 (3)"),
        ("update T set v = 'a' where v = 'z'", "versions that repeat the one before: 2 (1)"),
        ("update T set dbt_valid_from = '2024-01-03' where id = 4", "no dump was folded: 1 (2024-01-03)"),
        ("delete from T where v = 'c'", "does not give back: 1 (2024-01-01)"),
    ],
)
def test_verify_finds_damage(folded, damage, found):
    assert folded.call(dayfold.verify).ok
    folded.query(damage.replace(" T ", " members_history "))
    assert found in "\n".join(map(str, folded.call(dayfold.verify).problems))


@pytest.mark.parametrize("options", [{"check_cols": "v"}, {"updated_at": "at"}])
def test_verify_looks_at_untracked_values_too(series, options):
    series.write_all("id,v,w,at / 1,a,x,2023-01-01", "id,v,w,at / 1,a,y,2023-01-01")
    series.fold(**options)
    assert series.call(dayfold.verify).ok
    series.query("update members_history set w = 'y'")
    assert not series.call(dayfold.verify).ok


def test_verify_notices_a_dump_that_changed_and_counts_those_gone(folded):
    folded.delete(1)
    folded.write(2, "id,v,w / 1,z,x / 3,k,y")
    result = folded.call(dayfold.verify)
    assert (result.dumps_checked, result.dumps_unchecked) == (2, 1)
    assert list(map(str, result.problems)) == ["keys that differ from the dump of 2024-01-02: 1 (3)"]
