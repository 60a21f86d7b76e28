"""A project's tables as dbt's sources."""

import re
from collections import Counter, defaultdict
from typing import Any

from dayfold.exports.places import Home
from dayfold.model.errors import UsageError
from dayfold.model.names import TableName
from dayfold.runs.graph import Graph, GraphNode


def sources(graph: Graph, home: Home) -> dict[str, Any]:
    """One source for each schema. Its database is dbt's own, unless a table names another."""
    schemas: dict[tuple[str | None, str], list[dict[str, Any]]] = defaultdict(list)
    for node in graph.nodes:
        if node.has_table:
            table = home.full(node.table)
            if not table.schema:
                raise UsageError(f"{node.name} has no schema. Give the target a `schema` in dayfold.yml.")
            schemas[table.catalog if table.catalog != home.database else None, table.schema].append(_table(node, table))
    homonyms = Counter(schema.lower() for _, schema in schemas)
    described = [
        {
            "name": _text((f"{database}_{schema}" if database and homonyms[schema.lower()] > 1 else schema).lower()),
            **({"database": _text(database)} if database else {}),
            "schema": _text(schema),
            **_quoting("schema", schema),
            "tables": tables,
        }
        for (database, schema), tables in schemas.items()
    ]
    return {"version": 2, "sources": described}


def _table(node: GraphNode, table: TableName) -> dict[str, Any]:
    name = TableName.parse(node.table).name
    meta = {"dayfold_node": node.name, "dayfold_kind": node.kind, "owner": node.owner}
    config: dict[str, Any] = {"meta": {fact: _text(value) for fact, value in meta.items() if value}}
    config |= {"tags": list(map(_text, node.tags))} if node.tags else {}
    config |= {"loaded_at_field": "_loaded_at"} if node.kind == "feed" else {}
    return {
        "name": _text(name),
        **({"identifier": _text(table.name)} if table.name != name else {}),
        **({"description": _text(node.description)} if node.description else {}),
        **_quoting("identifier", table.name),
        "config": config,
    }


def _quoting(part: str, name: str) -> dict[str, Any]:
    return {} if name.isascii() and name.isidentifier() else {"quoting": {part: True}}


def _text(given: str) -> str:
    """dbt reads these files as Jinja."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", given)
