"""Listing and reading the dumps that lie in an engine's tables."""

from collections import Counter
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from dayfold.engines import Access
from dayfold.model.days import span_of
from dayfold.model.types import parse_type, widen_schemas
from dayfold.sources import ReadOptions, SourceSpec, open_source
from dayfold.sql import sql
from tests.sources.type_cases import CASES, REFUSED, by_text

KEYED = ReadOptions(keys=frozenset({"id"}))
DAY1, DAY2, DAY3 = (datetime(2024, 1, n) for n in (1, 2, 3))


def distinct(engine, source, dumps, reading=KEYED):
    batch = source.read(dumps, reading)
    rows = batch.distinct_rows(widen_schemas(batch.schemas.values()), list(batch.schemas))
    return Counter(engine.fetch(sql("select * from :rows", rows=rows))), batch.problems


def test_a_day_column_of_each_type(lake):
    days = {
        "as_date": [date(2024, 1, 1), date(2024, 1, 2), date(2024, 1, 2), date(2024, 1, 3)],
        "as_text": ["20240101", "20240102", "2024-01-02", "20240103"],
        "as_integer": [20240101, 20240102, 20240102, 20240103],
        "as_timestamptz": [DAY1, DAY2, DAY2.replace(hour=23, minute=59, second=59, microsecond=999999), DAY3],
    }
    for table, spelled in days.items():
        lake.make({"dt": table[3:], "id": "integer"}, **{table: list(zip(spelled, [1, 1, 2, 2], strict=True))})
    with lake.engine(access=Access.READ) as engine:
        for table in days:
            source = open_source(SourceSpec(f"table:{lake[table]}", day_column="dt"), engine, KEYED)
            dumps = source.dumps()
            assert [dump.moment for dump in dumps] == [DAY1, DAY2, DAY3], table
            assert distinct(engine, source, dumps[1:])[0] == Counter([(1, 0b01), (2, 0b11)]), table
        assert source.days(span_of("2024-01-02")) == [date(2024, 1, 2)]
        assert len(engine.fetch(source.rows([DAY2]))) == 2


def test_copies_within_a_day_are_told_from_the_pieces_of_one(lake):
    pieces = [(DAY1.replace(hour=3), 1), (DAY1.replace(hour=4), 2)]
    copies = [(DAY2.replace(hour=hour), id_) for hour, id_ in [(3, 1), (3, 2), (3, 3), (15, 1), (15, 3)]]
    lake.make({"loaded": "timestamp", "id": "integer"}, m=pieces + copies)

    def listed():
        with lake.engine(access=Access.READ) as engine:
            source = open_source(SourceSpec(f"table:{lake['m']}", day_column="loaded"), engine, KEYED)
            dumps = source.dumps()
            return {dump.moment: dump.fingerprint for dump in dumps}, distinct(engine, source, dumps)[0]

    before, rows = listed()
    assert list(before) == [DAY1.replace(hour=3), DAY2.replace(hour=3), DAY2.replace(hour=15)]
    assert rows == Counter([(1, 0b111), (2, 0b011), (3, 0b110)])
    lake.run("update :table set id = 5 where id = 2 and loaded < cast('2024-01-02' as date)", "m")
    after, _ = listed()
    assert [moment for moment in before if before[moment] != after[moment]] == [DAY1.replace(hour=3)]


def test_declared_types_round_nothing(lake):
    good = ("1.0", " 1.50", "2024-02-29 00:00:00")
    bad = [
        ("1.5", *good[1:]),
        ("x", *good[1:]),
        ("9223372036854775808", *good[1:]),
        (good[0], "1.505", good[2]),
        (good[0], "1000", good[2]),
        (*good[:2], "2024-02-29 00:00:01"),
        (*good[:2], "2023-02-29"),
    ]
    rows = [(date(2024, 1, n), *row) for n, row in enumerate([good, (None,) * 3, *bad], 1)]
    lake.make({"dt": "date", "n": "text", "price": "text", "born": "text"}, m=rows)
    declared = {"n": "integer", "price": "decimal(5,2)", "born": "date"}
    reading = ReadOptions(types={column: parse_type(type_) for column, type_ in declared.items()})
    with lake.engine(access=Access.READ) as engine:
        source = open_source(SourceSpec(f"table:{lake['m']}", day_column="dt"), engine)
        found, problems = distinct(engine, source, source.dumps(), reading)
    assert found == Counter([(1, Decimal("1.5"), date(2024, 2, 29), 1), (None, None, None, 2)])
    assert sorted(moment.day for moment in problems) == list(range(3, 10))
    assert "'1.505'" in problems[datetime(2024, 1, 6)]


