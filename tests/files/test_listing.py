import os
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayfold import DayfoldError, UsageError
from dayfold.sources import ReadOptions, SourceSpec, open_source
from dayfold.sources.dates import Pattern, dates_in, moment_of, patterns_for

UUID = "20190312-abcd-4abc-8abc-0123456789ab"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("20240101/a.csv 20240101/b.csv 20240102/a.csv", {"2024-01-01": 2, "2024-01-02": 1}),
        (f"dt=2024-01-01/part-0-{UUID}.parquet dt=2024-01-01/000000_0", {"2024-01-01": 2}),
        ("c=JP/dt=2024-01-01/a.csv c=US/dt=2024-01-01/a.csv", {"2024-01-01": 2}),
        ("x_2024-01-01.csv X-20240102.tsv.gz 会員2024年1月3日.xlsx", {f"2024-01-0{n}": 1 for n in (1, 2, 3)}),
        ("2024/01/01/a.csv 2024/1/2/a.csv", {"2024-01-01": 1, "2024-01-02": 1}),
        ("year=2024/month=1/day=2/hour=3/a.csv", {"2024-01-02 03:00:00": 1}),
        ("2024/01/x_20240102.csv 2024/02/x_20240203.csv", {"2024-01-02": 1, "2024-02-03": 1}),
        ("01-02-2020.csv 01-22-2020.csv", {"2020-01-02": 1, "2020-01-22": 1}),
        ("01.02.2020.csv 22.01.2020.csv", {"2020-01-22": 1, "2020-02-01": 1}),
        ("5Jan2024.csv February-3-2024.csv", {"2024-01-05": 1, "2024-02-03": 1}),
        ("x_20240101T0930.csv x_20240101_213005.csv", {"2024-01-01 09:30:00": 1, "2024-01-01 21:30:05": 1}),
        ("x_20240101093000.csv", {"2024-01-01 09:30:00": 1}),
        ("x_2024-01-01T09:30:00+09:00.csv", {"2024-01-01 00:30:00": 1}),
        ("x_20240101_06.csv x_20240101_18.csv", {"2024-01-01 06:00:00": 1, "2024-01-01 18:00:00": 1}),
        ("2024/01/01/00/a.json 2024/01/01/01/a.json", {"2024-01-01": 1, "2024-01-01 01:00:00": 1}),
        ("x_20240101_0001.csv x_20240101_0002.csv", {"2024-01-01": 2}),
        ("x_20240101_part1.csv x_20240101_part2.csv", {"2024-01-01": 2}),
        ("x_20240101-000000000000.csv x_20240101-000000000001.csv", {"2024-01-01": 2}),
        ("20240101/made_20240102.csv 20240102/made_20240103.csv", {"2024-01-01": 1, "2024-01-02": 1}),
        ("x_2024-01.csv x_2024-02.csv", {"2024-01-01": 1, "2024-02-01": 1}),
        ("202401/a.csv 202402/a.csv", {"2024-01-01": 1, "2024-02-01": 1}),
        (
            "README.txt SOURCE.md notes.txt .DS_Store 20240101/_SUCCESS 20240101/.a.csv.crc 20240101/~$a.xlsx "
            "20240101/_temporary/0/a.csv 20240101/a.csv.tmp 20240101/manifest.json 20240101/a.csv 20240102.done",
            {"2024-01-01": 1},
        ),
        ("README.md", {}),
        ("20240101/a.csv 20240101/a.flag docs.zip", {"2024-01-01": 1}),
        ("20240101/cargo_manifest.csv 20240101/export_info.csv 20240101/manifest-files.csv", {"2024-01-01": 3}),
        ("20240101/venue_0000_part_00 20240101/venue_0001_part_00 20240101/venue_manifest", {"2024-01-01": 2}),
        (
            "20240101/job/export_info_job.json 20240101/job/export_tables_info_job_from_1_to_1.json "
            "20240101/job/shop/public.a/1/_SUCCESS 20240101/job/shop/public.a/1/part-00000.gz.parquet",
            {"2024-01-01": 1},
        ),
        (
            "20240101/x/_started 20240101/x/manifest-files.json 20240101/x/manifest-summary.json "
            "20240101/x/manifest-summary.checksum 20240101/x/data/a.json.gz",
            {"2024-01-01": 1},
        ),
    ],
)
def test_dates_are_found_in_names(folder, names, expected):
    assert folder.listed(names.split()) == expected


