import pytest

from tests.shop import Shop


@pytest.fixture
def shop(tmp_path):
    """Three days of a feed, its history, and a step that also reads a table of somebody else's."""
    shop = Shop(tmp_path / "shop", db=str(tmp_path / "lake.duckdb"), settings="timezone: Asia/Tokyo\nend: 2024-01-03\n")
    shop.write("feeds/orders.yml", "{owner: Data Team, description: 'no', tags: [Raw Data, 売上], types: {n: integer}}")
    shop.write("histories/orders.yml", "{source: raw.orders, unique_key: n, owner: ana@example.com}")
    shop.step(
        "sales",
        "select n from {{ get_external_table('raw.orders', 'partition_list', days_back=2) }} "
        "cross join {{ get_external_table('fx.rates', 'as_of') }}",
        owner="group:finance",
    )
    for number in (1, 2, 3):
        shop.drop("orders", number, f"n\n{number}\n")
    shop.execute("create schema fx", "create table fx.rates_20231230 as select 1 as rate")
    return shop