@pytest.mark.parametrize("type_", CASES)
def test_a_table_gives_what_the_shared_cases_expect(lake, type_):
    cases = CASES[type_]
    rows = [(date(2024, 1, 1) + timedelta(n), text) for n, text in enumerate(cases)]
    lake.make({"dt": "date", "v": "text"}, m=rows)
    with lake.engine(access=Access.READ) as engine:
        source = open_source(SourceSpec(f"table:{lake['m']}", day_column="dt"), engine)
        found, problems = distinct(engine, source, source.dumps(), ReadOptions(types={"v": parse_type(type_)}))
    assert by_text(cases, found) == cases
    assert len(problems) == list(cases.values()).count(REFUSED)


def test_a_decimal_comma_counts_in_a_table_too(lake):
    lake.make({"v": "text"}, m=[("1,234",), ("1.234,5",), ("2.000",)])
    with lake.engine(access=Access.READ) as engine:
        source = open_source(SourceSpec(f"table:{lake['m']}", decimal=","), engine)
        found, _ = distinct(engine, source, source.dumps(), ReadOptions(types={"v": parse_type("decimal(9,3)")}))
    assert sorted(value for value, _ in found) == [Decimal("1.234"), Decimal("1234.5"), 2000]


def test_an_instant_falls_on_its_day_in_the_sessions_zone(lake):
    """Kathmandu's days begin at 18:15 UTC. The first is loaded in two pieces, and the second is copied twice."""
    start, tick = datetime(2024, 1, 1, 18, 15), timedelta(microseconds=1)
    second = start + timedelta(days=1)
    rows = [(start, 1), (second - tick, 2), *((second + timedelta(hours=n), key) for n in (0, 9) for key in (2, 3))]
    lake.make({"dt": "timestamptz", "id": "integer"}, m=rows)
    with lake.engine(access=Access.READ, zone=ZoneInfo("Asia/Kathmandu")) as engine:
        source = open_source(SourceSpec(f"table:{lake['m']}", day_column="dt"), engine, KEYED)
        dumps = source.dumps()
        assert [(d.moment, d.last) for d in dumps] == [(DAY2, DAY3 - tick), (DAY3, None), (DAY3.replace(hour=9), None)]
        assert distinct(engine, source, dumps)[0] == Counter([(1, 0b001), (2, 0b111), (3, 0b110)])
        assert source.dumps(span_of("2024-01-02")) == dumps[:1]


def test_a_correction_that_a_short_checksum_misses_changes_the_fingerprint_and_the_digest(lake):
    def seen(code):
        lake.make({"dt": "date", "code": "text"}, m=[(DAY1.date(), code)], s_20240101=[(None, code)])
        with lake.engine(access=Access.READ) as engine:
            specs = SourceSpec(f"table:{lake['m']}", day_column="dt"), SourceSpec(f"table:{lake['s_*']}")
            sources = [open_source(spec, engine) for spec in specs]
            return [(dump.fingerprint, source.digest(dump)) for source in sources for dump in source.dumps()]

    first, corrected, again = map(seen, ("ORD-0009-ITEM-02", "ORD-0000-ITEM-09", "ORD-0009-ITEM-02"))
    assert [digest for _, digest in first] == [digest for _, digest in again]
    for before, after in zip(first, corrected, strict=True):
        assert before[1] != after[1]
        # Where the engine's own metadata gives the stamp, there is no checksum to collide.
        assert before[0] != after[0] or "." not in after[0]
