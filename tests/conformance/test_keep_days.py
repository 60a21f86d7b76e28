"""`keep_days` on every engine."""

from collections import Counter

import dayfold
from tests.lake import bag
from tests.shop import Shop, day, days


def test_old_shards_and_old_days_of_a_feed_are_removed(lake, tmp_path):
    def deliver(number):
        shop.drop("m", number, f"id,n\n1,{number}\n")
        lake.make({"id": "integer", "n": "integer"}, **{f"ev_{day(number):%Y%m%d}": [(1, number)]})
        shop.due = number

    shop = Shop(tmp_path, lake.db, lake.schema, "threads: 1")
    shop.write("feeds/m.yml", f"table: {lake['m']}\nkeep_days: 1")
    shop.write("histories/m.yml", "source: raw.m\nunique_key: id")
    shop.write("histories/ev.yml", f"source: table:{lake['ev_*']}\nunique_key: id\nkeep_days: 1")
    shop.step("daily", "select n from {{ get_external_table('raw.m') }} as m")
    for number in (1, 2, 3):
        deliver(number)
    shop.ran()
    deliver(4)

    assert shop.ran() == {name: [day(4)] for name in ("raw.m", "m_history", "ev_history", "daily")}
    assert lake.rows("m", "_day") == Counter((each,) for each in days(3, 4))
    assert [table for table in lake.tables() if table.startswith("ev_2")] == ["ev_20240103", "ev_20240104"]
    assert (shop.ran(), set(shop.grid().values())) == ({}, {"dddd"})
    assert lake.rows("daily", "n") == Counter((n,) for n in range(1, 5))
    for table in ("m_history", "ev_history"):
        assert bag(dayfold.asof(lake[table], day(1), db=lake.db)) == Counter([(1, 1)])
