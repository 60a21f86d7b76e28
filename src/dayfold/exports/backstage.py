"""Entities for Backstage's catalogue."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

from dayfold.exports.places import Home, dotted
from dayfold.runs.graph import Graph, GraphNode

Entity = dict[str, Any]

_LONGEST = 63
_NAME = r"[a-z0-9]+(?:[-_.][a-z0-9]+)*"
_REFERENCE = re.compile(rf"(?:(?:group|user):)?(?:{_NAME}/)?{_NAME}", re.IGNORECASE | re.ASCII)


def entities(graph: Graph, home: Home, owner: str, *, external: bool) -> Iterator[Entity]:
    """A table's entity is named after the table alone, so a project that reads it refers to the one that builds it."""
    system = _name(graph.project)
    titles = {n.name: dotted(home.full(n.table)) if n.has_table else f"{graph.project}.{n.name}" for n in graph.nodes}
    yield _entity("System", graph.project, {"description": graph.description}, {"owner": _owner(owner)})
    outside: set[str] = set()
    for node in graph.nodes:
        tables = {dotted(home.read(source)) for source in node.inputs if not source.node}
        outside |= tables
        needs = sorted({_name(title) for title in (*tables, *map(titles.__getitem__, node.depends_on))})
        spec = {
            "type": "table" if node.has_table else f"dayfold-{node.kind}",
            "owner": _owner(node.owner or owner),
            "system": system,
            "dependsOn": [f"resource:default/{name}" for name in needs],
        }
        yield _entity("Resource", titles[node.name], _metadata(graph, node), spec)
    own = set(map(_name, titles.values()))
    for name, title in sorted({_name(title): title for title in sorted(outside)}.items()) if external else ():
        if name not in own:
            yield _entity("Resource", title, {}, {"type": "table", "owner": _owner(owner)})


def _metadata(graph: Graph, node: GraphNode) -> dict[str, Any]:
    facts = {"project": graph.project, "node": node.name, "kind": node.kind, "path": graph.shown(node)}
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
