import os
import random

import pytest

from dayfold.readers.base import SourceSpec, UnreadableError
from dayfold.readers.scan import open_file

WIDTHS = {"widths": "id:3,v:8,n:4", "encoding": "cp932"}
ROWS = [(1, "山田太郎", 5), (2, "ｽｽﾞｷ 表", 1200), (3, "能\u3000", None)]
RUNS = int(os.environ.get("DAYFOLD_FUZZ_RUNS", "400"))


def record(id_, name, n):
    return f"{id_:>3}".encode() + name.encode("cp932").ljust(8) + f"{n or '':>4}".encode()


RECORDS = [record(*row) for row in ROWS]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"\r\n".join(RECORDS) + b"\r\n\x1a", {}),
        (b"".join(RECORDS), {}),
        (b"\n".join(each.rstrip(b" ") for each in RECORDS), {"skip_bottom": 0}),
        (b"\n".join([b"id v       n   ", *RECORDS]), {"widths": "3,8,4"}),
        (
            b"\n".join([b"H20240101", *RECORDS, b"T00003999"]),
            {"skip_top": 1, "skip_bottom": 1, "row_count": "T{rows:5}*"},
        ),
    ],
    ids=["lines", "no line breaks", "trimmed", "header", "header and trailer records"],
)
def test_widths_count_bytes(folder, content, options):
    folder.days(content, suffix="dat")
    folder.fold(**WIDTHS | options)
    assert [tuple(row.values()) for row in folder.rows()] == [(i, v.strip(), n) for i, v, n in ROWS]


def test_ebcdic(folder):
    folder.days("  1Ada     5     2Bob     6   ".encode("cp037"), suffix="dat")
    assert folder.values(**WIDTHS | {"encoding": "cp037"}) == ["Ada", "Bob"]


@pytest.mark.parametrize(
    ("records", "options", "said"),
    [
        (RECORDS, {"widths": "id:3,v:7,n:5"}, "line 1: it is not cp932 text, or a column ends inside a character"),
        (RECORDS, {"encoding": None}, "line 1: it is not utf-8 text"),
        ([RECORDS[0], RECORDS[1] + b"9", RECORDS[2]], {}, "line 2: the record has 16 bytes"),
        ([b"H2024", *RECORDS], {}, 'If it is not data, give `skip_top="1"`'),
        ([*RECORDS, b"T3"], {}, 'If it is not data, give `skip_bottom="1"`'),
        ([*RECORDS, record("T", "", 3)], {}, "line 4: 'T' looks like a trailer record"),
    ],
)
def test_a_record_that_does_not_fit_is_named(folder, records, options, said):
    folder.days(b"\n".join(records), suffix="dat")
    assert said in folder.refusal(**WIDTHS | options)


def test_random_records_give_the_cells_that_were_written(folder):
    chance, sizes = random.Random(3), [6, 1, 9, 4]

    def cell(size):
        text = "".join(chance.choices('ab,"\\|; ｱ表能ソ', k=size)).encode("cp932")[:size].decode("cp932", "ignore")
        return text.encode("cp932").ljust(size)

    rows = [[f"k{n:04} ".encode(), *map(cell, sizes[1:])] for n in range(500)]
    folder.days(b"\n".join(map(b"".join, rows)), suffix="dat")
    _, (found,) = folder.read(widths=sizes, encoding="cp932", header=False)
    assert found == [tuple(each.decode("cp932").strip() or None for each in row) for row in rows]


def test_any_bytes_and_options_are_opened_or_refused(tmp_path):
    """Only UnreadableError may come out, also from the repair, which goes through every row."""
    chance = random.Random(11)
    pieces = [*(bytes([c]) for c in b',,,;|\t""\\  \n\n\n\r\0\x1a\x1f\x81\xff12a'), b"id", b"H", b"TRAILER", b"Total"]
    pieces += [b"20240101", b"sep=", b"\xef\xbb\xbf", "表".encode("cp932"), b'{"a":', b"[", b"]", b"{", b"}"]
    choices = {
        "widths": [("2", "3"), ("a:1", "b:4", "c:2")],
        "encoding": ["cp932", "utf-16", "cp037"],
        "quote": ["none", "'"],
        "escape": ["\\"],
        "header": [False],
        "header_rows": [2, 3],
        "skip_top": [0, 1, 5],
        "skip_bottom": [0, 1, 5],
        "totals": ["skip"],
        "row_count": ["T{rows}"],
        "records": ["a", "a.a"],
        "settled": [{"header": ["id", "a"]}, {"header": ["id"]}],
    }
    outcomes, path = set(), tmp_path / "file"
    for _ in range(RUNS):
        path.write_bytes(b"".join(chance.choices(pieces, k=chance.randrange(40))))
        options = {name: chance.choice(values) for name, values in choices.items() if chance.random() < 0.3}
        spec = SourceSpec("t", **{"encoding": "latin-1", **options})
        try:
            if file := open_file(0, chance.choice(["a.txt"] * 5 + ["a.json"]), "a", path, tmp_path / "temp", spec):
                file = file.original or file
                file.layout.repaired(file.path, tmp_path / "repaired")
            outcomes.add("opened")
        except UnreadableError:
            outcomes.add("refused")
    assert outcomes == {"opened", "refused"}
