"""Sources that pass the dumps of another through a select, or add computed columns to them."""

from dataclasses import replace

import pytest

from dayfold.engines import Session
from dayfold.engines.duckdb import DuckDB
from dayfold.model.types import INTEGER, TEXT, TIMESTAMP, Column, widen_schemas
from dayfold.sources import ReadOptions, SourceSpec, open_source
from dayfold.sources.derived import Computed, Selected
from dayfold.sql import sql
from dayfold.sql.user_sql import UserSql

EARLY, LATE = 0b0000011111, 0b1111100000


@pytest.fixture
def engine():
    with DuckDB(":memory:", Session()) as engine:
        yield engine


@pytest.fixture
def files(tmp_path, engine):
    for day in range(1, 11):
        stamp = "2024-01-01 00:00:00" + (".5" if day == 10 else "")
        (tmp_path / f"202401{day:02}.csv").write_text(f"id,v,t\n1,a,{stamp}\n2,{'b' if day <= 5 else 'c'},\n3,z,\n")
    return open_source(SourceSpec(str(tmp_path)), engine)


def distinct(engine, source):
    batch = source.read(source.dumps(), ReadOptions())
    table = batch.distinct_rows(widen_schemas(batch.schemas.values()), list(batch.schemas))
    return sorted(engine.fetch(sql("select * from :table", table=table)))


def selected(engine, files, *shape):
    return Selected(
        files,
        engine,
        UserSql("select id, upper(v) as v from m where id < 3", engine.dialect),
        (Column("id", INTEGER), Column("v", TEXT), *shape),
        ReadOptions(),
    )


def test_a_select_and_a_computed_column_keep_the_dumps_of_each_row(engine, files):
    source = Computed(selected(engine, files), engine, ("concat(id, v)",))
    assert distinct(engine, source) == [(1, "A", "1A", EARLY | LATE), (2, "B", "2B", EARLY), (2, "C", "2C", LATE)]


def test_a_value_that_the_selected_table_would_cut_makes_its_dump_bad(engine, files):
    source = selected(engine, files, Column("t", replace(TIMESTAMP, native="TIMESTAMP_S")))
    [(moment, problem)] = source.read(source.dumps(), ReadOptions()).problems.items()
    assert moment.day == 10
    assert [(option.name, option.value) for option in problem.options] == [("types", {"t": "timestamp"})]
