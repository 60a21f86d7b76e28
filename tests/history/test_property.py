"""Random series, arriving in random order and batches, held to the plain-Python model after every run."""

import random
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

import dayfold
from tests import model
from tests.series import day

SETTINGS = {
    "default": {},
    "new_record": {"hard_deletes": "new_record"},
    "ignore": {"hard_deletes": "ignore"},
    "check_cols": {"check_cols": ["state", "amount"]},
    "ignore_cols_new_record": {"ignore_cols": ["at"], "hard_deletes": "new_record"},
    "timestamp": {"updated_at": "at"},
    "timestamp_new_record": {"updated_at": "at", "hard_deletes": "new_record"},
    "timestamp_ignore": {"updated_at": "at", "hard_deletes": "ignore"},
    "check_updated_at": {"updated_at": "at", "check_cols": ["state", "amount"]},
}
LOSSLESS = ("default", "new_record")
KEYS = [(1, "a"), (1, ""), (2, "a"), (3, "x|y"), (4, "b"), (5, "a")]


class World:
    """The dumps as their producer has them, on disk, and as dayfold should hold them."""

    def __init__(self, series, setting, seed, days):
        self.series, self.chance, self.options = series, random.Random(f"{setting}{seed}"), SETTINGS[setting]
        self.lossless = setting in LOSSLESS
        self.deletes_dumps = self.lossless or seed % 2
        # Only a lossless history promises anything of a column that becomes text while dumps are gone.
        self.amounts = ["", "1", "2", "1.0", "2.50", "-3", *(["n/a"] * (self.lossless or not self.deletes_dumps))]
        self.key = ["id", "part"] if seed % 3 == 0 else ["id"]
        self.keys = [key for key in KEYS if len(self.key) == 2 or key != (1, "")]
        self.state = {key: {"state": "on", "amount": "1", "note": "", "at": "2023-12-01 00:00:00"} for key in self.keys}
        self.coming = {number: self.next_dump(number) for number in range(1, days) if self.chance.random() < 0.9}
        self.on_disk, self.pending, self.folded, self.is_text = set(), {}, {}, False

    def next_dump(self, number):
        chance = self.chance
        for values in self.state.values():
            if chance.random() < 0.3:
                column = chance.choice(["state", "state", "amount", "note"])
                values[column] = chance.choice(self.amounts[:6] if column == "amount" else ["", "on", "off"])
            if chance.random() < 0.3:
                moved = day(number) + timedelta(hours=chance.choice([-1, -1, -5, -24, -100, 5, 30]))
                values["at"] = "" if chance.random() < 0.15 else str(moved)
        columns = ["id", "part", "state", "at", *(name for name in ("amount", "note") if chance.random() < 0.85)]
        present = [key for key in self.keys if chance.random() < 0.8] or self.keys[:1]
        rows = [{"id": str(key[0]), "part": key[1], **self.state[key]} for key in present]
        if chance.random() < 0.08:
            rows[0]["amount"] = self.amounts[-1]
        return [{column: row[column] for column in columns} for row in rows]

    def deliver(self, number, rows):
        columns = self.chance.sample(list(rows[0]), len(rows[0]))
        self.series.write_rows(number, columns, [*rows, *rows[: self.chance.randrange(2)]])
        self.on_disk.add(number)
        self.pending[number] = rows

    def step(self, most):
        chance, roll = self.chance, self.chance.random()
        if roll < 0.15 and len(self.folded) > 1:
            number = chance.choice(sorted(self.folded))
            return self.run(lambda: self.series.call(dayfold.retract, day(number).date()), removed=number)
        if roll < 0.35 and self.folded:
            number = chance.choice(sorted(self.folded))
            self.deliver(number, self.next_dump(number))
        order = sorted(self.coming) if chance.random() < 0.6 else chance.sample(sorted(self.coming), len(self.coming))
        for number in order[: chance.randint(1, most)]:
            self.deliver(number, self.coming.pop(number))
        return self.run(lambda: self.series.fold(self.key, **self.options))

    def run(self, action, removed=None):
        arrived, self.pending = self.pending, {}
        try:
            action()
        except dayfold.DayfoldError as error:
            if "which no dump has" in str(error):
                self.pending = arrived
                return
            assert not self.lossless and self.folded.keys() - self.on_disk and "dumps that are gone" in str(error)
            for number in arrived:
                self.delete(number)
        else:
            self.accept(arrived, removed)
        assert self.series.stored() == self.expected()
        if self.deletes_dumps and self.chance.random() < 0.4:
            for number in sorted(self.on_disk)[: self.chance.randint(1, 3)]:
                self.delete(number)

    def delete(self, number):
        self.series.delete(number)
        self.on_disk.remove(number)

    def accept(self, arrived, removed):
        replaces = removed or arrived.keys() & self.folded.keys()
        self.folded = {number: rows for number, rows in (self.folded | arrived).items() if number != removed}
        gone = [row for number in self.folded.keys() - self.on_disk for row in self.folded[number] if row.get("amount")]
        if any(row.get("amount") == "n/a" for rows in self.folded.values() for row in rows):
            for row in [] if self.is_text else gone:
                row["amount"] = f"{Decimal(row['amount']).normalize():f}"
            self.is_text = True
        elif replaces and not gone:
            self.is_text = False

    def expected(self):
        readers = {"id": int, "at": datetime.fromisoformat, "amount": str if self.is_text else Decimal}
        dumps = {
            day(number): [{name: readers.get(name, str)(text) for name, text in row.items() if text} for row in rows]
            for number, rows in self.folded.items()
        }
        tracked = ["part", "state", "amount", "note"] if "ignore_cols" in self.options else None
        return model.expected(
            dumps,
            self.key,
            tracked=self.options.get("check_cols", tracked),
            hard_deletes=self.options.get("hard_deletes", "invalidate"),
            updated_at=self.options.get("updated_at"),
            by_timestamp="updated_at" in self.options and "check_cols" not in self.options,
        )


def play(world, most):
    while world.coming:
        world.step(most)
    assert world.series.call(dayfold.verify).problems == []


@pytest.mark.parametrize("setting", SETTINGS)
def test_any_order_and_batching_gives_the_models_history(series, setting, seed):
    play(World(series, setting, seed, days=16), most=4)


@pytest.mark.parametrize("setting", ["default", "new_record", "check_cols", "timestamp"])
def test_more_dumps_than_one_chunk(series, setting, seed):
    play(World(series, setting, seed, days=220), most=140)
