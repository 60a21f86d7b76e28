"""Declared checks, through a project."""

import json
import random
import subprocess
import sys
from collections import Counter

import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from tests.shop import Shop, built, day, days

NODES = {"feed": "raw.t", "history": "t_history", "daily": "s"}
READ = "select id, v from {{ ref('raw.t', operation='partition_run_id') }} where '{{ run_day.year }}' <> ''"
GOOD, BAD = "id,v\n1,a\n2,b\n", "id,v\n1,a\n2,b\nann@example.com,\n"


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def declare(shop, kind, *checks, **options):
    shop.write("feeds/t.json", json.dumps({"checks": checks} if kind == "feed" else {}))
    if kind == "history":
        shop.write("histories/t.json", json.dumps({"source": "raw.t", "unique_key": "id", "checks": checks, **options}))
    elif kind != "feed":
        shop.step("s", READ, kind, checks=list(checks))


def drop(shop, *texts):
    for number, text in enumerate(texts, 1):
        shop.drop("t", number, text)
    shop.due = len(texts)


def rows(ids, changed=()):
    return "id,v\n" + "".join(f"{n},{'y' if n in changed else 'x'}\n" for n in ids)


def last(shop, node, number):
    return dayfold.attempts(node, day(number), project=shop.root)[-1]


def is_idle(shop):
    return not any(node.attempts for node in shop.run().nodes)


@pytest.mark.parametrize("kind", NODES)
def test_an_edit_judges_held_days_again_and_rebuilds_nothing(shop, kind):
    node = NODES[kind]
    declare(shop, kind, {"not_null": "v"})
    drop(shop, GOOD, BAD, GOOD)
    assert built(shop.run())[node] == [day(1), day(3)]
    assert shop.grid()[node] == "dhd"
    assert "not_null(v): NULL in 1 of 3 rows.\n  v=NULL, id='ann@example.com'" in last(shop, node, 2).reason
    assert is_idle(shop)

    declare(shop, kind, {"not_null": "v"}, {"unique": "id"})
    assert [(each.day.date(), each.status) for each in shop.run().node(node).attempts] == [(day(2), "held")]
    assert is_idle(shop)

    declare(shop, kind, {"row_count": {"min": 3}})
    assert shop.ran() == {node: [day(2)]}
    assert shop.grid()[node] == "ddd"
    assert is_idle(shop)


@pytest.mark.parametrize("kind", [*NODES, "table"])
@pytest.mark.parametrize("way", ["accept", "correct", "remove"])
def test_a_first_day_that_is_held_fails_the_run_until_it_is_let_in(shop, kind, way):
    node = NODES.get(kind, "s")
    declare(shop, kind, {"not_null": "v"})
    drop(shop, BAD)
    for _ in range(2):
        with pytest.raises(dayfold.DayfoldError, match=r"(?s)not_null\(v\).*ann@example.com.*--accept 2024-01-01"):
            shop.ran()
    if way == "correct":
        drop(shop, BAD.replace(",\n", ",c\n"))
    elif way == "remove":
        declare(shop, kind)
    assert shop.ran(accept=[day(1)] if way == "accept" else [])[node] == [day(1)]
    expected = {"accept": ["accepted"], "correct": ["passed"], "remove": []}[way]
    assert [check["result"] for check in last(shop, node, 1).checks] == expected
    assert shop.rows(node).total() == 3
    assert is_idle(shop)


@pytest.mark.parametrize("kind", [*NODES, "table"])
def test_a_stored_day_stands_when_its_replacement_fails(shop, kind):
    node = NODES.get(kind, "s")
    declare(shop, kind, {"accepted_values": {"v": ["a", "b"]}})
    drop(shop, GOOD)
    shop.ran()
    drop(shop, "id,v\n1,a\n2,wrong\n")
    assert shop.run().exit_status == 1
    assert shop.rows(node, "v") == Counter([("a",), ("b",)])
    drop(shop, GOOD)
    shop.ran()
    assert shop.grid()[node] == "d"


