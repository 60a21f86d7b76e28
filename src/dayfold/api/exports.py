"""A project, written out for catalogues and lineage tools. Each result is plain data, ready for JSON or YAML."""

from collections.abc import Iterator
from typing import Any

from dayfold.api.runs import Selection, attempts, graph
from dayfold.exports import backstage, dbt_sources
from dayfold.exports.lineage import Lineage
from dayfold.exports.manifest import manifest
from dayfold.exports.places import Home
from dayfold.model.addresses import Place
from dayfold.model.days import DayLike
from dayfold.project.settings import Settings

__all__ = ["export_backstage", "export_dbt_sources", "export_manifest", "export_openlineage"]


def export_backstage(
    *,
    owner: str = "unknown",
    external: bool = False,
    project: Place | None = None,
    target: str | None = None,
    db: Place | None = None,
) -> list[dict[str, Any]]:
    """A System for the project and a Resource for each node. `owner` is for those that have none.

    With `external`, also a Resource for each table that the project reads and does not build.
    """
    home = _home(project, target, db)
    return list(backstage.entities(graph(project=project, target=target), home, owner, external=external))


def export_dbt_sources(
    *, project: Place | None = None, target: str | None = None, db: Place | None = None
) -> dict[str, Any]:
    """The content of a sources.yml with which dbt models read the project's tables."""
    return dbt_sources.sources(graph(project=project, target=target), _home(project, target, db))


def export_manifest(
    select: Selection = (),
    *,
    from_: DayLike | None = None,
    to: DayLike | None = None,
    latest: bool = False,
    project: Place | None = None,
    target: str | None = None,
    db: Place | None = None,
) -> dict[str, Any]:
    """All nodes, and the tables and days that each of the chosen attempts read. With `latest`, one for a day."""
    found = attempts(select, from_=from_, to=to, latest=latest, project=project, target=target, db=db)
    return manifest(graph(project=project, target=target), found)


def export_openlineage(
    select: Selection = (),
    *,
    from_: DayLike | None = None,
    to: DayLike | None = None,
    latest: bool = False,
    project: Place | None = None,
    target: str | None = None,
    db: Place | None = None,
) -> Iterator[dict[str, Any]]:
    """The chosen attempts as OpenLineage events, two for each, in the order in which they ended. Nothing is sent."""
    found = attempts(select, from_=from_, to=to, latest=latest, project=project, target=target, db=db)
    return Lineage(graph(project=project, target=target), _home(project, target, db)).replayed(found)


def _home(project: Place | None, target: str | None, db: Place | None) -> Home:
    return Home.of(db or Settings.read(project, target).db)
