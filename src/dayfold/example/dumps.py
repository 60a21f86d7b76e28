"""A made-up shop's exports for January 2024, with the mishaps that real ones have."""

import csv
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

DAYS = [date(2024, 1, 1) + timedelta(offset) for offset in range(31)]
RATES = [
    (day, currency, euros) for day in DAYS[::7] for currency, euros in (("EUR", 1.0), ("GBP", 1.16), ("USD", 0.92))
]

Row = Mapping[str, object]


@dataclass(frozen=True)
class Export:
    table: str
    day: date
    columns: Sequence[str]
    rows: Iterable[Row]

    def write(self, root: Path) -> None:
        path = root / "data" / self.table / f"{self.day:%Y%m%d}" / f"{self.table}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self.columns, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(self.rows)


def members() -> Iterator[Export]:
    """One day is missing, and a column arrives half-way."""
    chance = random.Random(1)
    known: dict[int, dict[str, object]] = {}
    joined = 0
    for offset, day in enumerate(DAYS):
        for _ in range(2 if known else 200):
            joined += 1
            known[joined] = {"member_id": joined, "status": "active", "plan": "basic", "joined_on": day}
        for member in chance.sample(sorted(known), 4) if offset else ():
            known[member] |= chance.choice(
                [{"status": "paused"}, {"status": "active"}, {"plan": "premium"}, {"plan": None}, {"points": offset}]
            )
        if offset % 3 == 2:
            del known[chance.choice(sorted(known))]
        if offset != 9:
            columns = ["member_id", "status", "plan", "joined_on", *(["points"] if offset >= 15 else [])]
            yield Export("members", day, columns, [dict(row) for row in known.values()])


def products() -> Iterator[Export]:
    """One night's export breaks off early."""
    chance = random.Random(2)
    known: dict[int, Row] = {}
    for day in DAYS:
        for _ in range(chance.randrange(6) if known else 150):
            number = max(known, default=0) + 1
            known[number] = {"product_id": number, "name": f"Product {number}", "price": 19.9, "in_stock": True}
        for number in chance.sample(sorted(known), chance.randrange(3, 8 if day.weekday() > 4 else 24)):
            known[number] = {
                **known[number],
                "price": chance.randrange(50, 900) / 10,
                "in_stock": chance.random() < 0.8,
            }
        for number in chance.sample(sorted(known)[:-1], chance.randrange(3)):
            del known[number]
        rows = list(known.values())
        yield Export("products", day, list(rows[0]), rows[:12] if day.day == 18 else rows)


def orders() -> Iterator[Export]:
    """A column is added, and later another is dropped."""
    chance = random.Random(3)
    for day in DAYS:
        columns = ["order_id", "amount", "currency", *["coupon"] * (day.day < 27), *["channel"] * (day.day >= 12)]
        rows = [
            {
                "order_id": day.day * 1000 + number,
                "amount": chance.randrange(500, 20_000) / 100,
                "currency": chance.choice(["EUR", "GBP", "USD"]),
                "coupon": chance.choice(["WINTER", None]),
                "channel": chance.choice(["web", "app"]),
            }
            for number in range(chance.randrange(40, 90))
        ]
        yield Export("orders", day, columns, rows)


def refunds() -> Iterator[Export]:
    """The last day has not come."""
    for day in DAYS[:-1]:
        rows = [{"order_id": day.day * 1000 + number, "euros": 12.5 * number} for number in range(1, 4)]
        yield Export("refunds", day, ["order_id", "euros"], rows)
