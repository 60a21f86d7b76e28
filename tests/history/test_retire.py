"""What `retire` proves and removes, and above all what it leaves."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import zipfile
from itertools import count

import pytest
from click.testing import CliRunner
from openpyxl import Workbook

import dayfold
from dayfold.cli import main
from dayfold.model.events import Statement
from tests.lake import bag
from tests.series import day

DUMPS = ("id,v / 1,a / 2,a", "id,v / 1,b / 2,a", "id,v / 1,b", "id,v / 1,c / 2,a")


def retire(series, through=9, **options):
    return series.call(dayfold.retire, day(through).date(), **{"delete": True, **options})


def kept(result):
    return {dump.day.day: dump.reason for dump in result.kept}


def left(series):
    return sorted(int(path.parent.name[-2:]) for path in series.folder.glob("*/*"))


def test_the_printed_statements_remove_the_proven_dumps(series):
    series.folder = series.folder.parent / "it's $(here)" / "members"
    series.write_all(*DUMPS)
    series.fold()
    done = CliRunner().invoke(main, ["retire", "members_history", "--through", "2024-01-03", "--db", series.db])
    assert "proved 3 days" in done.stderr and "35 bytes" in done.stderr
    assert left(series) == [1, 2, 3, 4]
    subprocess.run(["sh"], input=done.stdout, text=True, check=True)
    assert left(series) == [4]
    said = CliRunner().invoke(main, ["verify", "members_history", "--db", series.db]).output
    assert "2024-01-01 to 2024-01-03: compared with checksums" in said and "not proven" not in said


def test_a_dry_run_seals_and_removes_nothing(series):
    series.write_all(*DUMPS)
    series.fold()
    assert len(retire(series, dry_run=True, view="v").proven) == 4
    assert (left(series), retire(series, through=1).sealed) == ([1, 2, 3, 4], [day(1)])


def test_held_unfolded_and_changed_dumps_stay(series):
    series.write_all(DUMPS[0], "id,v / 1,a / 1,b", *DUMPS[2:])
    series.fold(skip_bad=True)
    series.write(3, "id,v / 1,x")
    series.write(5, DUMPS[0])
    reasons = kept(retire(series))
    assert reasons == {
        2: "it is held",
        3: "it is not the dump that was folded; fold it first",
        5: "it was never folded",
    }
    assert left(series) == [2, 3, 5]


@pytest.mark.parametrize(
    ("options", "second", "reason"),
    [
        ({"ignore_cols": "v"}, "id,v,n / 1,b,1", "whose v it does not track"),
        ({"exclude_cols": "v"}, "id,v,n / 1,a,1", "v is not stored"),
        ({"keep_latest_by": "n"}, "id,v,n / 1,a,1 / 1,b,0", "only the one with the greatest n"),
        ({"hard_deletes": "ignore"}, "id,v,n / 1,a,1", "deletions are not recorded"),
    ],
)
def test_a_dump_stays_if_an_option_loses_some_of_it(series, options, second, reason):
    series.write_all("id,v,n / 1,a,1", second)
    series.fold(**options)
    assert reason in kept(retire(series))[2]
    assert 2 in left(series)


def test_a_dump_that_a_repair_would_need_stays(series):
    series.write_all(*["id,v,n / 1,a,1"] * 3, None, *["id,v,n / 1,a,1"] * 3)
    series.fold(ignore_cols="n")
    assert kept(retire(series)) == {5: "a repair of the day beside it would need it"}
    series.write(4, "id,v,n / 1,b,1")
    assert series.fold().versions == 3


def test_a_dump_that_another_history_needs_stays(series):
    series.write_all(*DUMPS)
    series.fold()
    series.fold(into="other")
    assert set(kept(retire(series)).values()) == {"main.other still needs it"}
    dayfold.retire("other", day(2).date(), db=series.db)
    assert retire(series).deleted == [day(1), day(2)]


def test_a_file_with_more_than_was_read_stays(series):
    for number in (1, 2):
        series.path(number).parent.mkdir(parents=True)
        lists = {"members": [{"id": 1}], "others": [{"id": 7}] * (number - 1)}
        series.path(number, "part.json").write_text(json.dumps(lists))
    series.fold(records="members")
    assert kept(retire(series)) == {2: "its file has other sheets or lists than the one that was read"}


def test_other_sheets_and_other_members_stay(series):
    for number in (1, 2):
        series.path(number).parent.mkdir(parents=True)
        book = Workbook()
        for sheet in [book.active, book.create_sheet("more")][:number]:
            sheet.append(["id"])
            sheet.append([1])
        book.save(series.path(number, "part.xlsx"))
    series.path(3).parent.mkdir()
    with zipfile.ZipFile(series.path(3, "part.zip"), "w") as archive:
        archive.write(series.path(1, "part.xlsx"), "part.xlsx")
        archive.writestr("contract.pdf", "")
    series.fold(sheet="Sheet")
    assert (retire(series).deleted, left(series)) == ([day(1)], [2, 3])


def test_a_sealed_day_changes_only_when_it_is_accepted(series):
    series.write_all(*DUMPS)
    series.fold()
    retire(series, through=3)
    before = series.versions()
    series.write(1, "id,v / 2,a / 1,a")
    series.write(2, "id,v / 1,x / 2,a")
    result = series.fold()
    assert ([dump.day for dump in result.held], series.versions()) == ([day(2)], before)
    assert "retired" in result.held[0].reason and series.call(dayfold.verify).ok
    assert (retire(series, through=3).deleted, left(series)) == ([day(1)], [2, 4])
    assert series.fold(accept="2024-01-02").folded == [day(2)]
    assert series.call(dayfold.verify).ok
    series.call(dayfold.undo)
    assert (series.versions(), retire(series, through=3).sealed) == (before, [day(1), day(2), day(3)])


def test_nothing_takes_a_retired_day_away_by_the_way(series):
    series.write_all(*DUMPS)
    series.fold()
    retire(series, through=2)
    with pytest.raises(dayfold.DayfoldError, match="may be the only copy"):
        series.call(dayfold.undo)
    with pytest.raises(dayfold.DayfoldError, match="needs dumps that are gone"):
        series.fold(rebuild=True)
    series.query("update members_history set v = 'x' where v = 'b'")
    series.fold(take_over=True, skip_bad=True)
    assert series.call(dayfold.verify).problems[0].examples == ("2024-01-02",)
    with pytest.raises(dayfold.DayfoldError, match="retired days 2024-01-02 have changed"):
        retire(series)


@pytest.mark.parametrize("later", ["1,1.25,2024-01-01 10:00:00,true", "1,x,x,x", "99999999999999999999,1,2024-01-01,"])
def test_seals_outlast_wider_types_and_a_late_day(series, later):
    series.write_all("id,n,at,flag / 1,5,2024-01-01,true / 2,,,", None, "id,n,at,flag / 1,6,2024-01-02,false")
    series.fold()
    retire(series, view="v")
    series.write(2, f"id,n,at,flag / {later}")
    series.fold(accept="2024-01-02")
    assert series.call(dayfold.verify).problems == []
    assert series.query("select count(*), count(distinct _day) from v") == [(4, 3)]


def test_a_view_takes_no_name_that_is_in_use(series):
    series.write_all(*DUMPS)
    series.fold()
    series.query("create view theirs as select 1")
    with pytest.raises(dayfold.DayfoldError, match="is there already"):
        retire(series, view="theirs")
    assert left(series) == [1, 2, 3, 4]


def retire_and_die(series, at_step):
    """Each statement is a step, and so is each removal of a file."""
    steps, unlink = count(), os.unlink

    def step():
        if next(steps) == at_step:
            os.kill(os.getpid(), signal.SIGKILL)

    os.unlink = lambda *arguments, **options: (step(), unlink(*arguments, **options))
    retire(series, listener=lambda event: isinstance(event, Statement) and step())


def test_a_kill_at_any_step_loses_nothing(series, tmp_path_factory):
    series.write_all(*DUMPS[:2])
    series.write(2, "id,v / 3,z", "second.csv")
    series.fold()
    days = {n: bag(series.call(dayfold.asof, day(n))) for n in (1, 2)}
    shutil.copytree(root := series.db.parent, start := tmp_path_factory.mktemp("start"), dirs_exist_ok=True)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["dayfold.api.retire", "dayfold.sources.files", "pytest", "openpyxl"])
    for at_step in count():
        run = processes.Process(target=retire_and_die, args=(series, at_step))
        run.start()
        run.join()
        if run.exitcode == 0:
            break
        assert run.exitcode == -signal.SIGKILL
        if len(left(series)) < 3:
            assert retire(series).sealed == [day(1), day(2)] and left(series) == []
            assert series.call(dayfold.verify).problems == []
            shutil.rmtree(root)
            shutil.copytree(start, root)
            series.fold()
    assert at_step > 10 and left(series) == []
    assert days == {n: bag(series.call(dayfold.asof, day(n))) for n in (1, 2)}
