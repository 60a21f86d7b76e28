"""Posts, as a server on loopback receives them."""

import pytest

import dayfold
from dayfold.alerts import webhook


def kinds(hook):
    """Of the posts since it was last asked."""
    posts, hook.posts = hook.posts, []
    return [[event["kind"] for event in post["events"]] for post in posts]


def test_each_thing_is_posted_once(series, hook):
    def fails():
        for _ in range(2):
            with pytest.raises(dayfold.BadDumpsError):
                series.fold(webhook=hook.url)

    series.write_all("id / 1", None, "id,v / 1,a", "id,v / 1,a / 1,b", "id,v / 1,a")
    fails()
    assert kinds(hook) == [["failure"]]
    series.fold(skip_bad=True, webhook=hook.url)
    assert hook.posts[0]["events"][1].items() >= {"day": "2024-01-03", "column_name": "v", "breaking": False}.items()
    assert kinds(hook) == [["bad_dump", "drift"]]
    series.write(2, "id,v / 1,a")
    series.fold(webhook=hook.url)
    assert kinds(hook) == []
    series.write(6, "id / 1")
    series.write(7, "id,v / 1,a")
    series.fold(webhook=hook.url, dry_run=True)
    series.fold(webhook=hook.url)
    assert kinds(hook) == [["drift", "drift"]]
    assert "s3cret" not in str(series.query("from dayfold_meta.ledger"))


def test_a_failure_that_returns_is_news_again(series, hook):
    series.write(1, "id / 1")
    for key in ("nothing", "id", "nothing"):
        series.query("drop table if exists members_history")
        try:
            series.fold(key, webhook=hook.url)
        except dayfold.DayfoldError:
            assert key == "nothing"
    assert kinds(hook) == [["failure"], ["failure"]]


def test_a_database_that_cannot_be_opened_is_told_of(series, hook):
    series.write(1, "id / 1")
    series.db.write_text("no database" * 1000)
    with pytest.raises(dayfold.EngineError):
        series.fold(webhook=hook.url)
    assert kinds(hook) == [["failure"]]


def test_names_stay_text_in_slack(series, hook):
    series.write_all("id / 1", "id,<!channel> / 1,a")
    dayfold.drift(series.folder, db=series.db, webhook=hook.url, webhook_format="slack")
    assert hook.posts == [{"text": "members: 2024-01-02 &lt;!channel&gt; added", "mrkdwn": False}]


@pytest.mark.parametrize("answer", [500, 302, None])
def test_a_post_that_fails_is_a_warning_and_stays_due(series, hook, caplog, monkeypatch, answer):
    series.write_all("id / 1", "id,v / 1,a")
    hook.answers = [answer, 429]
    with monkeypatch.context() as patched:
        patched.setattr(webhook, "SECONDS", 10 if answer else 0.3)
        dayfold.drift(series.folder, db=series.db, webhook=hook.url)
    assert ("Nothing was posted" in caplog.text, "s3cret" in caplog.text, hook.posts) == (True, False, [])
    hook.answers = [429]
    dayfold.drift(series.folder, db=series.db, webhook=hook.url)
    assert kinds(hook) == [["drift"]]


def test_only_web_addresses_are_taken(series):
    with pytest.raises(dayfold.UsageError, match="not an http") as refusal:
        dayfold.drift(series.folder, db=series.db, webhook="services/s3cret")
    assert "s3cret" not in str(refusal.value)
