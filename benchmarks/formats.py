"""Times a fold of the same rows saved as gzip, zip, xlsx and fixed-width records, at two sizes.

Usage: python benchmarks/formats.py [--rows 20000 200000] [--repeats 3]
"""

import argparse
import gzip
import json
import os
import statistics
import tempfile
import zipfile
from pathlib import Path

import openpyxl
from timing import DAYFOLD, timed

DUMPS = 4
WIDTHS = {"id": 8, "name": 16, "city": 8, "joined": 10, "points": 6}


def rows_of(day, count):
    """Each day, another hundredth of the rows has a new value."""
    for n in range(count):
        yield n, f"member {n}", f"city {n % 47}", f"2023-{n % 12 + 1:02}-{n % 28 + 1:02}", n % 997 + (n % 100 < day)


def as_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [WIDTHS, *rows]).encode()


def write_gzip(path, rows):
    path.with_suffix(".csv.gz").write_bytes(gzip.compress(as_csv(rows), 6))


def write_zip(path, rows):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("members.csv", as_csv(rows))


def write_xlsx(path, rows):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [list(WIDTHS), *rows]:
        sheet.append(row)
    book.save(path.with_suffix(".xlsx"))


def write_fixed(path, rows):
    layout = "".join(f"{{:<{width}}}" for width in WIDTHS.values()) + "\n"
    path.with_suffix(".dat").write_text("".join(layout.format(*row) for row in rows))


FORMATS = {
    "gzip": (write_gzip, []),
    "zip": (write_zip, []),
    "xlsx": (write_xlsx, []),
    "fixed": (write_fixed, ["--widths", ",".join(f"{name}:{width}" for name, width in WIDTHS.items())]),
}


def fold(source, count, options):
    """The user CPU time and the timing of one fold into a new database."""
    with tempfile.TemporaryDirectory() as folder:
        before = os.times().children_user
        timing = timed(DAYFOLD, "fold", source, "--key", "id", "--format", "json", *options, cwd=folder)
        assert json.loads(timing.output)["versions"] == count + sum(n % 100 < DUMPS - 1 for n in range(count))
        return os.times().children_user - before, timing


def measure(root, count, names, repeats):
    for name in names:
        (root / name).mkdir()
        for day in range(DUMPS):
            FORMATS[name][0](root / name / f"2024010{day + 1}", rows_of(day, count))
    # The formats take turns, so that a slow minute slows them all.
    rounds = [{name: fold(root / name, count, FORMATS[name][1]) for name in names} for _ in range(repeats)]
    cpu = {name: statistics.median(each[name][0] for each in rounds) for name in names}
    print(f"{DUMPS} dumps of {count:,} rows")
    for name in names:
        wall = statistics.median(each[name][1].seconds for each in rounds)
        ratio = cpu[name] / cpu[names[0]]
        print(f"  {name:<8}{cpu[name]:7.2f} s user CPU{ratio:7.2f} x {names[0]}{wall:8.2f} s elapsed", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    for count in given.rows:
        with tempfile.TemporaryDirectory(prefix="dayfold-bench-") as folder:
            measure(Path(folder), count, given.formats, given.repeats)
