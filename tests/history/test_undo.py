"""`log`, `undo` and `asof --known-at`, against a model that keeps a full copy of the table after each write."""

import os
import random
from contextlib import suppress

import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from dayfold.model.days import utc_now
from tests.model import expected
from tests.series import day

OPTIONS = {
    "default": {},
    "new_record": {"hard_deletes": "new_record", "valid_to_current": "date '9999-12-31'"},
    "ignore": {"hard_deletes": "ignore", "ignore_cols": "v"},
    "timestamp": {"updated_at": "at"},
}
# Each later list widens a column or adds one.
VALUES = [["", "1", "2"], ["1.5", "2.25"], ["x", "1.50"]]
TIMES = [["2023-12-01", "2023-12-02"], ["2023-12-03 10:00:00"]]


def dump(chance, step):
    values, times = (sum(pools[: 1 + step // 4], []) for pools in (VALUES, TIMES))  # noqa: RUF017
    extra = ",w" if step > 5 and chance.random() < 0.5 else ""
    keys = chance.sample(range(5), chance.randint(2, 5))
    return " / ".join(
        [f"id,v,at{extra}", *(f"{k},{chance.choice(values)},{chance.choice(times)}{extra}" for k in keys)]
    )


def copy_of(series):
    columns = series.query("select column_name, column_type from (describe members_history)")
    return columns, sorted(series.query("from members_history"), key=repr)


def answers(series, **options):
    return [series.call(dayfold.asof, day(number).date(), **options).to_pylist() for number in (3, 9)]


@pytest.mark.parametrize("options", OPTIONS)
def test_every_earlier_state_is_known_and_comes_back_exactly(series, seed, options):
    chance, copies, known = random.Random(f"{seed}{options}"), [], []
    for step in range(12):
        number, action = min(step + 1, chance.choice([9, 9, chance.randint(1, 8)])), chance.random()
        writes = series.call(dayfold.log).num_rows if step else 0
        if action < 0.15 and len(copies) > 1:
            series.call(dayfold.undo)
            copies.pop()
            assert copy_of(series) == copies[-1]
        else:
            with suppress(
                dayfold.DayfoldError
            ):  # as for a day that is not there, or a repair that needs an undone dump
                if action < 0.3 and step:
                    series.call(dayfold.retract, day(number).date())
                else:
                    series.write(number, dump(chance, step))
                    series.fold(
                        **OPTIONS[options], day=day(number).date(), accept=day(number).date(), rebuild=action > 0.9
                    )
            copies += [copy_of(series)] if series.call(dayfold.log).num_rows > writes else []
        known.append((utc_now(), answers(series)))
    assert len(copies) > 1
    for time, its_answers in known:
        assert answers(series, known_at=time) == its_answers
    for copy in reversed(copies[:-1]):
        series.call(dayfold.undo)
        assert copy_of(series) == copy
    series.call(dayfold.undo)
    assert copy_of(series)[1] == []


def test_a_new_day_keeps_no_rows_where_the_source_dates_the_versions(series):
    first, second = "2023-01-01 09:00", "2023-01-02 09:00"
    series.write_all(f"id,at / 1,{first} / 2,{first}", f"id,at / 1,{second} / 3,{first}")
    series.fold(updated_at="at", to="2024-01-01")
    before = series.stored()
    series.fold()
    assert not [name for name in series.tables() if "kept" in name]
    series.call(dayfold.undo)
    assert series.stored() == before


def test_a_new_day_keeps_nothing_and_its_undone_dump_stays_out(series):
    series.write_all("id,v / 1,a", "id,v / 1,b", "id,v / 1,c")
    series.fold(to="2024-01-01")
    series.fold(to="2024-01-02")
    assert not [name for name in series.tables() if "kept" in name]
    assert series.call(dayfold.undo).held == [day(2)]
    os.utime(series.path(2), (1, 1))
    assert [held.day for held in series.fold().held] == [day(2)]
    assert series.versions() == [(1, "a", 1, 3), (1, "c", 3, None)]
    series.fold(accept="2024-01-02")
    assert [value for _, value, *_ in series.versions()] == ["a", "b", "c"]


def test_an_earlier_correction_is_undone_with_its_dumps_gone(series):
    series.write_all("id,v / 1,a / 2,a", "id,v / 1,a / 2,b")
    series.fold()
    series.write(2, "id,v / 1,wrong / 2,wrong")
    number = series.fold().write
    series.write(3, "id,v / 1,a / 2,wrong")
    series.fold()
    for gone in (1, 2, 3):
        series.delete(gone)
    assert series.call(dayfold.undo, number).restored == [day(2)]
    values = {day(1): "aa", day(2): "ab", day(3): ["a", "wrong"]}
    dumps = {at: [{"id": key, "v": v} for key, v in enumerate(its, 1)] for at, its in values.items()}
    assert series.stored() == expected(dumps, ["id"])
    assert series.call(dayfold.verify).ok
    with pytest.raises(dayfold.DayfoldError, match="undone already"):
        series.call(dayfold.undo, number)
    with pytest.raises(dayfold.DayfoldError, match="cannot be undone on its own"):
        series.call(dayfold.undo, 1)


def test_the_commands(series):
    def run(*words):
        result = CliRunner().invoke(main, [*words, "--db", str(series.db)])
        return result.exit_code, result.output

    series.write(1, "id,v / 1,a")
    before = utc_now()
    series.fold()
    known = utc_now()
    series.write(1, "id,v / 1,b")
    series.fold()
    assert run("asof", "members_history", "2024-01-01", "--known-at", str(known), "--format", "csv") == (
        0,
        "id,v\n1,a\n",
    )
    assert "was not there yet" in run("asof", "members_history", "2024-01-01", "--known-at", str(before))[1]
    assert "would undo write 2" in run("undo", "members_history", "--dry-run")[1]
    assert "undid write 2" in run("undo", "members_history")[1]
    assert "undid write 3" in run("undo", "members_history", "3")[1]
    assert series.versions() == [(1, "b", 1, None)]
    log = series.call(dayfold.log).select(["action", "rows_replaced", "undoes"]).to_pylist()
    assert [tuple(row.values()) for row in log] == [
        ("fold", 0, None),
        ("fold", 1, None),
        ("undo", 1, 2),
        ("undo", 1, 3),
    ]
    assert "members_history_kept_1" in run("log", "members_history")[1]
    assert "Did you mean members_history" in run("log", "member_history")[1]


@pytest.mark.parametrize("again", ["undo", "fold"])
def test_an_adoption_that_was_undone_can_be_made_again(series, again):
    series.write(5, "id,v / 1,z")
    series.fold(into="other")
    later = "date '2024-02-01'::timestamp"
    columns = f"* replace ({later} as dbt_valid_from, {later} as dbt_updated_at)"
    series.query(f"create table members_history as select {columns} from other")
    theirs = series.versions()
    series.write(1, "id,v / 1,a")
    series.fold(dbt_keeps=True)
    adopted = series.versions()
    series.call(dayfold.undo)
    assert series.versions() == theirs != adopted
    if again == "undo":
        series.call(dayfold.undo, 2)
    else:
        series.fold(dbt_keeps=True, accept=["2024-01-01", "2024-01-05"])
    assert series.versions() == adopted and series.call(dayfold.verify).ok
