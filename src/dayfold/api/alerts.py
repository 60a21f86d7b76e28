"""A project's nodes, as its webhook hears of them."""

from collections.abc import Sequence

from dayfold.alerts import Report
from dayfold.model.nodes import Node
from dayfold.project.drift import reach
from dayfold.project.loader import Project
from dayfold.schemas.drift import DriftJob


def report_of(project: Project, node: Node, failures: Sequence[str]) -> Report:
    watched = node.spec.source.address if isinstance(node.spec, DriftJob) else f"table:{node.table}"
    return Report(str(node.table), node.name, node.table, failures, reach(project.nodes, watched))
