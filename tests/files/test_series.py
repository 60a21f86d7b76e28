"""A series has one reading, within a run and, through `settled`, from run to run."""

import json
from datetime import date
from decimal import Decimal

import pytest

from dayfold.readers.series import in_words
from dayfold.sources import SourceSpec
from tests.files.test_formats import workbook


@pytest.fixture(params=["together", "day by day"])
def read(request, folder):
    """For each day the value of its first row's last column, or its problem."""

    def read(*contents, suffix="csv", **options):
        folder.days(*contents, suffix=suffix)
        spans = [slice(None)] if request.param == "together" else [slice(n, n + 1) for n in range(len(contents))]
        settled, found = {}, []
        for span in spans:
            settled, days = folder.read(span, settled=settled, **options)
            found += [day if isinstance(day, str) else day[0][-1] for day in days]
        return found

    return read


def column(*cells, separator="\t"):
    return f"id{separator}v\n" + "".join(f"{n}{separator}{cell}\n" for n, cell in enumerate(cells))


def test_the_decimal_mark_holds_for_later_dumps(read):
    assert read(column("1.250", "2,5"), column("1.250", "3")) == [1250, 1250]


def test_a_dump_that_would_give_a_number_another_value_is_bad(read, folder):
    first, second = read(column("1.250", "3"), column("1.250", "2,5"))
    assert first == Decimal("1.25")
    assert "20240102.csv, line 2: '1.250' in v" in second
    assert '`decimal=","`' in second
    settled, _ = folder.read(slice(1))
    assert folder.read(slice(1, 2), settled=settled, decimal=",")[1][0][0] == (0, 1250)


def test_an_option_does_not_let_a_number_have_two_values(read):
    first, second = read(column("1.250", "2.5"), column("1.250", "3"), decimal=",")
    assert first == Decimal("1.25")
    assert "'1.250' in v" in second


def test_another_mark_is_read_where_no_value_is_in_doubt(read):
    days = column("1,250", "2,5", separator=";"), column("1.250", separator=","), column("1.250", "2.5")
    assert read(*days) == [Decimal("1.25")] * 3


@pytest.mark.parametrize(
    "content", ['{"id": 1, "v": 1.234}', workbook(a=[["id", "v"], [1, 1.234]])], ids=["json", "xlsx"]
)
def test_a_programs_numbers_have_points_whatever_the_mark(read, content):
    assert read(content, decimal=",") == [Decimal("1.234")]


def test_the_date_order_holds_for_later_dumps(read):
    assert read(column("03/04/2024", "15/04/2024"), column("03/04/2024")) == [date(2024, 4, 3)] * 2


def test_a_later_dump_of_the_same_run_settles_an_earlier_one(folder):
    folder.days(column("03/04/2024"), column("03/04/2024", "04/15/2024"))
    assert folder.values() == [date(2024, 3, 4), date(2024, 4, 15)]
    assert folder.versions() == 2


def test_a_dump_in_the_other_order_is_read_unless_it_repeats_a_date_in_doubt(read):
    days = [("03/04/2024", "15/04/2024"), ("04/03/2024", "04/15/2024"), ("03/04/2024", "04/15/2024"), ("05/06/2024",)]
    first, second, third, fourth = read(*(column(*cells) for cells in days))
    assert first == second == date(2024, 4, 3)
    assert "'03/04/2024' in v would have the month first" in third
    assert '`date_order="mdy"`' in third
    assert "may have its day or its month first" in fourth


def test_the_same_json_list_is_read_every_day(read):
    one, two = [{"v": 1}], [{"v": 2}]
    days = [{"open": one, "shut": []}, {"open": [], "shut": two}, {"shut": two, "open": one}, {"data": one}]
    first, second, third, fourth = read(*map(json.dumps, days), suffix="json")
    assert first == third == fourth == 1
    assert '`records="open"`' in second


def test_the_known_header_is_found_under_a_new_line_of_the_same_width(read):
    assert read("id,v\n1,a\n", "From,ACME\nid,v\n1,a\n") == ["a", "a"]


def test_what_is_settled_can_be_shown_and_is_no_option(folder):
    folder.days("id;v;w\n1;2,5;15/04/2024\n")
    settled, _ = folder.read()
    assert in_words(settled) == ["decimal comma", "dates with the day first"]
    assert SourceSpec("t", settled=settled) == SourceSpec("t")
    assert SourceSpec("t", settled=settled).stored() == SourceSpec("t").stored()
