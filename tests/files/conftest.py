import json
from pathlib import Path

import pytest

import dayfold
from dayfold.engines import Session
from dayfold.engines.duckdb import DuckDB
from dayfold.model.days import label
from dayfold.sources import ReadOptions, SourceSpec, open_source
from dayfold.sql import sql


class Folder:
    """Dated files, and what dayfold makes of them."""

    def __init__(self, root, engine):
        self.path, self.db, self.engine = root / "t", root / "t.duckdb", engine

    def write(self, name, content=""):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def days(self, *contents, suffix="csv"):
        for number, content in enumerate(contents, 1):
            self.write(f"202401{number:02}.{suffix}", content)

    def source(self, below="", **options):
        return open_source(SourceSpec(str(Path(self.path, below)), **options), self.engine)

    def read(self, only=slice(None), **options):
        """What a new source settles from some of the dumps, and for each its rows or its problem."""
        source = self.source(**options)
        dumps = source.dumps()[only]
        batch = source.read(dumps, ReadOptions())
        found = []
        for moment in (dump.moment for dump in dumps):
            table = (schema := batch.schemas.get(moment)) and batch.distinct_rows(schema, [moment])
            rows = self.engine.fetch(sql("select * from :table order by 1", table=table)) if table else []
            found.append(batch.problems.get(moment) or [row[:-1] for row in rows])
        return json.loads(json.dumps(source.settled())), found

    def listed(self, names, below=""):
        for name in names:
            self.write(name)
        return {label(dump.moment): len(dump.parts) for dump in self.source(below).dumps()}

    def fold(self, key="id", **options):
        return dayfold.fold(self.path, key, db=self.db, **options)

    def rows(self, day="2024-12-31"):
        return sorted(dayfold.asof("t_history", day, db=self.db).to_pylist(), key=lambda row: row["id"])

    def values(self, **options):
        self.fold(**options)
        return [row["v"] for row in self.rows()]

    def versions(self, **options):
        self.fold(**options)
        with DuckDB(str(self.db), Session()) as engine:
            return engine.fetch(sql("select count(*) from t_history"))[0][0]

    def refusal(self, **options):
        with pytest.raises(dayfold.DayfoldError) as raised:
            self.fold(**options)
        return str(raised.value)


@pytest.fixture(scope="session")
def local():
    with DuckDB(":memory:", Session()) as engine:
        yield engine


@pytest.fixture
def folder(tmp_path, local):
    return Folder(tmp_path, local)
