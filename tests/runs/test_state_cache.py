"""A question about a history never keeps a run from its file."""

import pytest

import dayfold
from dayfold.runs import state_cache
from tests.shop import Shop


def test_a_count_that_takes_too_long_lets_go_of_the_file(tmp_path, monkeypatch):
    shop = Shop(tmp_path)
    shop.write("histories/m.yml", "{source: data/m, unique_key: id}")
    shop.drop("m", 5, "id\n1\n")
    shop.ran()
    shop.execute(
        "alter table m_history rename to kept",
        "create view m_history as select kept.* from kept, range(1000000000000)",
    )
    monkeypatch.setattr(state_cache, "LONGEST_SECONDS", 0.2)
    with pytest.raises(dayfold.BusyError, match="keep no run waiting"):
        dayfold.churn("m_history", project=tmp_path)
    shop.execute("drop view m_history", "alter table kept rename to m_history")
    assert dayfold.churn("m_history", project=tmp_path).versions == 1
