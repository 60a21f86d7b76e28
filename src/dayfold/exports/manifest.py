"""A project's nodes, and what each attempt read, as plain JSON values."""

import json
from collections.abc import Sequence
from typing import Any

from dayfold.model.days import label
from dayfold.model.faults import outward
from dayfold.model.nodes import Attempt
from dayfold.runs.graph import Graph

VERSION = 1


def manifest(graph: Graph, attempts: Sequence[Attempt]) -> dict[str, Any]:
    facts = {name: value for name, value in vars(graph).items() if name not in ("root", "nodes")}
    nodes = [
        {
            **vars(node),
            "path": graph.shown(node),
            "inputs": [{k: v for k, v in vars(source).items() if k != "days"} for source in node.inputs],
        }
        for node in graph.nodes
    ]
    runs = [
        {
            **vars(attempt),
            "reason": "" if attempt.status == "done" else outward(attempt.reason),
            "day": label(attempt.day),
            "recorded_at": attempt.recorded_at and attempt.recorded_at.isoformat() + "Z",
            "inputs": list(map(vars, attempt.inputs)),
        }
        for attempt in attempts
    ]
    whole = {"version": VERSION, **facts, "nodes": nodes, "external": graph.external, "runs": runs}
    plain: dict[str, Any] = json.loads(json.dumps(whole, default=str))
    return plain
