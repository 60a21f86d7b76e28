"""Taking a snapshot from a dbt project."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dayfold.dbt import DbtProject, Snapshot, read_snapshot
from dayfold.model.errors import Option, UsageError

_BESIDE_A_SNAPSHOT = {"rename", "types", "keep_latest_by", "on_drift"}


def find_snapshot(arguments: Mapping[str, Any], options: Collection[str]) -> Snapshot:
    """From the arguments of `fold` or `verify`. dbt has ended when this returns, so the database is free."""
    if not (name := arguments["snapshot"]):
        raise UsageError("Name the dbt snapshot with ", Option("snapshot", "NAME"), ".")
    if given := sorted(set(options) - _BESIDE_A_SNAPSHOT):
        raise UsageError(Option(given[0]), " comes from the snapshot's config, which dbt goes on with. Leave it out.")
    folder, profiles_dir = Path(arguments["dbt_project"] or "."), arguments["dbt_profiles_dir"]
    target = arguments["dbt_target"] or arguments["target"]
    return read_snapshot(DbtProject(folder, profiles_dir and Path(profiles_dir), target, arguments["dbt_vars"]), name)