@pytest.mark.parametrize("kind", NODES)
def test_a_warning_only_reports(shop, kind, caplog):
    declare(shop, kind, {"not_null": "v", "severity": "warn", "name": "has v"})
    drop(shop, BAD)
    assert shop.ran()[NODES[kind]] == [day(1)]
    assert list(last(shop, NODES[kind], 1).checks) == [{"name": "has v", "result": "warned", "rows": 1}]
    [message] = caplog.messages
    assert "2024-01-01: it fails the check has v (a warning)" in message
    assert "ann@example.com" in message


@pytest.mark.parametrize("kind", NODES)
def test_a_row_count_is_compared_with_the_recent_days_that_passed(shop, kind):
    declare(shop, kind, {"row_count": {"within": "20%", "days": 1, "max": 13}})
    drop(shop, *(rows(range(size)) for size in (10, 13, 12, 14, 9, 10)))
    shop.run()
    assert shop.grid()[NODES[kind]] == "dhdhhd"


@pytest.mark.parametrize("kind", NODES)
def test_a_check_that_cannot_run_lets_nothing_in(shop, kind):
    node = NODES[kind]
    drop(shop, "id,v,status\n1,a,b\n")
    for check, message in (
        ({"not_null": "idd"}, "there is no column idd. Did you mean id"),
        ({"sql": "select nothing from {{ this }}"}, "the check sql could not be run"),
    ):
        declare(shop, kind, check)
        with pytest.raises(dayfold.DayfoldError, match=message):
            shop.ran()
    declare(shop, kind, {"sql": "select * from {{ this }} where '{{ run_day }}' <> '2024-01-01'"})
    assert shop.ran()[node] == [day(1)]


def test_a_query_reads_another_node_after_it_is_built(shop):
    declare(shop, "feed", {"sql": "select * from {{ this }} where id not in (select id from {{ ref('known') }})"})
    shop.step("known", "select 1 as id union all select 2", "table")
    drop(shop, rows([1, 2]), rows([1, 3]), rows([2]))
    assert built(shop.run("+raw.t"))["raw.t"] == [day(1), day(3)]


@pytest.mark.parametrize("at_once", [70, 9])
def test_a_history_is_judged_as_a_model_judges_it(shop, at_once):
    """Seventy dumps are more than one chunk, and in batches the dump before is often a stored one."""
    chance, dumps, expected, before = random.Random(5), [], [], {}
    for _ in range(70):
        dump = {n: n if chance.random() < 0.93 else chance.randrange(30) for n in range(12) if chance.random() < 0.9}
        found = {
            "max_removed": len(before.keys() - dump.keys()),
            "max_changed": sum(dump.get(key, value) != value for key, value in before.items()),
            "unique(v)": len(dump) - len(set(dump.values())),
        }
        limits = {"max_removed": 1, "max_changed": len(before) / 5, "unique(v)": 0}
        expected.append({name: count for name, count in found.items() if count > limits[name]})
        before = before if expected[-1] else dump
        dumps.append("id,v\n" + "".join(f"{key},{value}\n" for key, value in dump.items()))
    assert {name for failed in expected for name in failed} == set(limits)
    checks = [{"max_removed": 1}, {"max_changed": "20%"}, {"unique": "v"}]
    shop.write("histories/t.json", json.dumps({"source": "data/t", "unique_key": "id", "checks": checks}))
    attempts = []
    for number, text in enumerate(dumps, 1):
        shop.drop("t", number, text)
        shop.due = number
        attempts += shop.run().node("t_history").attempts if number % at_once == 0 or number == 70 else []
    attempts.sort(key=lambda attempt: attempt.day)
    assert [{c["name"]: c["rows"] for c in each.checks if c["result"] == "failed"} for each in attempts] == expected
    assert [each.status for each in attempts] == ["held" if failed else "done" for failed in expected]


def test_accepting_a_dump_clears_those_that_were_held_for_the_same_keys(shop):
    declare(shop, "history", {"max_removed": "10%"})
    drop(shop, rows(range(10)), rows(range(7)), rows(range(7), [1]))
    assert built(shop.run())["t_history"] == [day(1)]
    assert shop.ran(accept=day(2)) == {"t_history": days(2, 3)}
    assert is_idle(shop)


