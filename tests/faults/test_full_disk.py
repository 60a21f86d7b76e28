"""A database and a temporary folder with no room left."""

import os
import resource
import shutil
import subprocess
from contextlib import suppress

import pytest

import dayfold
from dayfold.model.events import Statement
from tests.faults.trial import COMMANDS, Trial

PAGE = 4096
ROOM = [0, 2 * PAGE, 12 * PAGE, 100 * PAGE]


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk]).returncode:
        pytest.skip("Mounting a tmpfs is not permitted here.")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_fails_a_command_and_loses_nothing(tmp_path, small_disk, command):
    trial = Trial(tmp_path, command, 0, db=str(small_disk / "store.duckdb"))
    statuses = []
    for _ in ("the first run", "a later one"):
        trial.change()
        for room in ROOM:
            with (small_disk / "ballast").open("wb") as ballast:
                os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(small_disk).free - room)
            ended = trial.start(env={"TMPDIR": str(small_disk)}).ended()
            (small_disk / "ballast").unlink()
            statuses.append(ended.status)
            assert ended.status in (0, 1) and (not ended.status or "No space left" in ended.said), ended.said
            assert trial.look() == "new" or ended.status
        trial.recover()
    assert 1 in statuses


def test_a_limit_on_the_size_of_files_does_likewise(tmp_path):
    """RLIMIT_FSIZE is no full disk, but fails writes in the same places and needs no privilege."""
    trial = Trial(tmp_path, "run", 0)
    trial.change()
    for most in (PAGE, 4 * PAGE):
        ended = trial.start(limits={resource.RLIMIT_FSIZE: most}).ended()
        assert (ended.status, "File too large" in ended.said) == (1, True), ended.said
        trial.look()
    trial.recover()


def test_commits_that_fail_leave_a_ledger_that_can_be_read(tmp_path):
    """Here the failure is staged, so that it strikes each node's first commit of rows."""
    trial, waiting, struck = Trial(tmp_path, "run", 0), [], []

    def refuse(event):
        text = event.text if isinstance(event, Statement) else ""
        if text.startswith('INSERT INTO "main"') and (table := text.split()[2]) not in struck:
            waiting.append(table)
        elif text == "COMMIT" and waiting:
            struck.append(waiting[-1])
            waiting.clear()
            raise dayfold.EngineError("The commit failed.")

    trial.change()
    with suppress(dayfold.DayfoldError):
        trial.call(listener=refuse, threads=1)
    assert len(struck) == 3
    trial.look()
    trial.recover()
