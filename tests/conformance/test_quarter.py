"""Nights of a project that nobody watches, against a model. The user runs only the commands that messages give.

DAYFOLD_TEST_NIGHTS=92 makes it a quarter.
"""

import os
import re
import shlex
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from tests.drift.conftest import hook  # noqa: F401
from tests.shop import Shop

FIRST = date(2024, 3, 22)  # a Friday
SHORT_DAY = date(2024, 3, 31)  # It had no 02:00 in Berlin.
EASTER = (date(2024, 3, 29), date(2024, 4, 1))
NIGHTS = int(os.environ.get("DAYFOLD_TEST_NIGHTS", "12"))
EDITS = (5, 50)  # the nights before which the total of `edited` gets a new factor


@dataclass
class Feed:
    """A vendor, and what dayfold should make of it. Days are numbered from FIRST, and each is due in its own night."""

    options: str
    is_on: object = lambda day: True
    delay: object = lambda number: 0  # in nights, or None for never
    is_bad: object = lambda number: False  # until it is corrected, two nights later
    stored: dict = field(default_factory=dict)
    absent: set = field(default_factory=set)
    failed: set = field(default_factory=set)
    total: int | None = None

    def sent_in(self, night):
        """The numbers and values of the files that come before this night's run."""
        for number in (n for n in range(night + 1) if self.is_on(FIRST + timedelta(n))):
            if self.delay(number) == night - number:
                yield number, "many" if self.is_bad(number) else number + 1
            elif self.is_bad(number) and night == number + 2:
                yield number, number + 1
            elif "sent again" in self.options and night == number + 3 and number % 5 == 0:
                yield number, number + 1000


def vendors():
    def weekday(day):
        return day.weekday() < 5

    return {
        "edited": Feed("calendar: daily"),
        "guessed": Feed("", delay=lambda n: 2 * (n % 30 == 9)),
        "slow": Feed("calendar: daily", delay=lambda n: 3 * (n % 20 == 3)),
        "bad": Feed("calendar: daily", is_bad=lambda n: n % 25 == 7),
        "again": Feed("calendar: daily  # sent again"),
        "dead": Feed("calendar: daily", delay=lambda n: 0 if n < 70 else None),
        "lossy": Feed("calendar: weekdays", weekday, lambda n: None if n % 28 == 4 else 0),
        "bank": Feed(
            f"calendar: weekdays\nholidays: [{EASTER[0]}, {EASTER[1]}]", lambda d: weekday(d) and d not in EASTER
        ),
        "weekly": Feed("calendar: weekly", lambda day: day.weekday() == 4, lambda n: 2 * (n % 28 == 7)),
        "monthly": Feed("calendar: monthly", lambda day: day.day == 22, lambda n: 4 * (n == 31)),
        "twice": Feed("calendar: '0 0 * * 2,5'", lambda day: day.weekday() in (1, 4)),
        "hourly": Feed("calendar: hourly\ndrops: add", delay=lambda n: n % 15 == 2),
    }


def send(shop, name, number, value, hours=range(24)):
    """Returns what the day then adds to the total."""
    day = FIRST + timedelta(number)
    hours = [hour for hour in hours if (day, hour) != (SHORT_DAY, 2)] if name == "hourly" else [0]
    for hour in hours:
        path = f"data/{name}/{day}T{hour:02}00.csv" if name == "hourly" else f"data/{name}/{day}.csv"
        shop.write(path, f"hour,n\n{hour},{value}\n")
    return value * len(hours)


def deliver(shop, name, feed, night):
    """Send the night's files. Returns the alerts that should follow."""
    alerts = set()
    if name == "hourly":
        send(shop, name, night + 1, night + 2, range(6))
    is_due = feed.is_on(FIRST + timedelta(night))
    for number, value in feed.sent_in(night):
        added = send(shop, name, number, value)
        is_due = is_due and number != night
        if value == "many":
            feed.failed.add(number)
            continue
        alerts |= {("arrived", name, number)} if number in feed.absent else set()
        feed.stored[number] = added
        feed.absent.discard(number)
        feed.failed.discard(number)
    if is_due:
        feed.absent.add(night)
        alerts.add(("late", name, night))
    return alerts


def skip_as_told(shop, now, name):
    status = dayfold.status(f"raw.{name}", project=shop.root, now=now)
    for stretch in (it for it in status.nodes[0].stretches if it.state == "late"):
        words = shlex.split(re.search("`dayfold (skip .*?)`", stretch.reason)[1])
        assert CliRunner().invoke(main, [*words, "--project", str(shop.root)]).exit_code == 0


@pytest.mark.engines("duckdb", "postgres")
def test_each_night_ends_as_the_model_says(lake, tmp_path, hook, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DAYFOLD_WEBHOOK", hook.url)
    shop, feeds = Shop(tmp_path, lake.db, lake.schema, "timezone: Europe/Berlin"), vendors()
    for name, feed in feeds.items():
        shop.write(f"feeds/{name}.yml", f"{feed.options}\npath: {name}/\ndue: '06:00'\ntypes: {{n: integer}}")
        shop.step(f"{name}_total", f"select sum(n) as n from {{{{ ref('raw.{name}') }}}}", "table")
    for night in range(NIGHTS):
        now, factor = (
            datetime(*(FIRST + timedelta(night + 1)).timetuple()[:3], 6, 30),
            1 + sum(e <= night for e in EDITS),
        )
        shop.step("edited_total", f"select {factor} * sum(n) as n from {{{{ ref('raw.edited') }}}}", "table")
        alerts = {alert for name, feed in feeds.items() for alert in deliver(shop, name, feed, night)}
        wanted = max(2 if feed.failed else bool(feed.absent) for feed in feeds.values())
        hook.posts = []

        result = shop.run(now=now)
        statuses = result.exit_status, dayfold.status(project=shop.root, now=now).exit_status
        assert statuses == ((0, 75, 1)[wanted],) * 2, night
        events = [event for post in hook.posts for event in post["events"]]
        told = [e for e in events if e["kind"] in ("late", "arrived")]
        assert sorted((e["kind"], e["node"], e["day"]) for e in told) == sorted(
            (kind, f"raw.{name}", str(FIRST + timedelta(number))) for kind, name, number in alerts
        ), night
        assert [e["node"] for e in events if e not in told] == ["raw.bad"] * feeds["bad"].is_bad(night), night
        for name, feed in feeds.items():
            if not (feed.absent or feed.failed):
                feed.total = sum(feed.stored.values()) * (factor if name == "edited" else 1)
            assert shop.rows(f"{name}_total", "n") == {(feed.total,): 1}, (night, name)

        for name in ("dead", "lossy") if night % 7 == 6 else ():
            skip_as_told(shop, now, name)
            feeds[name].absent.clear()
