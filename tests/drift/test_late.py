"""Late days, as a server on loopback hears of them."""

import dayfold
from tests.shop import Shop, day


def test_a_late_day_is_posted_once_and_again_when_it_arrives(tmp_path, hook, monkeypatch):
    monkeypatch.setenv("DAYFOLD_WEBHOOK", hook.url)
    shop = Shop(tmp_path)
    shop.write("feeds/a.yml", "{}")
    shop.step("one", "select * from {{ ref('raw.a', days_back=1) }}")

    def told(due, *numbers, **options):
        shop.due, hook.posts = due, []
        for number in numbers:
            shop.drop("a", number, "n\n1\n")
        shop.run(**options)
        return [event["text"] for post in hook.posts for event in post["events"]]

    assert told(3, 1, 2) == []
    assert told(5) == ["raw.a, 2024-01-03 to 2024-01-04: late."]
    assert told(5, day=day(1)) == told(5) == told(5, 5) == []
    assert told(5, 3) == ["raw.a, 2024-01-03: arrived."]
    dayfold.skip("a", day(4), why="closed", project=shop.root)
    assert told(5) == []
    assert told(5, 4) == ["raw.a, 2024-01-04: arrived."]
