"""Marked secrets go in wherever one can, and everything that comes out is searched for them."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from dayfold.cli import main
from dayfold.engines import Access, Session, connect
from dayfold.engines.base import OWN_SCHEMA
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
    shop.step("hashed", "select md5('{{ var('salt') }}' || v) as v from {{ ref('members_history') }} as m")
    shop.step("miscast", "select cast('{{ var('salt') }}' as integer) as n", "table")
    shop.step("misquoted", "select '{{ env_var('API_TOKEN') }}' as n", "table")
    shop.step("script", "select 1; select {{ env_var('SALT') | upper }}", "script", start=20240101)

    commands = [("run", "--dry-run"), ("run",), ("load",), ("status",), ("status", "--day", "20240101")]
    with webhook(monkeypatch) as hook:
        texts = [said(*command, "--format", format_) for command in commands for format_ in ("table", "json")]
        texts += [said("export", what) for what in ("backstage", "dbt-sources", "manifest", "openlineage")]
        texts += [said("ui", "--out", "page.html"), *hook.posts, *stored(shop)]
    assert hook.posts and "${SALT}" in texts[0] and "${SALT}" in (tmp_path / "page.html").read_text()
    assert not leaks(texts)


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
