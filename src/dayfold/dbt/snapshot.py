"""A snapshot as dbt resolves it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from dayfold.dbt.command import DbtProject, failure, run_beside_dbt
from dayfold.dbt.profile import Profile
from dayfold.model.days import span_of
from dayfold.model.errors import DayfoldError, some_of
from dayfold.model.names import TableName, did_you_mean


@dataclass(frozen=True)
class Snapshot:
    name: str
    config: Mapping[str, Any]  # under dbt's names; what is not set is left out
    table: TableName
    relation_name: str  # as dbt writes it into SQL
    written: str  # the select with its Jinja
    select: str  # and compiled
    clock: datetime  # what dbt would date a version with now, which may be local time
    profile: Profile = field(repr=False)


def read_snapshot(project: DbtProject, name: str) -> Snapshot:
    done = run_beside_dbt(project, Path(__file__).with_name("probe.py"), [name, *project.options])
    said, _, answer = done.stdout.partition("\ndayfold:")
    if done.returncode or not answer:
        raise DayfoldError(f"{failure(project, 'compile', said + done.stderr)}\nNothing was written.")
    facts = json.loads(answer.splitlines()[0])
    if "config" not in facts:
        known = facts["known"]
        if known and all(other.endswith(f".{name}") for other in known):
            raise DayfoldError(f"Several packages have a snapshot {name}. Name one of {some_of(known)}.")
        hint = did_you_mean(name, known) or (f" It has {some_of(known)}." if known else "")
        raise DayfoldError(f"The dbt project in {project.folder} has no enabled snapshot {name}.{hint}")
    return Snapshot(
        name,
        facts["config"],
        TableName(*facts["relation"]),
        facts["relation_name"],
        facts["written"],
        facts["select"],
        span_of(facts["clock"]).first,
        Profile(facts["adapter"], facts["credentials"], project.folder.resolve()),
    )
