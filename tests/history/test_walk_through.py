"""The example in docs/developing.md is what a fold really does."""

import re
from pathlib import Path

import duckdb

import dayfold

PAGE = Path(__file__).parents[2] / "docs/developing.md"


def table_under(heading):
    lines = PAGE.read_text().partition(f"\n| {heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    return [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines]


def test_the_masks_and_versions_are_those_of_the_page(tmp_path):
    for day, _, rows in table_under("Dump"):
        (tmp_path / f"members_{day}.csv").write_text("\n".join(["id,plan", *rows.split("` `")]))
    script = dayfold.fold(tmp_path, key="id", into="h", db=tmp_path / "none.duckdb", dry_run=True).sql
    with duckdb.connect() as connection:
        connection.execute(";\n".join(script))
        reduced = re.findall(r'"(dayfold_distinct_rows_\w+)"', "\n".join(script))[-1]
        masks = connection.sql(f"select c0, c1, dump_mask from {reduced} order by all").fetchall()
        query = "select id, plan, dbt_valid_from::date, dbt_valid_to::date from h order by id, dbt_valid_from"
        versions = connection.sql(query).fetchall()
    assert [[str(key), plan, f"{mask:03b}"] for key, plan, mask in masks] == table_under("`c0`")
    assert [[str(cell or "NULL") for cell in row] for row in versions] == [row[:4] for row in table_under("`id`")]
