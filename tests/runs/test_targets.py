"""Two targets of one project in one database, and the project's time zone."""

from collections import Counter
from datetime import UTC, datetime

import pytest

import dayfold
from tests.shop import Shop, built, day, days, states

TARGETS = """name: shop
targets:
  prod: {db: shop.duckdb, schema: prod, files: data}
  dev: {db: shop.duckdb, schema: dev, files: sample}
"""


@pytest.fixture
def shop(shop):
    shop.due = 1
    shop.write("dayfold.yml", TARGETS)
    shop.write("feeds/orders.yml", "{}")
    shop.drop("orders", 1, "id,n\n1,1\n2,2\n")
    shop.write("sample/orders/20240101/part.csv", "id,n\n1,8\n2,9\n")
    return shop


@pytest.mark.parametrize(
    ("node", "path", "text"),
    [
        ("raw.orders", "feeds/orders.yml", "table: landing.orders"),
        ("kept_history", "histories/kept.yml", "{source: data/orders, unique_key: id, table: landing.orders}"),
        (
            "a",
            "steps/a.sql",
            "{{ config(materialized='daily', table='landing.orders') }} select n from {{ ref('raw.orders') }}",
        ),
    ],
)
def test_a_table_of_another_target_is_refused_until_it_is_taken_over(shop, node, path, text):
    shop.write(path, text)
    shop.ran()
    for options in ({}, {"force": True, "rebuild": True}, {"dry_run": True}):
        result = shop.run(target="dev", **options)
        assert states(result)[node] == "failed" and "--take-over" in result.node(node).problems[0].reason
    assert "belongs to the target prod" in shop.status(target="dev").node(node).stretches[0].reason
    assert (shop.rows("landing.orders", "n"), shop.ran()) == (Counter([(1,), (2,)]), {})

    shop.ran(target="dev", take_over=True, rebuild=True)
    taken = Counter([(1,), (2,)] if node == "kept_history" else [(8,), (9,)])  # its source is the same in both
    assert (shop.rows("landing.orders", "n"), states(shop.run())[node]) == (taken, "failed")


def test_the_name_of_a_node_follows_the_target(shop):
    shop.step("a", "select n from {{ get_external_table('raw.orders') }}")
    shop.step("b", "select sum(n) as n from {{ get_external_table('a', layout='partitioned') }}")
    for target, total in (("prod", 3), ("dev", 17)):
        shop.ran(target=target)
        assert shop.rows(f"{target}.b", "n") == Counter([(total,)])
        found = dayfold.get_external_table("raw.orders", day=day(1), project=shop.root, target=target)
        assert f'"{target}"."orders"' in found.sql


def test_copies_stamped_in_the_morning_fall_on_the_days_of_the_project(tmp_path):
    shop = Shop(tmp_path, settings="timezone: Asia/Tokyo")
    stamps = "(values (timestamptz '2024-01-01 03:00+09', 1), ('2024-01-02 03:00+09', 2)) as t (copied_at, n)"
    shop.execute(f"create table copies as select 1 as id, * from {stamps}")
    shop.write("histories/kept.yml", "{source: 'table:copies', day_column: copied_at, unique_key: id}")
    shop.step("a", "select n from {{ get_external_table('copies', partition_column='copied_at') }}")
    now = datetime(2024, 1, 3, tzinfo=UTC)
    result = shop.run(now=now)
    assert (result.exit_status, built(result)) == (0, {"kept_history": days(1, 2), "a": days(1, 2)})
    assert (shop.ran(now=now), dayfold.status(project=shop.root, now=now).complete_through) == ({}, day(2))
    shop.execute("update copies set n = 20 where n = 2")
    assert shop.ran(now=now) == {"kept_history": [day(2)], "a": [day(2)]}
