"""The planner on its own: a ledger's entries and the inputs' fingerprints in, each day's state out."""

from datetime import datetime

import pytest

from dayfold.guards import held_replacement
from dayfold.ledger import Entry, Record, Status
from dayfold.model.days import DaySelection
from dayfold.planning import DayState, plan, plan_dumps
from dayfold.sources import Dump, Part

DAYS = [datetime(2024, 1, number) for number in range(1, 5)]
DAY = DAYS[0]


def record_of(story):
    """`done:a held:b` is a day that was stored from the input a, and whose input b was then held."""
    steps = (word.split(":") for word in story.split())
    return Record("t", entries=tuple(Entry(DAY, Status(status), fingerprint) for status, fingerprint in steps))


@pytest.mark.parametrize(
    ("story", "now", "state", "is_to_do"),
    [
        ("", "a", "NEW", True),
        ("done:a", "a", "UNCHANGED", False),
        ("done:a", "b", "CHANGED", True),
        ("held:a", "a", "HELD", False),
        ("held:a", "b", "NEW", True),
        ("done:a held:b", "b", "HELD", False),
        ("done:a held:b", "a", "UNCHANGED", False),
        ("done:a held:b", "c", "CHANGED", True),
        ("done:a failed:b", "b", "FAILED", True),
        ("done:a failed:b", "a", "UNCHANGED", False),
        ("failed:a done:a", "a", "UNCHANGED", False),
        ("done:a retracted:a", "a", "RETRACTED", False),
        ("done:a retracted:a", "b", "NEW", True),
        ("done:a retracted:a failed:a", "a", "RETRACTED", False),
        ("done:a retracted:a checked:b", "b", "RETRACTED", False),
        ("done:a checked:b", "b", "UNCHANGED", False),
        ("done:a checked:b done:c", "b", "CHANGED", True),
        ("done:a confirmed:b", "b", "UNCHANGED", False),
        ("done:a dropped:", "a", "NEW", True),
    ],
)
def test_a_day_stands_as_its_entries_say(story, now, state, is_to_do):
    planned = plan({DAY: now}, record_of(story).days, DaySelection())
    assert planned.states == {DAY: DayState[state]}
    assert planned.todo == [DAY] * is_to_do


@pytest.mark.parametrize(
    ("story", "accepted", "forced", "retried"),
    [("done:a", False, True, False), ("held:a", True, True, True), ("done:a retracted:a", True, False, False)],
)
def test_what_makes_a_settled_day_be_done_again(story, accepted, forced, retried):
    def is_to_do(selection, **options):
        return bool(plan({DAY: "a"}, record_of(story).days, selection, **options).todo)

    assert is_to_do(DaySelection.parse(accept=DAY.date())) == accepted
    assert is_to_do(DaySelection.parse(force=True)) == forced
    assert is_to_do(DaySelection(), retry_held=True) == retried


@pytest.mark.parametrize(
    ("given", "numbers"),
    [
        ({}, [1, 2, 3, 4]),
        ({"day": "20240102..20240103"}, [2, 3]),
        ({"latest": True}, [4]),
        ({"from_": "2024-01-04", "accept": "2024-01-01"}, [1, 4]),
    ],
)
def test_only_selected_days_are_planned(given, numbers):
    planned = plan(dict.fromkeys(DAYS, "a"), Record("t").days, DaySelection.parse(**given))
    assert [day.day for day in planned.todo] == numbers


def test_a_replacement_that_would_lose_data_is_read_again_only_when_accepted():
    whole = Dump(DAY, (Part("eu.csv", "1"), Part("jp.csv", "1")), "here")
    short = Dump(DAY, whole.parts[:1], "here")
    entries = (Entry(DAY, Status.DONE, whole.fingerprint), held_replacement(short, short.fingerprint, "it lacks jp."))
    record = Record("t", entries=entries)
    again = plan_dumps([short], record, DaySelection(force=True), retry_held=True)
    assert (again.todo, again.incomplete, again.entries) == ([], [DAY], [])
    assert plan_dumps([short], record, DaySelection.parse(accept=DAY.date())).todo == [short]
    assert plan_dumps([whole], record, DaySelection()).unchanged == [DAY]
