"""A project's nodes, and what each attempt read, as plain JSON values."""

import json
from collections.abc import Sequence
from typing import Any

from dayfold.exports.dbt_models import Models
from dayfold.exports.places import Home
from dayfold.model.days import label
from dayfold.model.faults import outward
from dayfold.model.nodes import Attempt, Input
from dayfold.runs.graph import Graph

VERSION = 1


def manifest(graph: Graph, models: Models, home: Home, attempts: Sequence[Attempt]) -> dict[str, Any]:
    facts = {name: value for name, value in vars(graph).items() if name not in ("root", "nodes")}
    builders = {str(home.full(node.table)).lower(): node.name for node in graph.nodes if node.has_table}
    builders |= {model.table.lower(): node.name for node in graph.nodes for model in models(node.name)}

    def linked(source: Input) -> dict[str, Any]:
        """dbt does not know which of its inputs are nodes."""
        is_open = not source.node and source.layout != "sharded"
        return {**vars(source), "node": builders.get(source.table.lower()) if is_open else source.node}

    def undated(sources: Sequence[Input]) -> list[dict[str, Any]]:
        return [{k: v for k, v in linked(source).items() if k != "days"} for source in sources]

    nodes = [
        {
            **vars(node),
            "path": graph.shown(node),
            "inputs": undated(node.inputs),
            "models": [{**vars(model), "inputs": undated(model.inputs)} for model in models(node.name)],
        }
        for node in graph.nodes
    ]
    runs = [
        {
            **vars(attempt),
            "reason": "" if attempt.status == "done" else outward(attempt.reason),
            "day": label(attempt.day),
            "recorded_at": attempt.recorded_at and attempt.recorded_at.isoformat() + "Z",
            "inputs": list(map(linked, attempt.inputs)),
        }
        for attempt in attempts
    ]
    reads = (read for node in graph.nodes for model in models(node.name) for read in model.inputs)
    external = sorted({*graph.external, *(read.table for read in reads if not linked(read)["node"])})
    whole = {"version": VERSION, **facts, "nodes": nodes, "external": external, "runs": runs}
    plain: dict[str, Any] = json.loads(json.dumps(whole, default=str))
    return plain
