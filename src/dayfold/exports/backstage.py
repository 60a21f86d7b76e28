"""Entities for Backstage's catalogue."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from dayfold.dbt.artifacts import DbtModel
from dayfold.exports.dbt_models import Models
from dayfold.exports.places import Home, dotted
from dayfold.runs.graph import Graph, GraphNode

Entity = dict[str, Any]

_LONGEST = 63
_NAME = r"[a-z0-9]+(?:[-_.][a-z0-9]+)*"
_REFERENCE = re.compile(rf"(?:(?:group|user):)?(?:{_NAME}/)?{_NAME}", re.IGNORECASE | re.ASCII)


def entities(graph: Graph, models: Models, home: Home, owner: str, *, external: bool) -> list[Entity]:
    """A table's entity is named after the table alone, so a project that reads it refers to the one that builds it."""
    titles = {n.name: dotted(home.full(n.table)) if n.has_table else f"{graph.project}.{n.name}" for n in graph.nodes}
    catalogue = _Catalogue(graph.project, home, owner)
    for node in graph.nodes:
        tables = [dotted(home.read(source)) for source in node.inputs if not source.node]
        needs = (*tables, *map(titles.__getitem__, node.depends_on))
        kind = "table" if node.has_table else f"dayfold-{node.kind}"
        facts = {"project": graph.project, "node": node.name, "kind": node.kind, "path": graph.shown(node)}
        catalogue.add(titles[node.name], kind, node.owner, _metadata(node, facts), needs)
    for node in graph.nodes:
        for model in models(node.name):
            catalogue.add_model(model, node, titles[node.name])
    return list(catalogue.entities(graph.description, external=external))


def dbt_entities(project: str, models: Sequence[DbtModel], owner: str, *, external: bool) -> list[Entity]:
    """For a dbt project alone, whose manifest has the full name of each table."""
    catalogue = _Catalogue(project, Home("", None, None), owner)
    for model in models:
        catalogue.add_model(model)
    return list(catalogue.entities(None, external=external))


class _Catalogue:
    def __init__(self, project: str, home: Home, owner: str) -> None:
        self._project, self._home, self._owner = project, home, owner
        self._resources: dict[str, Entity] = {}
        self._needed: set[str] = set()

    def add(self, title: str, kind: str, owner: str | None, metadata: dict[str, Any], needs: Sequence[str]) -> None:
        """A table that two steps build is one entity."""
        self._needed.update(needs)
        spec = {
            "type": kind,
            "owner": _owner(owner or self._owner),
            "system": _name(self._project),
            "dependsOn": [f"resource:default/{name}" for name in sorted(set(map(_name, needs)) - {_name(title)})],
        }
        self._resources.setdefault(_name(title), _entity("Resource", title, metadata, spec))

    def add_model(self, model: DbtModel, step: GraphNode | None = None, step_title: str = "") -> None:
        node = {"node": step.name} if step else {}
        facts = {"project": self._project, **node, "kind": f"dbt-{model.kind}", "path": model.path}
        needs = [*(dotted(self._home.read(source)) for source in model.inputs), *filter(None, [step_title])]
        owner = model.owner or (step.owner if step else None)
        self.add(dotted(self._home.full(model.table)), "table", owner, _metadata(model, facts), needs)

    def entities(self, description: str | None, *, external: bool) -> Iterator[Entity]:
        yield _entity("System", self._project, {"description": description}, {"owner": _owner(self._owner)})
        yield from self._resources.values()
        for name, title in sorted({_name(title): title for title in sorted(self._needed)}.items()) if external else ():
            if name not in self._resources:
                yield _entity("Resource", title, {}, {"type": "table", "owner": _owner(self._owner)})


def _metadata(node: GraphNode | DbtModel, facts: dict[str, str]) -> dict[str, Any]:
    return {
        "description": node.description,
        "tags": list(dict.fromkeys(tag for given in node.tags if (tag := _slug(given, _LONGEST)))),
        "annotations": {f"dayfold/{name}": value for name, value in facts.items()},
    }


def _entity(kind: str, title: str, metadata: dict[str, Any], spec: dict[str, Any]) -> Entity:
    given = {name: value for name, value in metadata.items() if value}
    named = {"name": _name(title), "title": title, **given}
    return {"apiVersion": "backstage.io/v1alpha1", "kind": kind, "metadata": named, "spec": spec}


def _name(title: str) -> str:
    """Where a title has to lose something, a digest keeps it apart from others that lose the same."""
    text = title.lower()
    if len(text) <= _LONGEST and re.fullmatch(_NAME, text):
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{_slug(text, _LONGEST - len(digest) - 1)}-{digest}".lstrip("-")


def _owner(given: str) -> str:
    """A reference as it is, an address as the user of that name, and other words as a group's name."""
    text = given.strip()
    if _REFERENCE.fullmatch(text):
        return text
    if address := re.fullmatch(r"(\S+)@\S+", text):
        return f"user:{_name(address[1])}"
    return _slug(text, _LONGEST) or _name(text)


def _slug(text: str, longest: int) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:longest].rstrip("-")
