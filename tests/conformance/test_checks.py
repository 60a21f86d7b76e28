"""Declared checks hold the days of a feed, a history and a step on every engine."""

from collections import Counter

import dayfold
from tests.shop import Shop, day

FEED = """checks:
  - not_null: id, Unit Price
  - unique: id
  - unique: [id, status]
  - accepted_values: {status: [open, "it's"], Unit Price: [1.50, 2, 30], ok: [true]}
  - row_count: {min: 2}
  - sql: select id from {{ this }} as t where t.id > 3; -- large
    severity: warn
"""
HISTORY = """source: raw.orders
unique_key: id
checks:
  - not_null: status
  - unique: Unit Price
  - max_removed: 0
  - max_changed: 50%
  - sql: select * from {{ this }} where id > 4
"""


def results(shop, node, number):
    attempt = dayfold.attempts(node, day(number), project=shop.root)[-1]
    return {check["name"]: check["rows"] for check in attempt.checks if check["result"] != "passed"}, attempt.reason


def test_checks_hold_a_day_of_each_kind_of_node_until_it_is_accepted(lake, tmp_path):
    shop, header = Shop(tmp_path, lake.db, lake.schema), "id,status,Unit Price,ok\n"
    shop.write("feeds/orders.yml", FEED)
    shop.write("histories/orders.yml", HISTORY)
    query = "select id, status from {{ ref('raw.orders', operation='partition_run_id') }} as o"
    shop.step("open", query, checks=[{"unique": "status"}, {"not_null": "id"}])
    shop.drop("orders", 1, header + "1,open,1.5,true\n2,it's,2,true\n")
    shop.drop("orders", 2, header + "1,open,1.5,true\n1,open,7,true\n,lost,2,false\n")
    shop.drop("orders", 3, header + "1,open,2,true\n4,open,2,true\n5,it's,30,true\n")
    shop.due = 3

    assert shop.run().exit_status == 1
    assert lake.rows("orders", "_day") == Counter({(day(1),): 2, (day(3),): 3})
    assert lake.rows("orders_history", "id") == lake.rows("open", "id") == Counter([(1,), (2,)])
    failed, reason = results(shop, "raw.orders", 2)
    assert failed == {
        "not_null(id, Unit Price)": 1,
        "unique(id)": 1,
        "unique(id, status)": 1,
        "accepted_values(status)": 1,
        "accepted_values(Unit Price)": 1,
        "accepted_values(ok)": 1,
    }
    assert "status='lost', id=null" in reason.lower()
    assert results(shop, "raw.orders", 3)[0] == {"sql": 2}
    assert results(shop, "orders_history", 3)[0] == {"unique(Unit Price)": 1, "max_removed": 1, "sql": 1}
    assert results(shop, "open", 3)[0] == {"unique(status)": 1}

    shop.run(accept=day(3))
    assert lake.rows("orders_history", "id") == Counter([(1,), (1,), (2,), (4,), (5,)])
    assert lake.rows("open", "id") == Counter([(1,), (1,), (2,), (4,), (5,)])
    assert shop.grid()["raw.orders"] == "dhd"
