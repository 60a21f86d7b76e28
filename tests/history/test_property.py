"""A state machine delivers, corrects, retracts and deletes dumps. After each step the table must equal the model's.

Each set of options gets one sequence. DAYFOLD_TEST_SEEDS=200 gives it 200 longer ones, and also shrinks a sequence
that fails, which takes minutes.
"""

import os
import random
import sys
import tempfile
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import hypothesis
import pytest
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import dayfold
from tests import model
from tests.series import Series, day

OPTIONS = {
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
KEYS = [(1, "a"), (2, "a"), (3, "x|y"), (4, "b"), (5, "a")]
AMOUNTS = ["", "1", "2", "1.0", "2.50", "-3"]
FORMATS = ["csv", "json", "parquet"]
FAULTS = ["duplicate key", "NULL key", "empty", "unparsable"]
UNPARSABLE = {"csv": b'id,state\n1,"on\n2,off,off,off\n', "json": b'[{"id": 1, "state": ', "parquet": b"PAR1 cut short"}
DAYS = 16


@dataclass(frozen=True)
class Delivery:
    """How a dump arrives."""

    format: str = "csv"
    fault: str | None = None
    renamed: bool = False  # the column `state` is called `status`


@dataclass(frozen=True)
class Dump:
    rows: list[dict[str, str]]  # one for each key, with cells as a CSV file has them
    delivery: Delivery


def shortest(amount):
    return amount if amount in ("", "n/a") else f"{Decimal(amount).normalize():f}"


def respelled(rows):
    return [row | {"amount": shortest(row["amount"])} if "amount" in row else row for row in rows]


def typed(rows, amount_is_text):
    readers = {"id": int, "seq": int, "at": datetime.fromisoformat, "amount": str if amount_is_text else Decimal}
    return [{name: readers.get(name, str)(text) if text else None for name, text in row.items()} for row in rows]


def has_text_amount(rows):
    return any(row.get("amount") == "n/a" for row in rows)


def loses_data(old, new, lossless):
    """Whether a replacement only takes rows away, empties a column, or takes a file away together with rows."""

    def contents(dump):
        return {frozenset(cell for cell in row.items() if cell[1]) for row in respelled(dump.rows)}

    def filled(dump):
        return {name for row in contents(dump) for name, _ in row}

    # A history that does not hold every value cannot always tell that a smaller dump also corrects a row.
    lost_file = (old.delivery.format != new.delivery.format or not lossless) and len(new.rows) < len(old.rows)
    return contents(new) < contents(old) or bool(filled(old) - filled(new)) or lost_file


class Producer:
    """The source system, whose rows change a little from day to day."""

    def __init__(self, chance, keys, text_amounts, numbers_rows):
        self.chance, self.text_amounts, self.numbers_rows = chance, text_amounts, numbers_rows
        self.table = {key: {"state": "on", "amount": "1", "note": "", "at": "2023-12-01 00:00:00"} for key in keys}

    def next_rows(self, number):
        chance = self.chance
        for values in self.table.values():
            if chance.random() < 0.3:
                column = chance.choice(["state", "state", "amount", "note"])
                values[column] = chance.choice(AMOUNTS if column == "amount" else ["", "on", "off"])
            if chance.random() < 0.3:
                moved = day(number) + timedelta(hours=chance.choice([-1, -1, -5, -24, -100, 5, 30]))
                values["at"] = "" if chance.random() < 0.15 else str(moved)
        columns = ["id", "part", "state", "at", *(name for name in ("amount", "note") if chance.random() < 0.85)]
        columns += ["seq"] if self.numbers_rows else []
        present = [key for key in self.table if chance.random() < 0.8] or KEYS[:1]
        rows = [{"id": str(key[0]), "part": key[1], "seq": "2", **self.table[key]} for key in present]
        if self.text_amounts and chance.random() < 0.08:
            rows[0]["amount"] = "n/a"
        return [{column: row[column] for column in columns} for row in rows]

    def export(self, series, number, dump):
        """Write the dump's file, with the repeated and outdated rows that dayfold has to leave out."""
        chance, delivery = self.chance, dump.delivery
        name, some = f"part.{delivery.format}", chance.choice(dump.rows)
        rows = [*dump.rows, *dump.rows[: chance.randrange(2)]]
        if self.numbers_rows and chance.random() < 0.5:
            rows.append(some | {"state": "outdated", "seq": chance.choice(["1", ""])})
        if delivery.fault == "duplicate key":
            rows.append(some | {chance.choice([column for column in ("state", "note") if column in some]): "other"})
        elif delivery.fault == "NULL key":
            rows.append(some | {"id": "", "part": ""})
        elif delivery.fault == "empty":
            rows = []
        if delivery.format != "csv":
            rows = typed(rows, has_text_amount(rows))
        headers = {"status" if delivery.renamed and c == "state" else c: c for c in chance.sample([*some], len(some))}
        rows = [{header: row[column] for header, column in headers.items()} for row in chance.sample(rows, len(rows))]
        series.write_rows(number, list(headers), rows, name)
        if delivery.fault == "unparsable":
            series.path(number, name).write_bytes(UNPARSABLE[delivery.format])


good_deliveries = st.builds(Delivery, st.sampled_from(FORMATS), st.none(), st.booleans())
bad_deliveries = st.builds(Delivery, st.sampled_from(FORMATS), st.sampled_from(FAULTS), st.booleans())
batches = st.lists(good_deliveries, min_size=1, max_size=4)
picks = st.integers(0, DAYS)


def picked(numbers, pick):
    return sorted(numbers)[pick % len(numbers)]


class HistoryMachine(RuleBasedStateMachine):
    def __init__(self, setting, days=DAYS):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.series, self.days = Series(Path(self.directory.name)), days
        self.options, self.lossless = dict(OPTIONS[setting]), setting in LOSSLESS
        self.on_disk, self.folded = {}, {}  # dumps by the number of their day
        self.pending = set()  # days whose file no fold has dealt with yet
        self.rereadable = set()  # folded days whose file is still the one that was folded
        self.held = set()
        self.retracted = {}  # the bytes that stay out, by day
        self.amount_is_text = self.amount_is_standard = False

    @initialize(
        # The filter passes over the simplest sequence, which Hypothesis always tries first.
        seed=st.integers(0, 2**32).filter(bool),
        composite_key=st.booleans(),
        keep_latest=st.booleans(),
        loses_dumps=st.booleans(),
        backlog=st.lists(good_deliveries, min_size=2, max_size=5),
    )
    def start(self, seed, composite_key, keep_latest, loses_dumps, backlog):
        self.key = ["id", "part"] if composite_key else ["id"]
        if keep_latest:
            self.options["keep_latest_by"] = "seq"
        self.loses_dumps = self.lossless or loses_dumps
        # Only a lossless history promises anything of a column that becomes text while dumps are gone.
        text_amounts = self.lossless or not self.loses_dumps
        keys = [*KEYS, (1, "")] if composite_key else KEYS
        self.producer = Producer(random.Random(seed), keys, text_amounts, numbers_rows=keep_latest)
        self.coming = {number: self.producer.next_rows(number) for number in range(1, self.days + 1)}
        for number, delivery in zip(range(2, self.days, 2), backlog, strict=False):
            self.deliver(number, delivery)

    def new_days(self):
        return [number for number in self.coming if number > max({*self.on_disk, *self.folded}, default=0)]

    @precondition(new_days)
    @rule(batch=batches)
    def next_dumps_arrive(self, batch):
        for number, delivery in zip(self.new_days(), batch, strict=False):
            self.deliver(number, delivery)
        self.fold()

    @rule(batch=st.dictionaries(st.integers(1, DAYS), good_deliveries, min_size=1, max_size=4))
    def dumps_arrive_in_any_order(self, batch):
        for number, delivery in batch.items():
            self.deliver(number, delivery)
        self.fold()

    @rule(pick=picks, delivery=good_deliveries)
    def a_dump_is_corrected(self, pick, delivery):
        self.deliver(picked({*self.on_disk, *self.folded, *self.retracted} or {1}, pick), delivery)
        self.fold()

    @rule(pick=picks, delivery=bad_deliveries, skip_bad=st.booleans())
    def a_bad_dump_arrives(self, pick, delivery, skip_bad):
        """A bad dump in the place of a folded one is one more way to lose that."""
        spared = () if self.loses_dumps else self.folded
        self.deliver(picked({*range(1, self.days + 2)}.difference(spared), pick), delivery)
        self.fold(skip_bad)

    @precondition(lambda self: len(self.folded) > 1 and (self.loses_dumps or not self.pending))
    @rule(pick=picks)
    def a_day_is_retracted(self, pick):
        number = picked(self.folded, pick)
        try:
            self.series.call(dayfold.retract, day(number).date())
        except dayfold.DayfoldError as error:
            self.check_refused_repair(error)
        else:
            self.retracted[number] = None if number in self.pending else self.content(number)
            self.held.discard(number)
            self.rereadable.discard(number)
            del self.folded[number]
            self.settle_amounts(replaces=True)
        self.check_table()

    @precondition(lambda self: self.loses_dumps and self.rereadable)
    @rule(count=st.integers(1, 3), pick=picks, delivery=good_deliveries)
    def old_dumps_are_deleted(self, count, pick, delivery):
        """A deletion shows only in a later fold, so another dump arrives."""
        for number in sorted(self.on_disk)[:count]:
            self.delete(number)
        self.deliver(pick + 1, delivery)
        self.fold()

    def teardown(self):
        with self.directory:
            if self.folded and not sys.exception():
                for number in sorted(self.pending):  # `verify` would report these as different from the history
                    self.delete(number)
                assert self.series.call(dayfold.verify).problems == []

    def deliver(self, number, delivery):
        rows = self.coming.pop(number, None) or self.producer.next_rows(number)
        if number in self.on_disk:
            self.delete(number)
        # JSON and Parquet hold a number, and not the way in which it was written.
        self.on_disk[number] = Dump(rows if delivery.format == "csv" else respelled(rows), delivery)
        self.producer.export(self.series, number, self.on_disk[number])
        if self.content(number) != self.retracted.get(number):
            self.pending.add(number)

    def content(self, number):
        return b"".join(path.read_bytes() for path in self.series.path(number).parent.glob("*"))

    def delete(self, number):
        self.series.delete(number)
        del self.on_disk[number]
        self.pending.discard(number)
        self.rereadable.discard(number)

    def fold(self, skip_bad=None):
        """By default, bad dumps that stopped the last fold are skipped."""
        bad = {number for number in self.pending if self.on_disk[number].delivery.fault}
        good = {number: self.on_disk[number] for number in self.pending - bad}
        skip_bad = bool(bad) if skip_bad is None else skip_bad
        replaced = {n: (self.folded[n], dump) for n, dump in good.items() if n in self.folded}
        accept = [day(n).date() for n, pair in replaced.items() if loses_data(*pair, self.lossless)]
        rename = {"status": "state"} if any(dump.delivery.renamed for dump in good.values()) else None
        try:
            self.series.fold(self.key, skip_bad=skip_bad, accept=accept, rename=rename, **self.options)
        except dayfold.BadDumpsError as error:
            assert not skip_bad and bad - self.held
            named = {n for n in bad if n not in self.folded or self.on_disk[n].delivery.fault != "empty"}
            assert {day(n) for n in named} <= {dump.day for dump in error.bad} <= {day(n) for n in bad | self.held}
        except dayfold.NewestHeldError:
            self.commit(good, bad, skip_bad)
            assert self.is_behind()
        except dayfold.UsageError as error:
            assert "amount" in str(error) and "check_cols" in self.options and not self.folded
            assert not any("amount" in dump.rows[0] for dump in good.values())
        except dayfold.DayfoldError as error:
            self.check_refused_repair(error)
            for number in good:
                self.delete(number)
        else:
            self.commit(good, bad, skip_bad)
            assert not self.is_behind()
        self.check_table()

    def commit(self, good, bad, skip_bad):
        emptied = {n for n in bad & self.folded.keys() if self.on_disk[n].delivery.fault == "empty"}
        assert skip_bad or bad <= self.held | emptied
        replaces = bool(good.keys() & self.folded.keys())
        self.folded |= good
        self.rereadable |= good.keys()
        self.held = (self.held - good.keys()) | bad
        self.retracted = {number: kept for number, kept in self.retracted.items() if number not in self.pending}
        self.pending = set()
        self.settle_amounts(replaces)

    def is_behind(self):
        newest = max(self.on_disk)
        return newest in self.held and newest >= max(self.folded, default=0)

    def settle_amounts(self, replaces):
        """When `amount` is text, numbers take their shortest spelling if some cannot be reread, or came as Parquet.

        It turns back when the text has left and every dump with an amount can be reread.
        """
        filled = {n: dump for n, dump in self.folded.items() if any(row.get("amount") for row in dump.rows)}
        gone = filled.keys() - self.rereadable
        if any(has_text_amount(dump.rows) for dump in self.folded.values()):
            is_written = any(d.delivery.format != "parquet" and "amount" in d.rows[0] for d in self.folded.values())
            is_typed = any(d.delivery.format == "parquet" and not has_text_amount(d.rows) for d in filled.values())
            self.amount_is_standard |= not self.amount_is_text if gone else is_written and is_typed
            self.amount_is_text = True
        elif replaces and not gone:
            self.amount_is_text = self.amount_is_standard = False

    def check_refused_repair(self, error):
        if self.lossless or self.folded.keys() <= self.rereadable or "dumps that are gone" not in str(error):
            raise error

    def check_table(self):
        options = self.options
        tracked = ["part", "state", "amount", "note"] if "ignore_cols" in options else options.get("check_cols")
        spelled = {n: respelled(d.rows) if self.amount_is_standard else d.rows for n, d in self.folded.items()}
        expected = model.expected(
            {day(number): typed(rows, self.amount_is_text) for number, rows in spelled.items()},
            self.key,
            tracked=tracked,
            hard_deletes=options.get("hard_deletes", "invalidate"),
            updated_at=options.get("updated_at"),
            by_timestamp="updated_at" in options and "check_cols" not in options,
        )
        has_table = self.folded or "members_history" in self.series.tables()
        assert (self.series.stored() if has_table else []) == expected


@pytest.mark.parametrize("setting", OPTIONS)
def test_any_sequence_of_dumps_gives_the_models_history(setting):
    @hypothesis.seed(setting)  # `derandomize` would give every set of options the same sequences
    def machine():
        return HistoryMachine(setting)

    long_run = os.environ.get("DAYFOLD_TEST_SEEDS")
    settings = hypothesis.settings(
        max_examples=int(long_run or 1),
        stateful_step_count=12 if long_run else 8,
        phases=[Phase.generate, Phase.shrink] if long_run else [Phase.generate],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_state_machine_as_test(machine, settings=settings)


@pytest.mark.parametrize("setting", ["default", "new_record", "check_cols", "timestamp"])
def test_more_dumps_than_one_chunk(setting):
    """A chunk has 62 dumps. Here 64 are folded, then 64 more arrive between them, and then one is retracted."""
    machine, chance = HistoryMachine(setting, days=128), random.Random(setting)
    machine.start(setting, composite_key=setting == "new_record", keep_latest=False, loses_dumps=False, backlog=[])
    for first in (1, 2):
        for number in range(first, 129, 2):
            fault = "duplicate key" if number == 126 else None
            machine.deliver(number, Delivery(chance.choices(FORMATS, [4, 1, 12])[0], fault))
        machine.fold()
    machine.a_day_is_retracted(pick=61)
    assert len(machine.folded) == 126
    machine.teardown()
