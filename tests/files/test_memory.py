import duckdb

from dayfold.model.events import Statement


def test_dumps_far_larger_than_memory_are_folded_in_slices(folder):
    """Each of 50,000 keys changes once, on a day of its own."""
    folder.path.mkdir()
    filler = ", ".join(f"{n} as x{n}" for n in range(14))
    for day in range(1, 29):
        rows = f"select i as id, (i % 27 + 1 < {day})::int as v, {filler} from range(50000) t(i)"
        for part in range(3):
            duckdb.execute(f"copy ({rows}) to '{folder.path}/202402{day:02}-part{part}.parquet'")
    with duckdb.connect(folder.db) as db:
        db.execute("set threads = 2; set memory_limit = '128MB'")
        heard = []
        assert folder.fold(listener=heard.append).versions == 100_000
        sent = [event.text for event in heard if isinstance(event, Statement)]
        assert sum("read_parquet" in text and "group by" in text for text in sent) == 2
        wrong = "v = 1 and (day(dbt_valid_from) <> id % 27 + 2 or dbt_valid_to is not null)"
        assert db.sql(f"select count(*) filter (v = 1), count(*) filter ({wrong}) from t_history").fetchall() == [
            (50_000, 0)
        ]
