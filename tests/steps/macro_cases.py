"""Random histories, a query for each use of the macros, and its rows as plain Python finds them day by day."""

import random
from collections import Counter
from datetime import datetime, time, timedelta
from itertools import groupby

import dayfold
from tests.shop import day

KEYS = [("eu", 1), ("eu", 2), (None, 1), (None, 2), ("us", None), ("eu", None)]
PLANS = [(1,), (2,), (3,)]
META_NAMES = {"dbt_valid_from": "since", "dbt_valid_to": "till", "dbt_is_deleted": "gone", "dbt_scd_id": "version"}
CURRENT = "cast('2099-12-31' as date)"
KEY = {"region": "text", "id": "integer"}
TIMES = "dbt_valid_from, dbt_valid_to"


def midnight(number):
    return datetime.combine(day(number), time.min)


class Histories:
    """`members` and `addresses` describe the same people, and a member points at one of `plans`."""

    def __init__(self, seed, length=12):
        self.random, self.numbers = random.Random(seed), range(1, length + 1)
        self.members = self._dumps(KEYS, [1, 2, 3, None], ["active", "late", None])
        self.addresses = self._dumps(KEYS, ["Oslo", "Rome", None], ["checked", None])
        self.plans = self._dumps(PLANS, [10, 20, None])
        hours = range(0, 24 * (length + 2), 6)
        self.orders = [(n, *self.random.choice(KEYS), midnight(0) + timedelta(hours=h)) for n, h in enumerate(hours)]
        self.orders.append((-1, *KEYS[0], None))

    def _dumps(self, keys, *choices):
        """Some days have no dump. Keys leave and return, often with the values that they had."""
        chance, dumps = self.random.random, {}
        values = {key: [self.random.choice(its) for its in choices] for key in keys}
        for number in self.numbers:
            for row in values.values():
                row[:] = [
                    self.random.choice(its) if chance() < 0.3 else old for old, its in zip(row, choices, strict=True)
                ]
            if (dump := {key: tuple(row) for key, row in values.items() if chance() < 0.75}) and chance() < 0.85:
                dumps[number] = dump
        return dumps

    def fold(self, lake):
        members = {"hard_deletes": "new_record", "meta_names": META_NAMES, "valid_to_current": CURRENT}
        for name, columns, options in (
            ("members", {**KEY, "plan_id": "integer", "status": "text"}, {"key": ["region", "id"], **members}),
            ("addresses", {**KEY, "city": "text", "status": "text"}, {"key": ["id", "region"]}),
            ("plans", {"code": "integer", "price": "integer"}, {"key": "code"}),
        ):
            rows = [(*key, *row, day(n)) for n, dump in getattr(self, name).items() for key, row in dump.items()]
            lake.make({**columns, "dt": "date"}, **{f"{name}_dumps": rows})
            dayfold.fold(f"table:{lake[name]}_dumps", day_column="dt", into=lake[name], db=lake.db, **options)
        lake.make({"n": "integer", **KEY, "ordered_at": "timestamp"}, orders=self.orders)

    def cases(self, lake, members=None):
        """For each name, a query and its rows. `members` is another way to name that history."""
        members, orders = members or repr(lake["members"]), lake["orders"]
        addresses = f"dayfold.history({lake['addresses']!r}, prefix='home_')"
        plans = f"dayfold.history({lake['plans']!r}, on='plan_id')"
        three, middle = f"[{members}, {addresses}, {plans}]", len(self.numbers) // 2
        cities = f"dayfold.history({lake['addresses']!r}, columns='city')"
        on = "{'id': 'o.id', 'region': 'o.region'}"
        wide = f"select region, id, plan_id, status, home_city, home_status, price, {TIMES}"
        return {
            "on_a_day": (
                f"select * from {{{{ dayfold.history_as_of({members}, '{day(middle)}') }}}}",
                self.rows(middle),
            ),
            "just_before": (
                f"select h.* from {{{{ dayfold.history_as_of({members}, '{day(middle - 1)} 23:59') }}}} as h",
                self.rows(middle - 1),
            ),
            "priced": (
                f"""select o.n, m.status, p.price from {orders} as o
                    {{{{ dayfold.join_version({members}, 'm', on={on}, at='o.ordered_at') }}}}
                    {{{{ dayfold.join_version({lake["plans"]!r}, 'p', on='m.plan_id', at='o.ordered_at') }}}}""",
                self.priced(),
            ),
            **{
                f"joined_{how}": (f"{wide} from {{{{ dayfold.join_histories({three}, '{how}') }}}}", self.joined(how))
                for how in ("full", "left", "inner")
            },
            "merged": (f"select * from {{{{ dayfold.join_histories([{cities}]) }}}}", self.cities()),
            "moves": (f"select * from {{{{ dayfold.column_changes({members}, 'plan_id') }}}}", self.moves()),
        }

    def rows(self, number):
        return Counter((*key, *row) for key, row in on_day(self.members, number).items())

    def priced(self):
        found = Counter()
        for n, region, id_, at in self.orders:
            number = (at.date() - day(0)).days if at else 0
            plan, status = on_day(self.members, number).get((region, id_), (None, None))
            found[n, status, *on_day(self.plans, number).get((plan,), (None,))] += 1
        return found

    def joined(self, how):
        def state(key, number):
            member, address = on_day(self.members, number).get(key), on_day(self.addresses, number).get(key)
            plan = member and on_day(self.plans, number).get(member[:1])
            if {"full": member or address, "left": member, "inner": member and address and plan}[how]:
                return (*key, *(member or (None, None)), *(address or (None, None)), *(plan or (None,)))
            return None

        return self._spans(state)

    def cities(self):
        return self._spans(lambda key, n: (row := on_day(self.addresses, n).get(key)) and (key[1], key[0], row[0]))

    def moves(self):
        found = Counter()
        for key in KEYS:
            for number in self.numbers:
                old, new = (on_day(self.members, n).get(key, ())[:1] for n in (number - 1, number))
                if old != new:
                    kind = "changed" if old and new else "added" if new else "removed"
                    found[*key, midnight(number), kind, *(old or [None]), *(new or [None])] += 1
        return found

    def _spans(self, state):
        """A row for each unbroken run of days on which a key has the same state."""
        found = Counter()
        for key in KEYS:
            for row, run in groupby(self.numbers, lambda number, key=key: state(key, number)):
                numbers = list(run)
                end = None if numbers[-1] == self.numbers[-1] else midnight(numbers[-1] + 1)
                found.update([(*row, midnight(numbers[0]), end)] if row else [])
        return found