@pytest.mark.parametrize("options", [{"hard_deletes": "ignore"}, {"updated_at": "at"}])
def test_keys_are_compared_where_the_history_cannot_give_the_dump_before(shop, options):
    declare(shop, "history", {"max_removed": 1}, {"max_changed": 0}, **options)
    for number, size in enumerate((6, 5, 4, 2), 1):
        shop.drop("t", number, "id,at\n" + "".join(f"{n},2024-01-02 09:00:00\n" for n in range(size)))
        shop.due = number
        shop.run()
    assert shop.grid()["t_history"] == "dddf"
    assert "it removes 2 of the 4 keys of 2024-01-03" in last(shop, "t_history", 4).reason


@pytest.mark.parametrize("severity", ["error", "warn"])
def test_exports_have_the_results_and_no_sample_rows(shop, severity, tmp_path_factory):
    declare(shop, "feed", {"not_null": "v", "severity": severity}, {"unique": "id"})
    drop(shop, BAD)
    shop.run()
    page = tmp_path_factory.mktemp("out") / "page.html"
    shown = {}
    for words in (("export", "manifest"), ("export", "openlineage"), ("ui", "--out", str(page))):
        result = CliRunner().invoke(main, [*words, "--project", str(shop.root)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        shown[words[1]] = result.stdout
    assert "ann@" not in "".join([*shown.values(), page.read_text()])
    assert json.loads(shown["manifest"])["runs"][0]["checks"] == [
        {"name": "not_null(v)", "result": "failed" if severity == "error" else "warned", "rows": 1},
        {"name": "unique(id)", "result": "passed", "rows": 0},
    ]
    [output] = json.loads(shown["openlineage"].splitlines()[-1])["outputs"]
    assert output["facets"]["dataQualityAssertions"]["assertions"] == [
        {"assertion": "not_null(v)", "success": False},
        {"assertion": "unique(id)", "success": True},
    ]


def test_erasing_a_key_removes_its_samples(shop):
    declare(shop, "history", {"not_null": "v", "severity": "warn"})
    drop(shop, BAD)
    shop.ran()
    dayfold.erase("t_history", "ann@example.com", db=shop.db)
    assert "ann@" not in str(dayfold.attempts("t_history", day(1), project=shop.root))


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("not_nul: a", "there is no option not_nul. Did you mean not_null"),
        ("not_null", "write `name: value` here"),
        ("{not_null: a, unique: a}", "each check has exactly one of"),
        ("row_count: {}", "row_count needs min, max or within"),
        ("row_count: {min: 3, max: 2}", "row_count has a min above its max"),
        ("row_count: {within: 0.3}", "a limit is a number of rows"),
        ("accepted_values: {a: [x, null]}", "NULL is always accepted"),
        ("max_removed: 0", "max_removed and max_changed compare keys"),
        ("sql: select 1", "the check's SQL must read"),
        ("sql: select {{ x }} from {{ this }}", "a check's SQL can use only"),
        ("{unique: a, severity: loud}", "severity is one of error, warn"),
    ],
)
def test_a_mistake_in_a_check_is_named_with_its_line(shop, check, message):
    shop.write("feeds/t.yml", f"checks:\n  - unique: a\n  - {check}\n")
    with pytest.raises(dayfold.UsageError, match=f"t.yml, line 3: {message}"):
        dayfold.load_project(shop.root)


@pytest.mark.parametrize("kind", ["view", "script"])
def test_a_step_that_stages_no_rows_takes_no_checks(shop, kind):
    declare(shop, kind, {"unique": "id"})
    with pytest.raises(dayfold.UsageError, match=f"a {kind} step stages no rows"):
        dayfold.load_project(shop.root)


def test_nodes_without_checks_import_none_of_their_code(shop):
    declare(shop, "history")
    shop.step("s", READ)
    drop(shop, GOOD)
    program = f"""import dayfold, sys
dayfold.run(project={str(shop.root)!r}, day='2024-01-01').raise_for_status()
print(*sys.modules)"""
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "dayfold.steps.table" in modules
    own = {"dayfold.checks", "dayfold.model.checks", "dayfold.project.checks", "dayfold.steps.checks"}
    assert own.isdisjoint(modules)
