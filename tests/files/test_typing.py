from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from dayfold.model.types import parse_type, widen_schemas
from dayfold.sources import ReadOptions
from dayfold.sql import sql


def read(folder, cells, separator=",", reading=None, **options):
    """The values of a column written as `a|b|c`, or the problem with it."""
    lines = "".join(f'{n}{separator}"{cell}"\n' for n, cell in enumerate(cells.split("|")))
    folder.days(f"id{separator}v\n{lines}")
    source = folder.source(**options)
    batch = source.read(source.dumps(), reading or ReadOptions())
    for problem in batch.problems.values():
        return problem
    rows = batch.distinct_rows(widen_schemas(batch.schemas.values()), batch.schemas)
    return folder.engine.arrow(sql("select c1 from :rows order by c0", rows=rows))["c1"].to_pylist()


def decimals(*numbers):
    return [Decimal(number) for number in numbers]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1|-2|| 3", [1, -2, None, 3]),
        ("9223372036854775807|9223372036854775808", [2**63 - 1, 2**63]),
        ("1|1.0|.5|1e-05|1.5E+3|1.234", decimals("1", "1", ".5", ".00001", "1500", "1.234")),
        ("１２．５|−3", decimals("12.5", "-3")),
        ("1,234|5", [1234, 5]),
        ("1,234,567.5|1,234", decimals("1234567.5", "1234")),
        ("TRUE|false", [True, False]),
        ("09:30:00|23:59:59.5", [time(9, 30), time(23, 59, 59, 500_000)]),
        ("2024-01-02|2024-01-02T03:04:05.5", [datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5, 500_000)]),
        ("1/22/2020 5:00 PM|2/1/2020 12:05 AM", [datetime(2020, 1, 22, 17), datetime(2020, 2, 1, 0, 5)]),
        ("2024-01-02 09:30+09:30|2024-01-02T00:00:00Z|2024-01-01 19:00-05", [datetime(2024, 1, 2, tzinfo=UTC)] * 3),
        ("Jan 5, 2024|05-JAN-2024|5 January 2024|05.01.2024", [date(2024, 1, 5)] * 4),
    ],
)
def test_types_come_from_the_values(folder, cells, expected):
    assert read(folder, cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        "1|007",
        "1|NA|none",
        "1|+81312345678",
        "1|12E3",
        "1| ",
        "1|" + "9" * 39,
        "1e-300|1e+300",
        "1.5|2,5",
        "1.100.200",
        "1/2/24",
        "2024-01-02|2024-02-30",
        "13/01/2024|01/13/2024",
        "2024-01-02 03:04:05.123456789",
        "true|1",
    ],
)
def test_what_might_lose_anything_stays_text(folder, cells):
    assert read(folder, cells) == cells.split("|")


@pytest.mark.parametrize("cells", ["1|1.0", "1|-0", "1| 2", "1|1,000"])
def test_a_key_is_a_number_only_if_it_prints_back(folder, cells):
    assert read(folder, cells, reading=ReadOptions(keys=frozenset("v"))) == cells.split("|")


@pytest.mark.parametrize(
    ("cells", "option", "value", "expected"),
    [
        ("1|1.234", "decimal", ",", [1, 1234]),
        ("1|1,234", "decimal", ",", decimals("1", "1.234")),
        ("|03/04/2024", "date_order", "dmy", [None, date(2024, 4, 3)]),
    ],
)
def test_an_ambiguous_value_names_the_option_that_settles_it(folder, cells, option, value, expected):
    problem = read(folder, cells, ";")
    assert f"20240101.csv, line 3: '{cells.split('|')[1]}' in v" in problem
    assert f'`{option}="{value}"`' in problem
    assert read(folder, cells, ";", **{option: value}) == expected


@pytest.mark.parametrize(
    ("type_", "cells", "expected", "misfit"),
    [
        ("integer", "007|1.0|1e3|1,000", [7, 1, 1000, 1000], "1.5"),
        ("integer", "0", [0], "NA"),
        ("decimal(4,2)", "1.500", decimals("1.5"), "1.505"),
        ("decimal(4,2)", "99.99", decimals("99.99"), "100"),
        ("float", "0.1|1e300|0.10000000000000001", [0.1, 1e300, 0.1], "9007199254740993"),
        ("boolean", "Y|no|1|", [True, False, True, None], "2"),
        ("date", "20240102|2024-01-02 00:00:00", [date(2024, 1, 2)] * 2, "2024-01-02 00:00:01"),
        ("timestamp", "2024/1/2 3:04", [datetime(2024, 1, 2, 3, 4)], "2024-01-02 03:04:05.1234567"),
        ("json", "[1.0, 2]", ["[1,2]"], "[1"),
    ],
)
def test_a_declared_type_takes_only_what_fits_it(folder, type_, cells, expected, misfit):
    reading = ReadOptions(types={"v": parse_type(type_)})
    assert read(folder, cells, reading=reading) == expected
    problem = read(folder, f"{cells}|{misfit}", reading=reading)
    assert f"line {cells.count('|') + 3}: '{misfit}' in v does not fit" in problem


def test_a_value_after_any_sample_counts(folder):
    folder.days("id,v\n" + "".join(f"{n},{n}.50\n" for n in range(30_000)) + "30000,n/a\n")
    assert folder.values()[-2:] == ["29999.50", "n/a"]


def test_each_dump_is_read_in_its_own_way_within_one_scan(folder):
    folder.days("id;v\n1;1,234\n2;2,5\n", "id;v\n1;1.234\n2;2.5\n", "id;v\n1;1.234\n2;x\n")
    folder.fold(to="2024-01-02")
    assert [folder.rows(day)[0]["v"] for day in ("2024-01-01", "2024-01-02")] == decimals("1.234", "1.234")
    folder.fold()
    assert [folder.rows(f"2024-01-0{n}")[1]["v"] for n in (1, 2, 3)] == ["2.5", "2.5", "x"]
