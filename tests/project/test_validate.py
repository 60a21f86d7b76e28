"""`validate` finds each mistake at its line, and passes what is right."""

import json

import pytest

import dayfold
from tests.projects import Shop

# Nothing may connect to these. Their variables are not set.
DATABASES = {
    "duckdb": "shop.duckdb",
    "postgres": "postgresql://ci:${NO_SUCH_PASSWORD}@${NO_SUCH_HOST}/shop",
    "spark": "sc://${NO_SUCH_HOST}",
    "bigquery": "bigquery://${NO_SUCH_PROJECT}/shop",
    "snowflake": "snowflake://ci:${NO_SUCH_PASSWORD}@${NO_SUCH_ACCOUNT}/shop",
}
ORDERS = "{{ ref('raw.orders') }}"


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    shop.feed("orders", columns=["id", "member_id", "amount", "placed_on"])
    shop.feed("members")
    return shop


def found(shop, severity="error", **options):
    findings = dayfold.validate(project=shop.root, **options).findings
    return {f"{it.path.relative_to(shop.root)}:{it.line}": it.message for it in findings if it.severity == severity}


def use(shop, dialect):
    shop.write("dayfold.yml", f"targets: {{ci: {{db: '{DATABASES[dialect]}', files: 's3://${{NO_SUCH_BUCKET}}'}}}}")


@pytest.mark.parametrize("dialect", DATABASES)
def test_one_call_finds_every_mistake_and_writes_nothing(shop, dialect):
    use(shop, dialect)
    shop.write("feeds/bad.yml", "owner: me\nwait_fro: x\nallow_empty: perhaps")
    shop.write("feeds/torn.yml", "owner: me\n  tags: [")
    shop.write("feeds/lost.ymal", "{}")
    shop.write("histories/orders.yml", "source: raw.orders\nunique_key: id\ncheck_cols: amuont")
    shop.write("histories/slip.yml", "unique_key: id\nsource: table:raw.ordres")
    shop.write("steps/behind_bad.sql", "select anything from {{ ref('raw.bad') }}")
    shop.write("steps/syntax.sql", "{{ config(\n  materialized='daily') }}\n{# a\nnote #}\nselec broken frm")
    shop.write("steps/late.sql", f"{{% set x = 1 %}}\n\nselect id\nfrom {ORDERS}\nwhere id = = {{{{ x }}}}\norder by 1")
    shop.write("steps/jinja.sql", "select 1\n{% if %}")
    shop.write("steps/ref.sql", "select 1\nfrom {{ ref('raw.ordres') }}")
    shop.write("steps/guard.sql", "select 1\nfrom {{ get_external_table('raw.ordres') }}")
    shop.write("steps/plain.sql", "select 1\nfrom raw.ordres")
    shop.write("steps/two.sql", "select 1;\nselect 2")
    shop.write(
        "steps/totals.sql", f"select member_id,\n  sum(amount) as total,\n  max(o.plcaed_on) as m\nfrom {ORDERS} o"
    )
    shop.write("steps/top.sql", "with t as (select * from {{ ref('totals') }})\nselect total,\n  amount\nfrom t")
    shop.write("steps/past.sql", "select dbt_valid_to,\n  _file\nfrom {{ ref('orders_history') }}")
    shop.write("steps/again.sql", "select 1 as n\n{% if is_incremental() %}\nwhere (1 = 1 1)\n{% endif %}")
    shop.write("steps/sunday.sql", "select 1 as n\n{% if run_day.weekday() == 6 %}\n{{ nothing }}\n{% endif %}")
    shop.write("steps/script.sql", "{{ config(materialized='script') }}\ndrop table if exists x;\ndelet from y;")
    before = set(shop.root.rglob("*"))

    expected = {
        "feeds/bad.yml:2": "Did you mean wait_for?",
        "feeds/bad.yml:3": "true or false",
        "feeds/torn.yml:2": "cannot be parsed",
        "feeds/lost.ymal:1": "would not be read",
        "histories/orders.yml:3": "no column amuont. Did you mean amount?",
        "histories/slip.yml:2": "Did you mean raw.orders?",
        "steps/syntax.sql:5": "",
        "steps/late.sql:5": "syntax error",
        "steps/jinja.sql:2": "Expected an expression",
        "steps/ref.sql:2": "Did you mean raw.orders?",
        "steps/guard.sql:2": "Did you mean raw.orders?",
        "steps/plain.sql:2": "Did you mean raw.orders?",
        "steps/two.sql:2": "one query",
        "steps/totals.sql:3": "o has no column plcaed_on. Did you mean placed_on?",
        "steps/top.sql:3": "no column amount",
        "steps/past.sql:2": "no column _file",
        "steps/again.sql:3": "syntax error",
        "steps/sunday.sql:3": "'nothing' is undefined",
        "steps/script.sql:3": "",
    }
    errors = found(shop)
    assert errors.keys() == expected.keys()
    assert {place: errors[place] for place, words in expected.items() if words not in errors[place]} == {}
    assert set(shop.root.rglob("*")) == before


