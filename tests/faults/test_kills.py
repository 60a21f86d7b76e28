"""Commands that are killed or interrupted at random moments, and commands that meet."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from itertools import count

import pytest

from tests.faults.trial import COMMANDS, Trial

KILLS = int(os.environ.get("DAYFOLD_TEST_KILLS", "9"))
SEED = os.environ.get("DAYFOLD_TEST_SEED", "0")


def struck(tmp_path, command, number):
    """Endless runs that got the signal, each with what a reader then found. Every fourth change is a first run."""
    seconds = None
    for turn in count():
        if turn % 4 == 0:
            trial = Trial(tmp_path / str(turn), command, f"{SEED} {turn}")
        trial.change()
        for _ in range(3):  # a rerun can be struck too
            run, started = trial.start(), time.monotonic()
            if not run.lasts(seconds and seconds * trial.random.random() ** 0.5):  # the writing comes late
                seconds = time.monotonic() - started
                assert (ended := run.ended()).status == 0, ended.err
                break
            run.signal(number)
            if (ended := run.ended()).status:
                seconds *= 1.05
                yield trial, ended, (found := trial.look())
                if found == "new":
                    break
        trial.recover()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_killed_command_is_simply_run_again(tmp_path, command):
    found = Counter()
    for trial, ended, state in struck(tmp_path, command, signal.SIGKILL):
        assert ended.status == -signal.SIGKILL, ended.err
        found[state] += 1
        if found.total() * len(COMMANDS) >= KILLS:
            trial.recover()
            break
    print(f"\n{command}: after {found.total()} kills, readers found {dict(found)}")


@pytest.mark.parametrize("command", COMMANDS)
def test_ctrl_c_ends_a_command_quietly(tmp_path, command):
    for number, (trial, ended, _) in enumerate(struck(tmp_path, command, signal.SIGINT), 1):
        assert ended.status in (1, -signal.SIGINT), ended.err
        if number * len(COMMANDS) * 5 >= KILLS:
            trial.recover()
            break


# DuckDB's native module makes enums as it loads.
CTRL_C_WHILE_DUCKDB_LOADS = """
import enum, signal, sys
from dayfold.cli import main

def create(*arguments, original=enum.EnumType._create_, **options):
    if "_duckdb" in sys.modules:
        signal.raise_signal(signal.SIGINT)
    return original(*arguments, **options)

signal.signal(signal.SIGINT, signal.default_int_handler)
enum.EnumType._create_ = create
main()
"""


def test_ctrl_c_while_duckdb_loads_is_quiet_too(tmp_path):
    (tmp_path / "m_20240101.csv").write_text("id\n1\n")
    command = [sys.executable, "-c", CTRL_C_WHILE_DUCKDB_LOADS, "fold", "m_*.csv", "--key", "id"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr.strip()) == (1, "Aborted!")


@pytest.mark.parametrize("command", ["load", "run"])
def test_two_commands_at_once_take_turns(tmp_path, command):
    trial = Trial(tmp_path, command, SEED)
    trial.change()
    for ended in [run.ended() for run in (trial.start(), trial.start())]:
        assert ended.status == 0, ended.said
    assert trial.look() == "new"
    trial.recover()
