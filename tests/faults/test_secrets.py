"""Marked secrets go in wherever one can, and everything that comes out is searched for them."""

import base64
import gzip
import json
import re
import threading
import traceback
from contextlib import contextmanager
from hashlib import md5
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import dayfold
from dayfold.cli import main
from dayfold.engines import Access, Session, connect
from dayfold.engines.base import OWN_SCHEMA
from dayfold.model.faults import Fault
from dayfold.model.names import TableName
from dayfold.sql import sql
from tests.servers import free_port
from tests.shop import Shop

MARK = "s3cr3t"


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_error(500, self.path)

    def log_message(self, *_):
        pass


@contextmanager
def webhook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HOOK", f"http://me:{MARK}-login@127.0.0.1:{server.server_port}/{MARK}-path?t={MARK}")
        yield server
        server.shutdown()


def said(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert "Usage:" not in result.output, result.output
    return f"\n$ {arguments[0]}\n{result.output}"


def stored(shop):
    """Every file, and in the clear dayfold's own tables and their copies, which are packed."""
    with connect(shop.db, Session(Access.READ)) as engine:
        tables = [entry.table for entry in engine.tables(TableName("", OWN_SCHEMA))]
        rows = [str(engine.fetch(sql("select * from :table", table=table))) for table in tables]
    assert "${SALT}" in "".join(rows)
    rows += [str(pq.read_table(path).to_pylist()) for path in shop.root.rglob("*.parquet")]
    return rows + [f"{path} {path.is_file() and path.read_bytes()}" for path in shop.root.rglob("*")]


def saved_page():
    """With its packed parts unpacked."""
    said("ui", "--out", "page.html")
    page = Path("page.html").read_text()
    packed = re.findall('type="text/plain">([^<]*)', page)
    return page + "".join(gzip.decompress(base64.b64decode(part)).decode() for part in packed)


def leaks(texts):
    return [text[max(at - 200, 0) : at + 50] for text in texts if (at := text.lower().find(MARK)) >= 0]


def test_no_secret_of_a_project_comes_out(tmp_path, monkeypatch):
    check_project(tmp_path, monkeypatch, str(tmp_path / "shop.duckdb"), "main")


def check_project(tmp_path, monkeypatch, db, schema):
    monkeypatch.setenv("DB", db)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SALT", f"{MARK}-salt")
    monkeypatch.setenv("API_TOKEN", f"{MARK}'token")
    shop = Shop(tmp_path, db)
    target = "{db: '${DB}', webhook: '${HOOK}', schema: " + schema + "}"
    shop.write("dayfold.yml", f"end: 2024-01-01\nvars: {{salt: '${{SALT}}'}}\ntargets: {{dev: {target}}}")
    shop.write("feeds/members.yml", "{}")
    shop.write("histories/members.yml", f"source: {schema}.members\nunique_key: id")
    shop.drop("members", 1, "id,v\n1,a")
    for node, value in (("salted", "md5('${SALT}')"), ("unsound", "cast('${SALT}' as integer)"), ("cut", "${SALT}")):
        source = f'source: "query:select 1 as id, {value} as v"'
        shop.write(f"histories/{node}.yml", f"{source}\nunique_key: id")
        shop.write(f"drift/{node}.yml", source)
    shop.step("hashed", "select md5('{{ var('salt') }}' || v) as v from {{ ref('members_history') }} as m")
    shop.step("miscast", "select cast('{{ var('salt') }}' as integer) as n", "table")
    shop.step("misquoted", "select '{{ env_var('API_TOKEN') }}' as n", "table")
    shop.step("script", "select 1; select {{ env_var('SALT') | upper }}", "script", start=20240101)

    commands = [("run", "--dry-run"), ("run",), ("load",), ("status",), ("status", "--day", "20240101")]
    with webhook(monkeypatch) as hook:
        texts = [said(*command, "--format", format_) for command in commands for format_ in ("table", "json")]
        texts += [said("export", what) for what in ("backstage", "dbt-sources", "manifest", "openlineage")]
        texts += [saved_page(), *hook.posts, *stored(shop)]
    assert hook.posts and "${SALT}" in texts[0] and "${SALT}" in saved_page()
    assert not leaks(texts)


@pytest.mark.parametrize("source", ["query:select 1 as id, md5('${SALT}') as v", "${SOURCE}"])
def test_a_query_gets_the_value_that_the_ledger_lacks(tmp_path, monkeypatch, source):
    def set_salt(salt):
        monkeypatch.setenv("SALT", salt)
        monkeypatch.setenv("SOURCE", f"query:select 1 as id, md5('{salt}') as v")

    set_salt(MARK)
    shop, events = Shop(tmp_path), []
    shop.write("dayfold.yml", "targets: {dev: {db: shop.duckdb}}")
    shop.write("histories/m.yml", f'source: "{source}"\nunique_key: id')
    for _ in range(2):
        assert [node.state for node in dayfold.run(project=tmp_path, listener=events.append).nodes] == ["done"]
    assert not leaks(map(str, events))
    assert dayfold.asof("m_history", "2999-01-01", db=shop.db)["v"].to_pylist() == [md5(MARK.encode()).hexdigest()]
    set_salt("another")
    assert "moved" in dayfold.run(project=tmp_path).nodes[0].problems[0].reason
    monkeypatch.delenv("SALT")
    monkeypatch.delenv("SOURCE")
    assert dayfold.verify("m_history", db=shop.db).ok
    assert dayfold.retract(
        "m_history", dayfold.trace("m_history", 1, db=shop.db)["dbt_valid_from"][0].as_py(), db=shop.db
    ).retracted


def test_a_secret_in_a_path_comes_out_nowhere(tmp_path, monkeypatch):
    monkeypatch.setenv("SALT", MARK)
    folder, shop = tmp_path / MARK, Shop(tmp_path / "shop")
    folder.mkdir()
    for day, text in enumerate(("id\n1", "id\n1,2,3", "id\n2"), 1):
        (folder / f"2024010{day}.csv").write_text(text)
    (folder / "20231231.parquet").write_text("no Parquet file")
    shop.write("dayfold.yml", "end: 2024-01-03\ntargets: {dev: {db: shop.duckdb}}")
    shop.write("histories/m.yml", "{source: '../${SALT}', unique_key: id, skip_bad: true}")
    shop.write("drift/m.yml", "source: '../${SALT}'")
    monkeypatch.chdir(shop.root)
    texts = [said("run", "--dry-run"), said("run"), said("status"), saved_page(), *stored(shop)]
    texts += [said("export", what) for what in ("backstage", "dbt-sources", "manifest", "openlineage")]
    assert not leaks(texts)
    assert dayfold.verify("m_history", db=shop.db).dumps_checked == 2


def test_a_traceback_of_a_query_has_no_value(tmp_path, monkeypatch):
    monkeypatch.setenv("SALT", MARK)
    with pytest.raises(dayfold.EngineError) as failure:
        dayfold.fold("query:select cast('${SALT}' as integer) as id", "id", db=tmp_path / "shop.duckdb")
    assert "${SALT}" in str(failure.value)
    assert not leaks(traceback.format_exception(failure.value))


def test_no_cell_or_key_leaves_by_webhook_export_or_saved_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop, email = Shop(tmp_path), f"{MARK}@example.com"
    shop.write("dayfold.yml", "end: 2024-01-02\ntargets: {dev: {db: shop.duckdb, files: data, webhook: '${HOOK}'}}")
    shop.write("feeds/typed.yml", "types: {n: integer}")
    shop.drop("typed", 1, f"n\n{email}")
    shop.write("feeds/members.yml", "{}")
    shop.drop("members", 1, f"id,v\n{email},a\n{email},b")
    shop.drop("members", 2, f"id,v\n{email},a")
    shop.write("histories/strict.yml", "{source: '{files}/members', unique_key: id}")
    shop.write("histories/lenient.yml", "{source: '{files}/members', unique_key: id, skip_bad: true}")
    shop.step("miscast", "select cast(id as integer) as n from {{ ref('raw.members') }} as m", "table")

    with webhook(monkeypatch) as hook:
        printed = said("run")
        outside = [saved_page(), said("export", "manifest"), said("export", "openlineage"), *hook.posts]
        assert leaks([printed]) and leaks([said("status")])
    assert not leaks(outside)
    assert all("A key has more than one row." in text for text in outside)
    faults = [event for event in json.loads(hook.posts[0])["events"] if event["kind"] != "late"]
    told = {event["node"]: (event["day"], event["fault"], event["file"]) for event in faults}
    assert told == {
        "lenient_history": ("2024-01-01", "duplicate_key", "20240101/part.csv"),
        "strict_history": ("2024-01-01", "duplicate_key", "data/members/20240101/part.csv"),
        "miscast": ("2024-01-02", "database", None),
        "raw.typed": ("2024-01-01", "wrong_type", "data/typed/20240101/part.csv"),
    }


ADDRESSES = [
    ("db", "postgresql://me:{secret}@127.0.0.1:{port}/shop"),
    ("db", "postgresql://me@127.0.0.1:{port}/shop?password={secret}"),
    ("db", "postgresql:/me:{secret}@127.0.0.1:{port}/shop"),
    ("db", "jdbc:postgresql://127.0.0.1:{port}/shop?password={secret}"),
    ("db", "host=127.0.0.1 password={secret}"),
    ("db", "me:{secret}@127.0.0.1"),
    ("files", "s3://key:{secret}@127.0.0.1:{port}/lake"),
    ("files", "s3:/key:{secret}@127.0.0.1:{port}/lake"),
    ("files", "https://127.0.0.1:{port}/lake?sig={secret}"),
    ("webhook", "127.0.0.1:{port}/{secret}"),
]


@pytest.mark.parametrize(("option", "address"), ADDRESSES)
def test_no_secret_in_an_address_that_fails_comes_out(tmp_path, monkeypatch, option, address):
    address = address.format(secret=MARK, port=free_port())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ADDRESS", address)
    shop = Shop(tmp_path)
    shop.write("dayfold.yml", f"end: 2024-01-01\ntargets: {{dev: {{{option}: '${{ADDRESS}}'}}}}")
    shop.write("feeds/members.yml", "{}")
    shop.drop("members", 1, "id\n1")
    if option == "files":
        (tmp_path / "feeds/members.yml").unlink()
        shop.write("histories/members.yml", "source: '{files}/members'\nunique_key: id")
    source = [address] if option == "files" else ["data", f"--{option}", address]
    texts = [said("fold", *source, "--key", "id"), said("drift", *source), said("load", "--dry-run"), said("run")]
    texts += [said("status"), said("export", "manifest"), said("export", "dbt-sources"), said("export", "backstage")]
    assert not leaks(texts + [str(path) for path in tmp_path.rglob("*")])


@pytest.mark.parametrize(
    "reason",
    [MARK, f"{MARK}/x: wrong", f"DuckDB: 'a\n  in s3://{MARK}/x\n'", f"born 1999-01-01: {MARK}", f"x\n  in {MARK}/y"],
)
def test_no_part_of_an_unknown_reason_is_taken_for_a_day_or_a_file(reason):
    fault = Fault.of(reason)
    assert (fault.day, fault.file, leaks([str(fault)])) == (None, None, [])