PORTABLE = [
    "select id, amount * 2 as twice from @ where twice > 1 order by twice",
    "select o.*, m.whatever from @ o join {{ ref('raw.members') }} m on m.id = o.member_id where unknown_one = 1",
    "select id from @ o where exists (select 1 from @ p where p.id = o.id and amount > o.amount)",
    "with recursive n as (select 1 as i union all select i + 1 from n where i < 3) select i, id from n cross join @",
    "select id as a from @ union all select member_id from @ order by a",
    "select ID, _day, _file, sum(Amount) over (partition by member_id) as s from @",
    "select extract(year from placed_on) as y, current_date as d, count(*) as n from @ group by 1, 2; -- done",
    "select x.n from (select count(*) as n from @) as x",
    "select id from raw.orders_eu union all select id from other.ordres",
    "select o.id, h.who from @ o {{ dayfold.join_version('orders_history', 'h', on='o.id', at='o.placed_on') }}",
    "select who from {{ dayfold.history_as_of(ref('orders_history'), run_day) }} as h",
    "select id from @ where amount > {{ env_var('NO_SUCH_LIMIT') }} and placed_on = '{{ run_day }}'",
]
OWN = {
    "duckdb": [
        "from @ select id, [x + 1 for x in [amount]] as l, list_transform([1], lambda y: y + id) as m",
        "pivot @ on member_id using sum(amount)",
        "select * exclude (amount), struct_pack(a := id).a as b, o as whole, columns('a.*') from @ o",
        "select total: sum(amount), member_id.abs() as m from @ group by all order by all",
        "select id, u from @, unnest([1, 2]) as t(u)",
        "select b from (select id as a from @ union all by name select id as b from @)",
    ],
    "postgres": [
        "select distinct on (id) id, make_interval(days => id) as i, to_jsonb(o) ->> 'a' as j, ctid from @ o",
        "select id, g from @ cross join lateral generate_series(1, id) as g",
        "select sum(amount) over w from @ window w as (partition by member_id)",
        "select count from (select count(*) from @) as c",
        "select percentile_cont(0.5) within group (order by amount) filter (where id > 1) from @",
    ],
    "spark": [
        "select id, e from @ lateral view explode(array(1, 2)) t as e",
        "select transform(array(id), x -> x + 1) as l, timestampadd(hour, 1, placed_on) as t from @",
    ],
    "bigquery": [
        "select * except (id), date_trunc(placed_on, week(monday)) as w, date_diff(placed_on, _day, day) as d from @",
        "select id, x, n from @, unnest([1, 2]) as x with offset as n",
        "select s.a, a from (select struct(id as a) as s, id as a from @) qualify row_number() over () = 1",
    ],
    "snowflake": [
        "select id:a.b::string as v, dateadd(day, 1, placed_on) as d, $1, datediff(mm, _day, placed_on) from @",
        "select f.value, seq from @, lateral flatten(input => amount) f",
    ],
}
SCRIPTS = {
    "duckdb": "create or replace macro m(a) as a + 1; set threads = 1; pragma table_info('x'); checkpoint",
    "postgres": "do $$ begin perform 1; end $$; create index on x (a); vacuum x",
    "spark": "optimize x zorder by (a); insert overwrite table x select 1",
    "bigquery": "declare n int64; if n > 1 then select n; elseif n = 0 then select 2; end if",
    "snowflake": "declare a int; b int; begin let c := 1; return c; end",
}


@pytest.mark.parametrize("dialect", DATABASES)
def test_right_sql_raises_no_alarm(shop, dialect):
    use(shop, dialect)
    for number, query in enumerate([*PORTABLE, *OWN[dialect]]):
        shop.write(f"steps/q{number}.sql", query.replace("@", ORDERS))
    shop.write("steps/script.sql", "{{ config(materialized='script') }}" + SCRIPTS[dialect])
    shop.write("histories/orders.yml", "source: raw.orders\nunique_key: abs(id), who\nrename: {member_id: who}")
    assert found(shop) == {}
    assert found(shop, "warning") == {"steps/q8.sql:1": "no feed loads raw.orders_eu. Did you mean raw.orders?"}