def on_day(dumps, number):
    return dumps.get(max((each for each in dumps if each <= number), default=None), {})


def zoned_case(lake):
    """Dumps are dated by Tokyo's clock. An instant is read on that clock, and a plain time as it is written."""
    lake.make({"id": "integer", "tier": "text", "dt": "date"}, tokyo_dumps=[(1, "free", day(1)), (1, "pro", day(2))])
    source = f"table:{lake['tokyo_dumps']}"
    dayfold.fold(source, day_column="dt", key="id", into=lake["tokyo"], timezone="Asia/Tokyo", db=lake.db)
    times = [datetime(2024, 1, 1, 14, 59), datetime(2024, 1, 1, 15)]
    rows = [(n, 1, f"{at}+00:00", at, day(n + 1)) for n, at in enumerate(times)]
    lake.make(
        {"n": "integer", "id": "integer", "zoned": "timestamptz", "plain": "timestamp", "dt": "date"}, visits=rows
    )
    joins = (
        f"{{{{ dayfold.join_version({lake['tokyo']!r}, 'by_{at}', 'v.id', 'v.{at}') }}}}"
        for at in ("zoned", "plain", "dt")
    )
    query = f"""select v.n, by_zoned.tier as a, by_plain.tier as b, by_dt.tier as c, h.tier as d
                from {lake["visits"]} as v {" ".join(joins)}
                cross join {{{{ dayfold.history_as_of({lake["tokyo"]!r}, '2024-01-01T15:00Z') }}}} as h"""
    return query, Counter([(0, "free", "free", "free", "pro"), (1, "pro", "free", "pro", "pro")])