@pytest.mark.parametrize(
    ("names", "said"),
    [
        ("01-02-2020.csv 01-03-2020.csv", "may be of 2020-01-02 or of 2020-02-01"),
        ("13-02-2020.csv 01-13-2020.csv", "not all in one order"),
        ("20240101/a.csv 20240101_old/a.csv", "20240101_old/a.csv are not named alike"),
        ("20240101/a.csv 20240102_old/a.csv", "not named alike"),
        ("20240101/a.csv 20240101_2/a.csv", "not named alike"),
        ("orders/20240101/a.csv orders_eu/20240101/a.csv", "not named alike"),
        ("x_20240101.csv x_20240101(1).csv", "not named alike"),
        ("x_20240101_v1.csv x_20240101_v2.csv", "not named alike"),
        ("x_20240101.csv latest.csv", "no date in latest.csv"),
        ("x_20240101.zip latest.zip", "no date in latest.zip"),
        ("x_20240101.csv.bz2 latest.csv.bz2", "no date in latest.csv.bz2"),
        ("20240229.csv 20240230.csv", "20240230.csv is not in the calendar"),
        ("x_20240101_01.csv x_20240101_02.csv", "an hour or the number of a part"),
        ("x_20240101_20240107.csv x_20240108_20240114.csv", "more than one date"),
    ],
)
def test_unclear_names_ask_for_a_pattern(folder, names, said):
    with pytest.raises(DayfoldError, match=said) as raised:
        folder.listed(names.split())
    assert "{date:" in str(raised.value)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("items-20240101.csv items-20240102.csv items-latest.csv", [{"2024-01-01": 1, "2024-01-02": 1}]),
        ("a[1]_5Jan2024.csv.bz2 latest.csv", [{"2024-01-05": 1}]),
        ("x_20240101_p1.csv x_20240101_p2.csv x_latest_p1.csv", [{"2024-01-01": 2}]),
        ("c=JP/dt=2024-01-01/a.csv c=US/dt=2024-01-01/b.csv latest/a.csv", [{"2024-01-01": 2}]),
        ("x_20240101T0930.csv latest.csv", [{"2024-01-01 09:30:00": 1}]),
        ("20240101/a.csv 20240102/a.csv 20240102_old/a.csv", [{"2024-01-01": 1, "2024-01-02": 1}]),
        ("x_20240101.csv x_20240102.csv x_20240102(1).csv", [{"2024-01-01": 1, "2024-01-02": 1}]),
        ("01-02-2020.csv", [{"2020-01-02": 1}, {"2020-02-01": 1}]),
        (
            "x_20240101_01.csv x_20240101_02.csv",
            [{"2024-01-01": 2}, {"2024-01-01 01:00:00": 1, "2024-01-01 02:00:00": 1}],
        ),
    ],
)
def test_the_suggested_patterns_fit_the_names(folder, names, expected):
    with pytest.raises(DayfoldError) as raised:
        folder.listed(names.split())
    assert [folder.listed([], pattern) for pattern in re.findall("'(.*?)'", str(raised.value))] == expected