@pytest.mark.parametrize("dialect", [None, *DATABASES])
def test_the_starter_project_passes(tmp_path, dialect):
    dayfold.init(tmp_path)
    assert dayfold.validate(project=tmp_path, dialect=dialect).findings == []
    prod = dayfold.validate(project=tmp_path, target="prod", dialect=dialect)
    assert prod.ok and prod.nodes == 8 and len(prod.findings) == (0 if dialect else 1)
    assert "run: dayfold validate" in (tmp_path / ".github/workflows/dayfold.yml").read_text()


def test_the_columns_and_sql_of_checks(shop):
    right = "  - not_null: ID, _day\n  - sql: select 1 from {{ this }} where _day = '{{ run_day }}'\n"
    shop.write("histories/orders.yml", f"source: raw.orders\nunique_key: id\nchecks:\n{right}")
    shop.write("feeds/a.yml", "columns: [id, amount]\nchecks: [{unique: amuont}]")
    shop.write("feeds/b.yml", "checks:\n  - not_null: anything\n  - sql: select from from {{ this }}")
    errors = found(shop)
    assert list(errors) == ["feeds/a.yml:2", "feeds/b.yml:1"]
    assert "Did you mean amount?" in errors["feeds/a.yml:2"] and "syntax error" in errors["feeds/b.yml:1"]


def test_the_dialect_is_the_targets(shop):
    shop.write("steps/s.sql", "select x from unnest([1]) as x with offset as n")
    assert list(found(shop)) == ["steps/s.sql:1"]
    assert found(shop, dialect="bigquery") == {}
    shop.write("dayfold.yml", "targets: {ci: {db: '${NO_SUCH_DB}'}}")
    shop.write("steps/broken.sql", "selec broken frm")
    assert list(found(shop)) == ["steps/broken.sql:1"]
    with pytest.raises(dayfold.UsageError, match="Did you mean snowflake"):
        found(shop, dialect="snowflak")


def test_mistakes_in_the_settings_and_circles(shop):
    shop.write(
        "dayfold.yml", "timezone: Tokio\nschedule: often\ntargets: {a: {db: 'mysql://h/d'}}\ndefaults: {fedes: {}}"
    )
    shop.write("steps/a.sql", "select * from {{ ref('b') }}")
    shop.write("steps/b.sql", "select * from {{ ref('a') }}")
    assert list(found(shop)) == [*(f"dayfold.yml:{line}" for line in (1, 2, 3, 4)), "steps/a.sql:1"]
    shop.write("dayfold.yml", "thread: 1\nretries: many")
    assert list(found(shop)) == ["dayfold.yml:1", "dayfold.yml:2"]


def test_what_needs_an_unset_variable_is_a_warning_and_no_secret_shows(shop, monkeypatch):
    shop.write("dayfold.yml", "timezone: ${NO_SUCH_ZONE}\nvars: {clause: '${NO_SUCH_CLAUSE}'}")
    shop.write("histories/h.yml", "unique_key: id\nsource: ${NO_SUCH_SOURCE}")
    shop.write("steps/a.sql", "select 1 from t where true {{ var('clause') }}")
    shop.write("steps/b.sql", "select * from {{ ref('raw.orders', days_back=env_var('NO_SUCH_DAYS')) }}")
    assert found(shop) == {}
    assert list(found(shop, "warning")) == ["dayfold.yml:1", "histories/h.yml:2", "steps/a.sql:1", "steps/b.sql:1"]
    assert [shop.cli("validate", *flags).exit_code for flags in ([], ["--strict"])] == [0, 1]

    monkeypatch.setenv("API_TOKEN", "hunter22")
    shop.write("steps/c.sql", "select 1 as a {{ env_var('API_TOKEN') }}")
    shop.write("steps/d.sql", f"select {{{{ env_var('API_TOKEN') }}}} from {ORDERS}")
    shop.write("steps/e.sql", "select * from {{ get_external_table('raw.' ~ env_var('API_TOKEN')) }}")
    said = shop.cli("validate").output
    assert "steps/c.sql:1: error" in said and "steps/d.sql:1: error" in said and "hunter22" not in said


def test_the_command_and_the_way_to_opt_out(shop):
    shop.write("steps/s.sql", "selec broken frm")
    result = shop.cli("validate", "--format", "json")
    assert result.exit_code == 1
    assert [(it["line"], it["severity"]) for it in json.loads(result.stdout)["findings"]] == [(1, "error")]
    with pytest.raises(dayfold.DayfoldError, match="1 error"):
        dayfold.validate(project=shop.root).raise_for_status()
    shop.write("steps/s.sql", "-- dayfold: no-validate\nselec broken frm")
    result = shop.cli("validate")
    assert (result.exit_code, result.output) == (0, "Checked 3 nodes for duckdb: 0 errors, 0 warnings.\n")
