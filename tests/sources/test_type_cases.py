"""Files give what the shared cases expect. The conformance suite tests tables against them on each engine."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

import pytest

from dayfold.engines import Session
from dayfold.engines.duckdb import DuckDB
from dayfold.engines.remote import plain_spelling
from dayfold.model.errors import EngineError
from dayfold.model.types import Column, parse_type
from dayfold.readers import sampled
from dayfold.sources import ReadOptions, SourceSpec, open_source
from dayfold.sql import sql
from tests.sources.type_cases import CASES, REFUSED, by_text

pytestmark = pytest.mark.parametrize("type_", CASES)


@pytest.fixture
def engine():
    with DuckDB(":memory:", Session()) as engine:
        yield engine


def files(folder, engine, bodies):
    for n, body in enumerate(bodies):
        (folder / f"{date(2024, 1, 1) + timedelta(n)}.csv").write_text(f"v\n{body}\n")
    return open_source(SourceSpec(str(folder), separator=","), engine)


def test_a_file_that_is_folded(tmp_path, engine, type_):
    cases, schema = CASES[type_], (Column("v", parse_type(type_)),)
    source = files(tmp_path, engine, [f'"{text}"' for text in cases])
    batch = source.read(source.dumps(), ReadOptions(types={"v": schema[0].type}))
    rows = engine.fetch(sql("select * from :rows", rows=batch.distinct_rows(schema, list(batch.schemas))))
    assert by_text(cases, rows) == cases


def test_a_file_that_is_typed_by_its_first_row(tmp_path, engine, monkeypatch, type_):
    """A value that the guess fails on is read again in full, so a guess need only never give a wrong value."""
    monkeypatch.setattr(sampled, "SMALL_BYTES", 0)
    monkeypatch.setattr(sampled, "FIRST_ROWS", 1)
    cases, schema = CASES[type_], (Column("v", parse_type(type_)),)
    first = next(iter(cases))
    source = files(tmp_path, engine, [f'"{first}"\n"{text}"' for text in cases])
    dumps, found = source.dumps(), {}
    with source.opened(dumps, ReadOptions(types={"v": schema[0].type})) as read:
        rows = read([dump.moment for dump in dumps], True)
        for dump, text in zip(dumps, cases, strict=True):
            with suppress(EngineError):
                found[text] = engine.fetch(rows.query(schema, [dump.moment], datetime(2024, 2, 1)))[1][0]
    assert first in found
    assert found.items() <= cases.items()


def test_an_engine_that_reads_a_file_itself_takes_no_refused_spelling(type_):
    plain = [text for text in CASES[type_] if re.fullmatch(plain_spelling(parse_type(type_)), text)]
    assert plain
    # The engine's own cast refuses a day that is not in the calendar.
    assert [text for text in plain if CASES[type_][text] == REFUSED and text != "2023-02-29"] == []
