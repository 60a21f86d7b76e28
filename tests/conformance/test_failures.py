"""A run that dies between any two statements leaves the old history or the new, and is simply run again."""

from datetime import date, datetime, timedelta
from itertools import count

import pytest

import dayfold
from dayfold.model.events import Statement
from tests.model import expected

DAYS = [date(2024, 1, 1) + timedelta(n) for n in range(20)]


class Killed(BaseException):
    pass


class Fuse:
    """A listener that lets so many statements through, and then none: not even those that would clean up."""

    def __init__(self, allowed):
        self.allowed, self.sent = allowed, []

    def __call__(self, event):
        if isinstance(event, Statement):
            if len(self.sent) == self.allowed:
                raise Killed
            self.sent.append(event.text)

    @property
    def reached_the_ledger(self):
        return any(text.lstrip().upper().startswith("INSERT") and "ledger" in text.lower() for text in self.sent)


def rows_of(number):
    return [(1, number), (2, 0), *([(3, 0)] if number % 2 else [])]


def history_to(last):
    dumps = {
        datetime.combine(day, datetime.min.time()): [{"id": id_, "n": n} for id_, n in rows_of(number)]
        for number, day in enumerate(DAYS[: last + 1])
    }
    return expected(dumps, ["id"])


@pytest.mark.parametrize("is_first", [True, False], ids=["first", "daily"])
def test_a_failure_between_any_two_statements(db, lake, is_first):
    """Until a killed run has reached the ledger, the next one to be killed is also its rerun."""

    def fold(into, last, **options):
        dayfold.fold(f"table:{lake['m']}", "id", db=db, into=lake[into], day_column="dt", to=DAYS[last], **options)

    rows = [(day, *row) for number, day in enumerate(DAYS) for row in rows_of(number)]
    lake.make({"dt": "date", "id": "integer", "n": "integer"}, m=rows)
    into, last, reruns = "h", 1, 0
    if not is_first:
        fold(into, 0)
    for allowed in count(1):
        try:
            fold(into, last, listener=(fuse := Fuse(allowed)))
            break
        except Killed:
            pass
        if fuse.reached_the_ledger:
            seen = lake.history(into) if into in lake.tables() else None
            assert seen in (None if is_first else history_to(last - 1), history_to(last))
            fold(into, last)
            assert lake.history(into) == history_to(last)
            reruns += 1
            into, last = (f"h{reruns}", last) if is_first else (into, last + 1)
    assert reruns
    assert lake.history(into) == history_to(last)
