"""The change log of shards shaped like GA4's export, and the tables that all nodes log to."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import dayfold
from dayfold.model.names import TableName
from dayfold.sql import sql
from tests.lake import bag

WITH_RECORDS = ("duckdb", "spark", "bigquery")
PARAMS = "array<struct<k text, val struct<string_value text, int_value bigint>>>"


def columns(step, nested):
    """The shard's columns after so many changes."""
    record = {True: "struct<manual_source text, gclid text>", False: "text"}[nested]
    item = f"item_id text, quantity {'bigint' if step < 4 else 'text'}" + f", item_params {PARAMS}" * (step >= 3)
    return ", ".join(
        [
            "event_name text" + " not null" * (step < 5),
            *([f"event_params {PARAMS}", f"items array<struct<{item}>>"] if nested else [item.replace(PARAMS, "text")]),
            *[f"collected_traffic_source {record}"] * (step >= 1),
            *["is_active_user boolean"] * (step >= 2),
        ]
    )


def make(lake, **steps):
    with lake.engine() as engine:
        grammar = engine.dialect.grammar
        for shard, step in steps.items():
            table = lake.table(engine, shard)
            engine.create_schema_of(table)
            statement = sql(f"create table :table ({columns(step, grammar in WITH_RECORDS)})", table=table)
            # Spark's plain files keep no NOT NULL.
            engine.execute(engine.dialect.render(statement) + " USING delta" * (grammar == "spark"))
        return grammar in WITH_RECORDS


def shared(lake, table, nodes, *wanted):
    with lake.engine() as engine:
        name = engine.resolve(TableName(table, "dayfold_meta"))
        return bag(engine.arrow(sql("select * from :name where node in (:nodes)", name=name, nodes=nodes)), *wanted)


def test_the_log_of_an_analytics_export(lake):
    def drift():
        result = dayfold.drift(f"table:{lake['events_*']}", db=lake.db)
        facts = ("old_type", "new_type", "old_nullable", "new_nullable", "breaking")
        rows = shared(lake, "schema_changes", [result.node], "log_id", "day", "change_type", "column_name", *facts)
        assert rows == bag(result.log, "log_id", "day", "change_type", "column_name", *facts)
        return result, [(day, kind, column.lower(), *rest) for _, day, kind, column, *rest in sorted(rows)]

    steps = {"0501": 0, "0504": 1, "0718": 2, "1025": 3, "1026": 4, "1027": 5}
    nested = make(lake, events_intraday_20231028=0, **{f"events_2023{day}": step for day, step in steps.items()})
    inside, record, repeated = ("items.", "struct", "list<struct>") if nested else ("", "text", "text")
    expected = [
        (date(2023, 5, 4), "ADDED", "collected_traffic_source", None, record, None, True, False),
        (date(2023, 7, 18), "ADDED", "is_active_user", None, "boolean", None, True, False),
        (date(2023, 10, 25), "ADDED", f"{inside}item_params", None, repeated, None, True, False),
        (date(2023, 10, 26), "MODIFIED", f"{inside}quantity", "integer", "text", True, True, True),
        (date(2023, 10, 27), "MODIFIED", "event_name", "text", "text", False, True, True),
    ]
    first, log = drift()
    assert log == expected

    make(lake, events_20230503=1)
    lake.make({"id": "integer", "was": "text"}, m_20240101=[(n, f"name {n}") for n in range(6)])
    lake.make({"now": "text", "id": "integer"}, m_20240102=[(f"name {n}", n) for n in range(6)])
    with ThreadPoolExecutor() as pool:
        beside = pool.submit(dayfold.drift, f"table:{lake['m_*']}", db=lake.db)
        (late, log), other = drift(), beside.result()
    assert [option.lower() for option in other.renames] == ["--rename was=now"]
    fresh = sorted(row.log_id - first.rows[-1].log_id for row in (late.rows[0], *other.rows))
    assert 0 < fresh[0] < fresh[1] < fresh[2]
    assert log == [*expected[1:], (date(2023, 5, 3), *expected[0][1:])]
    assert late.rows[1:] == first.rows[1:]
    history = shared(lake, "schema_history", [late.node], "column_name", "data_type", "valid_from", "valid_to")
    assert Counter(
        row[1:] for row in history.elements() if row[0].lower().endswith(("quantity", "traffic_source"))
    ) == {
        ("integer", datetime(2023, 5, 1), datetime(2023, 10, 26)): 1,
        ("text", datetime(2023, 10, 26), None): 1,
        (record, datetime(2023, 5, 3), None): 1,
    }
