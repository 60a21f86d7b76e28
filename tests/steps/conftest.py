import pytest

from tests.shop import Shop, day


@pytest.fixture
def shop(tmp_path):
    """With the shards ev_20240101 to ev_20240105, each of one row whose n is its day."""
    shop = Shop(tmp_path)
    shop.execute(*(f"create table ev_{day(n):%Y%m%d} as select {n} as n" for n in range(1, 6)))
    return shop
