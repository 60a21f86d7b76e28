"""A project with the files, tables and nodes that the guides' examples name, for the first week of 2024."""

import duckdb

from tests.shop import day, days

LAST = day(7)
SPECS = {
    "dayfold.yml": f"""
        end: {LAST}
        targets: {{dev: {{db: dayfold.duckdb}}, prod: {{db: prod.duckdb}}}}
        formats: {{host: {{separator: "|"}}}}""",
    **dict.fromkeys(["feeds/orders.yml", "feeds/members.yml", "feeds/stock.yml", "feeds/crm/customers.yml"], "{}"),
    "steps/plays.sql": "{{ config(materialized='daily') }} select * from {{ get_external_table('music.streams') }}",
    "steps/sales.sql": "{{ config(tags='finance') }} select count(*) as n from {{ ref('orders') }}",
    "../dbt/dbt_project.yml": "name: shop",
    "../dbt/models/.keep": "",
}
DUMPS = [
    *(f"data/{feed}/%Y%m%d/a.csv" for feed in ("orders", "members", "stock", "customers")),
    *(
        "exports/members/%Y%m%d/a.csv",
        "exports/members_%Y%m%d.csv",
        "reports/%m-%d-%Y.csv",
        "drops/%Y%m%d/members_1.csv",
    ),
]
ROW = "1 as id, 1 as member_id, 'free' as plan, 'intro' as track, false as is_test"


def write(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)


def make_project(root):
    for name, text in SPECS.items():
        write(root, name, text)
    script = [f"create schema {schema}" for schema in ("lake", "music", "analytics")]
    for each in days(1, LAST.day):
        for pattern in DUMPS:
            write(root, each.strftime(pattern), f"id,member_id,status,plan\n1,1,active,{each:%a}\n")
        write(root, f"data/erp/orders/dt={each}/a.csv", "order_id|ships_on|note|total\n1|31.01.2024|x|9.50\n")
        write(root, f"data/erp/orders/dt={each}/_SUCCESS", "")
        shards = ("lake.members", "music.streams", "analytics.events")
        script += [f"create table {table}_{each:%Y%m%d} as select {ROW}" for table in shards]
    week = f"unnest(generate_series(date '{day(1)}', date '{LAST}', interval 1 day))::date"
    script += [
        f"create table lake.member as select {ROW}",
        f"create table lake.old_snapshot as select {ROW}, {week} as snapshot_date",
        f"create table music.streams as select {ROW}, {week} as day",
    ]
    with duckdb.connect(root / "dayfold.duckdb") as db:
        db.execute(f"begin; {'; '.join(script)}; commit")
