"""A small project with a feed, a history of it and a daily step. Days are numbered within January 2024."""

import shutil
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import count

import duckdb

import dayfold
from tests.accidents import oracle
from tests.accidents.oracle import NODES, REGIONS

DAILY = "{{ config(materialized='daily') }}\n"
QUERY = "select id, amount * 2 as twice from {{ get_external_table('raw.orders') }} as o\n"
SPECS = {
    "dayfold.yml": "name: shop\nretries: 0\nthreads: 1\ntargets: {dev: {db: shop.duckdb, files: data}}\n",
    "feeds/orders.yml": "owner: shop\n",
    "histories/orders.yml": "source: raw.orders\nunique_key: id\n",
    "steps/doubled.sql": DAILY + QUERY,
}
FIRST_DAYS, ROWS_IN_A_FILE = 3, 12


class Killed(BaseException):
    """Nothing in dayfold handles this, as nothing handles a real kill."""


def killing(at):
    """A listener that lets so many statements through. It stops all later ones too, so nothing can clean up."""
    sent = count()

    def listener(event):
        if type(event).__name__ == "Statement" and next(sent) >= at:
            raise Killed

    return listener


class Project:
    def __init__(self, root):
        self.root, self.files, self.due, self.deliveries = root, root / "data", FIRST_DAYS, 0
        self.connection = None

    def prepare(self):
        """Build the first days, and keep a copy from which each sequence starts."""
        self.root.mkdir()
        for name, text in SPECS.items():
            (self.root / name).parent.mkdir(exist_ok=True)
            (self.root / name).write_text(text)
        for day in range(1, self.due + 1):
            self.deliver(day, REGIONS)
        self.run().raise_for_status()
        self.root.rename(self.root.with_name("prepared"))

    def open(self):
        """While this connection is open, DuckDB does not have to start again for each call."""
        shutil.copytree(self.root.with_name("prepared"), self.root)
        self.deliveries = FIRST_DAYS
        self.connection = duckdb.connect(self.root / "shop.duckdb")
        self.connection.execute("set threads = 1")
        self.run().raise_for_status()  # copies count as touched, which must not be part of the first accident

    def close(self):
        self.connection.execute("pragma disable_checkpoint_on_shutdown").close()
        shutil.rmtree(self.root)

    def folder(self, day):
        return self.files / f"orders/202401{day:02}"

    def deliver(self, day, regions, rows=ROWS_IN_A_FILE):
        """A file's first row is new each time, so every day shows in the history. Other rows change now and then."""
        self.deliveries += 1
        self.folder(day).mkdir(parents=True, exist_ok=True)
        for region in regions:
            amounts = [1000 + self.deliveries, *(1 + day // n for n in range(1, rows))]
            lines = [f"{key},{amount}\n" for key, amount in enumerate(amounts, REGIONS[region])]
            (self.folder(day) / f"{region}.csv").write_text("id,amount\n" + "".join(lines))

    def delivered(self):
        """The rows of each day's files. A copy beside its original does not count, whatever became of that."""
        counting = {day: set(self.folder(day).glob("*")) - set(self.copies(day)) for day in range(1, self.due + 1)}
        return {day: oracle.rows_in(path.read_text() for path in paths) for day, paths in counting.items()}

    def copies(self, day):
        originals = [path for region in REGIONS if (path := self.folder(day) / f"{region}.csv").exists()]
        return [copy for path in originals for copy in self.folder(day).glob(f"{path.stem}?*.csv")]

    def edit(self, name, change):
        (self.root / name).write_text(change((self.root / name).read_text()))

    def run(self, accept=None, **options):
        now = datetime(2024, 1, self.due, 12, tzinfo=UTC)
        return dayfold.run(project=self.root, now=now, accept=date(2024, 1, accept) if accept else (), **options)

    def killed_run(self, at, accept):
        with suppress(Killed):
            self.run(accept, listener=killing(at))

    def call(self, function, node, **options):
        return function(node, db=self.root / "shop.duckdb", **options)

    def tables(self):
        return {node: Table(self.connection.execute(f"from {node}")) for node in NODES}


class Table:
    """A full copy. Two are equal if they have the same columns, types and rows."""

    def __init__(self, cursor):
        self.columns = [(name, str(type_)) for name, type_, *_ in cursor.description]
        self.rows = Counter(cursor.fetchall())

    def __iter__(self):
        return (dict(zip(dict(self.columns), row, strict=True)) for row in self.rows.elements())

    def check_is(self, other, when):
        assert self.columns == other.columns, when
        assert self.rows == other.rows, f"{when}: lacks {other.rows - self.rows}, has {self.rows - other.rows}"
