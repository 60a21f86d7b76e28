"""The macros for histories in a project, and guarded reads of a history."""

import re
from collections import Counter
from pathlib import Path

import duckdb
import pytest

import dayfold
from tests.shop import Shop, day, days, states

PAGE = (Path(__file__).parents[2] / "docs/macros.md").read_text()
MEMBERS = {1: "1,free\n2,free", 3: "1,pro\n2,free", 4: "1,pro"}


@pytest.fixture
def shop(tmp_path):
    """The histories of docs/macros.md. There is no dump of the members for day 2."""
    shop = Shop(tmp_path)
    shop.due = 4
    for number, rows in MEMBERS.items():
        shop.drop("members", number, f"id,plan\n{rows}\n")
    for number, city in enumerate(["Oslo", "Rome", "Rome", "Rome"], 1):
        shop.drop("addresses", number, f"id,city\n1,{city}\n")
    for name in ("members", "addresses"):
        shop.write(f"histories/{name}.yml", f"source: data/{name}\nunique_key: id")
    return shop


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if "---" not in line]


def test_the_examples_give_the_rows_that_the_docs_show(shop):
    [_, *orders] = cells(re.search(r"`orders` holds:\n\n((?:\|.*\n)+)", PAGE)[1])
    rows = ", ".join(f"({order}, {member}, timestamp '{at}')" for order, member, at in orders)
    shop.execute(f"create table orders as from (values {rows}) as v (order_id, member_id, ordered_at)")
    examples = re.findall(r"```sql\n([^`]*)```\n\n((?:\|.*\n)+)", PAGE)
    for number, (query, _) in enumerate(examples):
        shop.step(f"example_{number}", query, "view")
    shop.ran()
    assert len(examples) == 4
    with duckdb.connect(shop.db) as db:
        for number, (_, table) in enumerate(examples):
            found = db.sql(f"from example_{number} order by all")
            texts = [
                [str(v).removesuffix(" 00:00:00").replace("None", "NULL") for v in row] for row in found.fetchall()
            ]
            assert [found.columns, *texts] == cells(table)


@pytest.mark.parametrize(
    "read", ["get_external_table('members_history')", "dayfold.history_as_of('members_history', run_day)"]
)
def test_a_daily_step_waits_for_a_history_and_follows_its_corrections(shop, read):
    shop.step("copy", f"select * from {{{{ {read} }}}}")
    shop.due = 5
    assert states(shop.run())["copy"] == "waiting" and shop.grid()["copy"] == "ddddw"
    plans = {1: ["free", "free"], 2: ["free", "free"], 3: ["pro", "free"], 4: ["pro"]}
    assert shop.rows("copy") == Counter((n, plan, day(at)) for at in plans for n, plan in enumerate(plans[at], 1))

    shop.due = 4
    shop.drop("members", 2, "id,plan\n1,trial\n2,free\n")
    shop.ran("members_history")
    assert shop.grid()["copy"].startswith("ds")
    assert shop.ran() == {"copy": [day(2)]}
    assert shop.rows("copy")[1, "trial", day(2)] == 1

    dayfold.retract("members_history", day(2), project=shop.root)
    assert shop.ran()["copy"] == [day(2)]
    assert shop.rows("copy")[1, "free", day(2)] == 1


def test_a_history_outside_the_project_is_read_likewise(shop):
    def fold():
        dayfold.fold(str(shop.root / "data/members"), key="id", into="kept", hard_deletes="new_record", db=shop.db)

    fold()
    shop.step("copy", "select * from {{ get_external_table('kept') }}")
    assert shop.ran("copy") == {"copy": days(1, 4)}
    assert shop.ran("copy") == {}
    shop.drop("members", 1, "id,plan\n1,trial\n2,free\n")
    fold()
    assert shop.ran("copy") == {"copy": days(1, 2)}

    def rows(*given, **options):
        with duckdb.connect() as db:
            found = dayfold.get_external_table("kept", *given, db=shop.db, **options)
            db.execute(f"attach '{shop.db}' as shop (read_only); use shop")
            return db.sql(f"select * from {found} order by all").fetchall()

    assert rows(day=day(2)) == [(1, "trial"), (2, "free")]
    assert rows("most_recent", day=day(2)) == rows("as_of", day=day(9)) == [(1, "pro")]
    assert rows("partition_list", days_back=2, day=day(4)) == [
        (1, "pro", day(3)),
        (1, "pro", day(4)),
        (2, "free", day(3)),
    ]
    assert len(rows("all_partitions")) == 4
    with pytest.raises(dayfold.NotYetError, match="kept lacks 2024-01-05"):
        rows(day=day(5))


