"""Whatever is typed, and wherever it is pointed, the answer is a message of ours."""

import os
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import duckdb
import pytest

import dayfold
from dayfold.model.days import day_of, span_between
from dayfold.model.names import TableName
from dayfold.model.types import parse_type
from dayfold.project.document import read_document
from dayfold.sources.dates import dates_in
from dayfold.sources.listing import Listing
from tests.faults.commands import Command
from tests.shop import Shop

ROUNDS = int(os.environ.get("DAYFOLD_TEST_SEEDS", "2"))
ODD = [*"\"'`\\ \n\t\0.,;:=*?+-%${}[]()/²٣日😀", "\udc83", "..", "9" * 30, "x" * 300]
DAYS = "2024-01-01 20240102 2024/1/3 0001-01-01 9999-12-31 2024 W01 T 23:59 +14:00 -23:59 Z latest .. ,"
TABLES = "members_history main shop raw members temp system dayfold_meta ledger . . ."
TYPES = "decimal numeric varchar int ( ) , 0 38 39"
PATTERNS = "data/ members/ {date} {date: } %Y %y %m %d %b %H %-d % * **/ [ ] z-a ! ^ && ~ .csv 20240101"
NAMES = "2024 1900 2099 01 02 13 31 - _ / . T + Sept ſep Jan hour= 20240101 0930 9999 +99:99"
YAML = "a: - &x *x <<: ! !!int ? | > --- ... %YAML %TAG 1.3 1e999 # \\U99999999 \\x"


def texts(words, count):
    """Mostly of the words that a parser knows, so that they get far into it."""
    chance, known = random.Random(words), words.split()
    for _ in range(count * ROUNDS):
        yield "".join(chance.choice(ODD if chance.random() < 0.25 else known) for _ in range(chance.randint(1, 5)))


def check(call, words, count):
    escaped = {}
    for text in texts(words, count):
        try:
            with suppress(dayfold.DayfoldError):
                call(text)
        except Exception as error:
            escaped.setdefault(repr(error)[:40], text[:80])
    assert not escaped


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("shop"), settings="end: 2024-01-02")
    shop.write("feeds/members.yml", "tags: [crm]")
    shop.write("histories/members.yml", "source: data/members\nunique_key: id")
    for number in (1, 2):
        shop.drop("members", number, f"id,v\n1,{number}")
    shop.ran()
    return shop


@pytest.mark.parametrize(
    ("parse", "words"),
    [
        (day_of, DAYS),
        (lambda text: span_between(text, text), DAYS),
        (TableName.parse, TABLES),
        (parse_type, TYPES),
        (lambda text: dates_in([text, text[::-1], "20240101" + text]), NAMES),
    ],
    ids=["day", "range", "table", "type", "dates in names"],
)
def test_a_parser(parse, words):
    check(parse, words, 1_000)


def test_patterns(shop):
    check(lambda text: Listing.of(f"{shop.root}/data/x{text}".replace("..", "")).dumps(), PATTERNS, 500)


def test_specs(tmp_path):
    def read(text):
        (path := tmp_path / "t.yml").write_text(text.replace(":", ": "), errors="surrogateescape")
        read_document(path)

    check(read, YAML + ' " "', 500)


CALLS = {
    "selector": (
        lambda shop, text: dayfold.status(text, project=shop.root),
        "members_history raw.members tag: crm + +",
    ),
    "feed days": (lambda shop, text: dayfold.load(f"members={text}", project=shop.root, dry_run=True), DAYS),
    "run days": (lambda shop, text: shop.run(day=text, dry_run=True), DAYS),
    "asof day": (lambda shop, text: dayfold.asof("members_history", text, db=shop.db), DAYS),
    "asof table": (lambda shop, text: dayfold.asof(text, 20240101, db=shop.db), TABLES),
    "table source": (lambda shop, text: dayfold.fold(f"table:{text}", "id", db=shop.db, dry_run=True), TABLES + " *"),
    "key": (lambda shop, text: dayfold.fold(shop.root / "data", text, db=shop.db, dry_run=True), "id v || ( ) , '"),
    "trace": (lambda shop, text: dayfold.trace("members_history", text, db=shop.db), "1 1e9 nan -"),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_argument(shop, name):
    call, words = CALLS[name]
    with duckdb.connect(shop.db):  # which saves opening the file each time
        check(lambda text: call(shop, text), words, 15)


FOLD = ("fold", "data", "--key", "id")


@pytest.fixture
def folder():
    """Not among pytest's, which no other user can enter."""
    with tempfile.TemporaryDirectory() as name:
        Shop(folder := Path(name)).drop("members", 1, "id,v\n1,a")
        (folder / "dayfold.yml").unlink()
        yield folder


@pytest.mark.parametrize("db", ["data", "notes.txt", "table.csv", "nowhere/t.duckdb"])
def test_a_db_that_is_none_is_refused_and_left_alone(folder, db):
    for name in ("notes.txt", "table.csv"):
        (folder / name).write_text("id,v\n1,a\n")
    ended = Command(folder, *FOLD, "--db", db).ended()
    assert ended.status in (1, 2) and db in ended.err, ended.said
    assert {path.read_text() for path in folder.glob("*.*")} == {"id,v\n1,a\n"}


def as_another_user():
    """To root, no folder is read-only. Modules and the data must be at hand before the switch."""
    if os.geteuid() == 0:
        dayfold.fold("data", "id", db=":memory:")
        os.seteuid(65534)


def test_a_read_only_folder(folder):
    folder.chmod(0o555)
    ended = Command(folder, *FOLD, prepare=as_another_user).ended()
    assert (ended.status, "Permission denied" in ended.err, "dayfold.duckdb" in ended.err) == (1, True, True), ended.err


def close_the_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    os.dup2(writing, 1)
    sys.stdout = os.fdopen(1, "w", closefd=False)  # the old one takes its descriptor for a file


@pytest.mark.parametrize("format_", ["table", "csv"])
def test_a_closed_pipe_is_met_with_silence(shop, format_):
    ended = Command(shop.root, "asof", "members_history", 20240101, "--format", format_, prepare=close_the_pipe).ended()
    assert ended.err == ""


def test_a_file_whose_name_is_not_utf_8(folder):
    name = os.fsdecode("会員.csv".encode("cp932"))
    (folder / "data/members/20240101/part.csv").rename(folder / "data/members/20240101" / name)
    ended = Command(folder, *FOLD).ended()
    assert (ended.status, "UTF-8" in ended.err, "20240101" in ended.err) == (1, True, True), ended.said
