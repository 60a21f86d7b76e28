"""Taking a snapshot, and the way to its database, from a dbt project."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from dayfold.dbt import DbtProject, Snapshot, read_snapshot
from dayfold.engines import Engine, Session, connect
from dayfold.model.addresses import Place
from dayfold.model.errors import UsageError

_BESIDE_A_SNAPSHOT = {"rename", "types", "keep_latest_by", "on_drift"}


def find_snapshot(
    name: str | None,
    project: Place | None,
    profiles_dir: Place | None,
    target: str | None,
    variables: str | Mapping[str, object] | None,
    options: Collection[str],
) -> Snapshot | None:
    """dbt has ended when this returns, so the database is free."""
    if not name:
        if project or profiles_dir or target or variables:
            raise UsageError("Name the dbt snapshot with --snapshot NAME.")
        return None
    if given := sorted(set(options) - _BESIDE_A_SNAPSHOT):
        flag = "--" + given[0].replace("_", "-").replace("names", "name")
        raise UsageError(f"{flag} comes from the snapshot's config, which dbt goes on with. Leave it out.")
    return read_snapshot(
        DbtProject(Path(project or "."), Path(profiles_dir) if profiles_dir else None, target, variables), name
    )


def database(db: Place | None, snapshot: Snapshot | None) -> AbstractContextManager[Place]:
    if db:
        return nullcontext(db)
    assert snapshot
    return snapshot.profile.address(snapshot.table.catalog)


@contextmanager
def connected(db: Place, snapshot: Snapshot | None, session: Session) -> Iterator[Engine]:
    with connect(db, session) as engine:
        if snapshot:
            snapshot.profile.attach_others(engine, snapshot.table.catalog)
        yield engine
