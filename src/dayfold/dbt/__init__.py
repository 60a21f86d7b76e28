"""Talking to a dbt project. dbt runs in a process of its own, so close any DuckDB file that it will open."""

from dayfold.dbt.command import DbtProject, run_dbt
from dayfold.dbt.snapshot import Snapshot, read_snapshot

__all__ = ["DbtProject", "Snapshot", "read_snapshot", "run_dbt"]