def test_a_day_follows_the_next_dump_where_a_column_dates_the_versions(tmp_path):
    shop = Shop(tmp_path)
    shop.write("histories/members.yml", "source: data/members\nunique_key: id\nupdated_at: changed")
    shop.step("copy", "select plan from {{ get_external_table('members_history') }}")
    for number, row in enumerate(["free,2023-12-31 09:00:00", "pro,2024-01-01 15:00:00"], 1):
        shop.due = number
        shop.drop("members", number, f"id,plan,changed\n1,{row}\n")
        assert shop.ran()["copy"] == days(1, number)
    assert shop.rows("copy") == Counter([("pro", day(1)), ("pro", day(2))])
    assert shop.ran() == {}


def test_a_day_includes_its_last_dump(tmp_path):
    shop = Shop(tmp_path)
    shop.due = 1
    for stamp, plan in (("20240101T0800", "free"), ("20240101T2000", "pro"), ("20240102T0000", "team")):
        shop.write(f"data/members/{stamp}/a.csv", f"id,plan\n1,{plan}\n")
    shop.write("histories/members.yml", "source: data/members\nunique_key: id")
    shop.step("copy", "select plan from {{ get_external_table('members_history') }}")
    shop.step(
        "noon", "select plan from {{ dayfold.history_as_of(ref('members_history'), '2024-01-01 12:00') }}", "view"
    )
    shop.ran()
    assert shop.rows("copy")["pro", day(1)] == 1 and shop.rows("noon") == Counter([("free",)])


def test_other_arguments_make_a_step_stale_and_a_dry_run_needs_no_history(shop):
    text = "select count(*) as n from {{ dayfold.column_changes(ref('members_history'), 'plan') }}"
    shop.step("moves", text, "table")
    shop.step("copy", "select * from {{ get_external_table('members_history') }}")
    planned = {node.name: node.sql for node in shop.run(dry_run=True).nodes}
    assert all("members_history" in planned[name][0] for name in ("moves", "copy"))
    shop.ran()
    shop.step("moves", text.replace("{{ ", "-- counted\n{{  "), "table")
    assert shop.ran() == {}
    shop.step("moves", text.replace("'plan'", "'id'"), "table")
    assert list(shop.ran()) == ["moves"] and shop.rows("moves") == Counter([(3,)])


def test_a_wrong_call_says_what_to_do(shop):
    members = "ref('members_history')"
    shop.execute("create table bare as select 1 as id, now() as dbt_valid_from, now() as dbt_valid_to")
    calls = {
        f"column_changes({members}, 'plna')": "has no column plna. Its columns are id, plan.",
        "column_changes('bare', 'id')": "is not known. Name its columns",
        "column_changes('nowhere', 'id')": "There is no table main.nowhere",
        f"join_histories([{members}, {members}])": "would be named plan. Give main.members_history a prefix",
        f"join_histories([{members}], how='outer')": "how is one of full, left, inner",
        f"join_histories({members})": "takes a list of histories",
        f'history_as_of({members}, "2024-01-02\'; select 1")': "is not a day or a moment",
        f"history_as_of({members}, '2024-02-30')": "is not a day",
        f"history_as_of(dayfold.history({members}, prefix='x'), 20240102)": "are options for join_histories",
        f"history_as_of(dayfold.join_histories([{members}]), 20240102)": "not a query",
        f"join_version({members}, 'm', on={{'member': 'id'}}, at='now()')": "as in on={'id': ...}",
    }
    for number, call in enumerate(calls):
        shop.step(f"wrong_{number}", f"select * from {{{{ dayfold.{call} }}}}", "table")
    reasons = {node.name: node.problems[0].reason for node in shop.run().nodes if node.state == "failed"}
    for number, why in enumerate(calls.values()):
        assert why in reasons[f"wrong_{number}"]

    shop.step("wrong_0", f"select * from {{{{ dayfold.history_as_of({members}) }}}}")
    with pytest.raises(dayfold.DayfoldError, match=r"wrong_0.sql.*history_as_of\(table, at\): missing .* 'at'"):
        dayfold.load_project(shop.root)
