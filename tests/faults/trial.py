"""A small project whose input keeps changing, with a model of what its tables must hold before and after a change."""

import gzip
import random
from collections import Counter, defaultdict
from datetime import datetime, time

import dayfold
from dayfold.engines import Access, Session, connect
from dayfold.model.names import TableName
from dayfold.sql import sql
from tests import model
from tests.faults.commands import Command
from tests.shop import Shop, day

COMMANDS = ("fold", "load", "run")
_TABLES = {"fold": ["members_history"], "load": ["members"], "run": ["members", "members_history", "totals"]}
_DAYS = 5


class Trial:
    def __init__(self, root, command, seed, db=None, schema="shop", files=None, put=None):
        """`files` is where the dumps are read from, and `put(name, content)` writes one there."""
        self.command, self.random, self.schema = command, random.Random(f"{command} {seed}"), schema
        self.shop, self.files, self._put = Shop(root, db, schema), files or str(root / "data"), put or self._write
        target = f"db: '{self.shop.db}', schema: {schema}, files: '{self.files}'"
        self.shop.write("dayfold.yml", f"name: shop\nend: {day(_DAYS)}\ntargets: {{dev: {{{target}}}}}")
        self.shop.write("feeds/members.yml", "{}")
        if command == "run":
            self.shop.write("histories/members.yml", f"source: {self.files}/members\nunique_key: id")
            self.shop.step("totals", f"select sum(n) as n from {{{{ get_external_table('{schema}.members') }}}} as m")
        self.before, self.dumps, self.columns = {}, {}, ["id", "n"]

    @property
    def arguments(self):
        source = [f"{self.files}/members", "--key", "id", "--into", "members_history"]
        return [self.command, *(source if self.command == "fold" else [])]

    def start(self, **options):
        return Command(self.shop.root, *self.arguments, **options)

    def change(self):
        """Days arrive or are corrected, at times with a new column, which has a table made anew."""
        if self.random.random() < 0.3:
            self.columns = [*self.columns, f"extra{len(self.columns)}"]
        chosen = self.random.sample(range(1, _DAYS + 1), 2) if self.dumps else range(1, _DAYS + 1)
        for number in chosen:
            keys = sorted(self.random.sample(range(90), 80))
            rows = [[key, *(self.random.randrange(2) for _ in self.columns[1:])] for key in keys]
            self.dumps[day(number)] = [dict(zip(self.columns, row, strict=True)) for row in rows]
            for name, part in ("a.csv", rows[:40]), ("b.csv.gz", rows[40:]):
                text = "".join(",".join(map(str, row)) + "\n" for row in (self.columns, *part)).encode()
                self._put(f"members/{day(number):%Y%m%d}/{name}", gzip.compress(text) if "gz" in name else text)

    def _write(self, name, content):
        path = self.shop.root / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def call(self, **options):
        """The command, in this process."""
        if self.command == "fold":
            dayfold.fold(
                f"{self.files}/members", "id", db=self.shop.db, into=f"{self.schema}.members_history", **options
            )
        elif self.command == "load":
            dayfold.load(project=self.shop.root, **options)
        else:
            dayfold.run(project=self.shop.root, **options).raise_for_status()

    def look(self):
        """As a reader, who must find each piece as it was or as it will be. Says "old", "new" or "both"."""
        seen, old, new = self._seen(), self._expected(self.before), self._expected(self.dumps)
        for piece in seen.keys() | new.keys():
            assert seen.get(piece) in (old.get(piece), new.get(piece)), f"{piece} is half written."
        return "new" if seen == new else "old" if seen == old else "both"

    def recover(self):
        """Running again must give what no disturbance would have given."""
        self.call()
        assert self._seen() == self._expected(self.dumps)
        if self.command == "run":
            assert dayfold.status(project=self.shop.root).complete_through == day(_DAYS)
            assert len(dayfold.attempts(project=self.shop.root, latest=True)) == 3 * _DAYS
        self.before = dict(self.dumps)

    def _expected(self, dumps):
        history = model.expected({datetime.combine(each, time.min): rows for each, rows in dumps.items()}, ["id"])
        days = [{**row, "_day": each} for each, rows in dumps.items() for row in rows]
        totals = [{"n": sum(row["n"] for row in rows), "_day": each} for each, rows in dumps.items()]
        return self._pieces({"members_history": history, "members": days, "totals": totals})

    def _seen(self):
        tables = defaultdict(list)
        with connect(self.shop.db, Session(Access.READ)) as engine:
            for table in _TABLES[self.command]:
                if engine.describe(name := engine.resolve(TableName(table, self.schema))) is not None:
                    tables[table] = engine.arrow(sql("select * from :table", table=name)).to_pylist()
        return self._pieces({**tables, "members_history": model.actual(tables["members_history"])})

    def _pieces(self, tables):
        """What changes as one: a whole history, or a day of another table."""
        pieces = defaultdict(Counter)
        for table in _TABLES[self.command]:
            if table == "members_history":
                pieces.update({table: tables[table]} if tables[table] else {})
                continue
            for row in tables.get(table, ()):
                values = frozenset(item for item in row.items() if item[0][0] != "_" and item[1] is not None)
                pieces[table, row["_day"]][values] += 1
        return dict(pieces)
