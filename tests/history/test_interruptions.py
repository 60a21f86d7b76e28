"""Folds that are killed, and folds that meet."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import dayfold
from dayfold.model.events import Statement

BEFORE = [(1, "a", 1, 3), (1, "c", 3, None), (2, "a", 1, None)]
AFTER = [(1, "a", 1, 2), (1, "b", 2, 3), (1, "c", 3, None), (2, "a", 1, 2), (2, "a", 3, None)]


@pytest.fixture
def late_day(series):
    series.write_all("id,v / 1,a / 2,a", None, "id,v / 1,c / 2,a")
    series.fold()
    series.write(2, "id,v / 1,b")
    return series


def fold_and_die(series, at_statement):
    statements = count()

    def listen(event):
        if isinstance(event, Statement) and next(statements) == at_statement:
            os.kill(os.getpid(), signal.SIGKILL)

    series.fold(listener=listen)


@pytest.mark.parametrize("late", ["id,v / 1,b", "id,v,new / 1,b,"], ids=["some rows", "whole table"])
def test_a_fold_killed_before_any_statement_leaves_the_table_whole(late_day, late):
    late_day.write(2, late)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["dayfold.api.history", "dayfold.sources.files", "pytest"])
    for at_statement in count():
        run = processes.Process(target=fold_and_die, args=(late_day, at_statement))
        run.start()
        run.join()
        if run.exitcode == 0:
            break
        assert run.exitcode == -signal.SIGKILL
        assert late_day.versions() in (BEFORE, AFTER)
    assert at_statement > 8
    assert late_day.versions() == AFTER
    assert late_day.call(dayfold.verify).ok


def test_two_processes_take_turns(late_day):
    command = [sys.executable, "-m", "dayfold", "fold", late_day.folder, "--db", late_day.db]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert sum("nothing new" in run.communicate()[0] for run in runs) == 2
    assert [run.returncode for run in runs] == [0, 0, 0]
    assert late_day.versions() == AFTER


def test_two_threads_take_turns(late_day):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: late_day.fold(), range(3)))
    assert sorted(result.dumps_read for result in results) == [0, 0, 1]
    assert late_day.versions() == AFTER
