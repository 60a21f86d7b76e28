"""CTEs, each checked by what DuckDB makes of the printed query."""

import duckdb

from dayfold.engines.duckdb.dialect import DuckDBDialect
from dayfold.engines.spark.dialect import SparkDialect
from dayfold.model.names import TableName
from dayfold.sql import cte, sql, union_all, verbatim

printed = DuckDBDialect().render


def rows_of(query):
    with duckdb.connect() as db:
        db.execute("create table members as select 7 as n")
        return sorted(db.execute(printed(query)).fetchall())


def test_a_cte_is_printed_once_and_before_its_readers():
    one = cte("one", sql("select 1 as n"))
    two = cte("two", sql("select a.n + b.n as n from :one as a cross join :one as b", one=one))
    query = sql("select n from :two", two=two)
    assert rows_of(query) == [(2,)]
    assert SparkDialect().render(query) == (
        "WITH one AS (SELECT 1 AS n), two AS (SELECT a.n + b.n AS n FROM one AS a CROSS JOIN one AS b) "
        "SELECT n FROM two"
    )


def test_a_cte_never_hides_a_table():
    ours = cte("members", sql("select 1 as n"))
    for theirs in (verbatim('select n from "Members" -- all\n'), sql("select n from :t", t=TableName("members"))):
        assert rows_of(union_all([ours, sql("select n from :theirs", theirs=theirs)])) == [(1,), (7,)]
        assert rows_of(union_all([ours, cte("members", theirs)])) == [(1,), (7,)]


def test_what_is_read_twice_is_planned_twice_also_through_another_cte():
    inner = cte("numbers", sql("select n from members"))
    outer = cte("small", sql("select n from :inner where n < 9", inner=inner))
    with duckdb.connect() as db:
        db.execute("create table members as from range(20) as r(n)")
        [(_, plan)] = db.execute(f"explain {printed(union_all([outer, outer]))}").fetchall()
    assert "CTE" not in plan.upper() and plan.count("members") == 2
    assert "MATERIALIZED" not in printed(outer)