@pytest.mark.parametrize(
    ("below", "expected"),
    [
        ("{date:%d-%m-%Y}.csv", {"2020-02-01": 1}),
        ("{date:%Y%m%d}", {"2024-01-01": 2}),
        ("{date}*/a.csv", {"2024-01-01": 2}),
        ("*/b.*", {"2024-01-01": 1}),
        ("**/[b].csv", {"2024-01-01": 1}),
        ("20240101", {"2024-01-01": 2}),
        ("20240101/a.csv", {"2024-01-01": 1}),
        ("missing", {}),
    ],
)
def test_an_address_takes_only_what_fits_it(folder, below, expected):
    names = ["01-02-2020.csv", "20240101/a.csv", "20240101/b.csv", "20240101_old/a.csv", "latest.csv"]
    assert folder.listed(names, below) == expected


@pytest.mark.parametrize("below", ["{date:%m}.csv", "{date:%Y%q}.csv", "{date:%Y", "{date:%Y%d}"])
def test_a_wrong_pattern_is_a_usage_error(folder, below):
    with pytest.raises(UsageError):
        folder.source(below)


@pytest.mark.parametrize(
    "address", ["data/members", "data/members/20240101", "members/dt=*/*.csv", "a/members_{date:%Y/%m}.csv.gz"]
)
def test_a_source_is_named_without_its_dates(local, address):
    assert open_source(SourceSpec(address), local).name == "members"


@pytest.mark.parametrize(
    "url",
    [
        "s3://me:hunter2@bucket/x",
        "az://bucket/x?sig=hunter2",
        "ftp://me:hunter2@host/x",
        "sftp://me:hunter2@127.0.0.1/x",
        "sftp://me@shop:a/hunter2@127.0.0.1/x",
    ],
)
def test_a_url_with_a_secret_is_refused_without_repeating_it(local, url):
    with pytest.raises(UsageError) as raised:
        open_source(SourceSpec(url), local)
    assert "hunter2" not in str(raised.value)


def test_a_rewrite_that_keeps_size_and_time_is_noticed_and_a_touch_keeps_the_digest(folder):
    path = folder.write("20240101.csv", "id\n1\n")
    source, times = folder.source(), path.stat()
    [before] = source.dumps()
    digest = source.digest(before)
    while path.stat().st_ctime_ns == times.st_ctime_ns:
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert source.dumps()[0].fingerprint != before.fingerprint
    assert source.digest(source.dumps()[0]) == digest
    path.write_text("id\n2\n")
    assert source.digest(source.dumps()[0]) != digest


def test_a_file_that_changes_or_goes_after_listing_is_a_problem(folder):
    folder.days("id\n1\n", "id\n1\n", "id\n1\n")
    dumps = folder.source().dumps()
    folder.write("20240101.csv", "id\n1\n2\n")
    (folder.path / "20240102.csv").unlink()
    batch = folder.source().read(dumps, ReadOptions())
    assert "changed while it was read" in batch.problems[dumps[0].moment]
    assert list(batch.schemas) == [dumps[2].moment]


def test_a_link_that_loops_is_not_followed(folder):
    folder.write("20240101/a.csv")
    (folder.path / "20240101" / "again").symlink_to(folder.path)
    assert folder.listed([]) == {"2024-01-01": 1}


def strings_of(pieces):
    return st.lists(st.sampled_from(pieces.split()) | st.characters(), max_size=12).map("".join)


NAMES = strings_of("2024 1999 0000 01 02 13 31 99 1 - _ / . : T + 年 月 Jan day= hour= 20240101 2024-01-01 0930")


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.lists(NAMES, max_size=4), strings_of("{date: {date} {date:%Y%m} } %Y %y %m %d %b %H %-d % * ** / [ ] ! - \\ ?")
)
def test_the_parsers_raise_only_our_errors(names, text):
    with suppress(DayfoldError):
        assert set(dates_in(names)) <= set(names)
    assert all(0 < count <= len(names) for _, count in patterns_for(names))
    with suppress(DayfoldError):
        for match in filter(None, map(Pattern.parse(text).regex.match, names)):
            moment_of(match.groupdict())
