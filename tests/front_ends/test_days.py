"""Every way to write days selects the same ones in `fold`, `load` and `run`."""

import shlex
from datetime import date, datetime

import pytest

import dayfold
from tests.projects import Shop

COMMANDS = ["fold", "load", "run"]
# Flags or Python keywords, and the days of January that they select out of the first five.
WAYS = [
    ("--day 2024-01-02", [2]),
    ("--day 2024/1/2", [2]),
    ("--day 20240102 --day 20240104", [2, 4]),
    ("--day '20240102, 2024-01-04'", [2, 4]),
    ("--day 2024-01-02..2024-01-04", [2, 3, 4]),
    ("--day 20240101-20240103", [1, 2, 3]),
    ("--day 20240101,20240103..20240104", [1, 3, 4]),
    ("--day ..20240102", [1, 2]),
    ("--day 20240104..", [4, 5]),
    ("--from 20240102 --to 20240103", [2, 3]),
    ("--day 20240101 --from 20240104", [1, 4, 5]),
    ({"day": 20240102}, [2]),
    ({"day": [date(2024, 1, 2), "20240104..20240105"]}, [2, 4, 5]),
    ({"day": datetime(2024, 1, 3), "to": date(2024, 1, 1)}, [1, 3]),
]
REFUSED = [
    "20240103-20240101",
    "2024-01-03..2024-01-01",
    "2024-01-01-2024-01-03",
    "20240101/20240103",
    "2024-W01",
    "..",
]


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path, "targets: {dev: {db: shop.duckdb}}\nend: 2024-01-05")
    shop.feed()
    shop.days(*(f"id,n\n1,{day}\n" for day in range(1, 6)))
    return shop


def by_flags(shop, command, flags):
    source = [str(shop.root / "data/t"), "--key", "id"] if command == "fold" else []
    return shop.cli(command, *source, *shlex.split(flags))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(("given", "days"), WAYS, ids=str)
def test_days_are_the_same_in_every_command(shop, command, given, days):
    if isinstance(given, str):
        result = by_flags(shop, command, given)
        assert result.exit_code == 0, result.output
    else:
        source = [shop.root / "data/t", "id"] if command == "fold" else []
        getattr(dayfold, command)(*source, project=shop.root, **given)
    assert shop.sql(f"select n from {'t_history' if command == 'fold' else 'raw.t'} order by n") == [(n,) for n in days]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("flag", ["--day", "--accept"])
def test_what_is_no_day_is_refused_before_anything_is_written(shop, command, flag):
    assert {text: by_flags(shop, command, f"{flag} {text}").exit_code for text in REFUSED} == dict.fromkeys(REFUSED, 2)
    assert not (shop.root / "shop.duckdb").exists()


@pytest.mark.parametrize("accepted", ["20240102,20240103", "20240102..20240103", "20240102-20240103"])
def test_several_days_can_be_accepted_at_once(shop, accepted):
    shop.days(None, "id,n\n", "id,n\n")
    assert by_flags(shop, "fold", "").exit_code == 1
    assert by_flags(shop, "fold", f"--accept {accepted}").exit_code == 0
    assert shop.sql("select n, day(dbt_valid_to) from t_history order by n") == [(1, 2), (4, 5), (5, None)]


@pytest.mark.parametrize("text", ["20240101-20240103", "20240102,20240103"])
def test_several_days_are_not_read_as_a_time_where_one_is_needed(shop, text):
    assert by_flags(shop, "fold", f"--from {text}").exit_code == 2
