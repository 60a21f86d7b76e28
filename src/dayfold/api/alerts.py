"""A project's nodes, as its webhook hears of them."""

from collections.abc import Sequence
from datetime import timedelta

from dayfold.alerts import Report
from dayfold.model.errors import Spelling
from dayfold.model.nodes import Node, NodeResult, State, Stretch
from dayfold.project.loader import Project
from dayfold.runs.graph import impact
from dayfold.schemas.drift import DriftJob


def report_of(project: Project, node: Node, failures: Sequence[str], late: Sequence[Stretch] = ()) -> Report:
    watched = node.spec.source.address if isinstance(node.spec, DriftJob) else f"table:{node.table}"
    days = [stretch.first + timedelta(n) for stretch in late for n in range(stretch.length)]
    return Report(str(node.table), node.name, node.table, failures, impact(project.nodes, watched), Spelling.YAML, days)


def report_of_run(project: Project, result: NodeResult) -> Report:
    """A failure is dated by its first day, which stays while more days fail. A drift node's names its own days."""
    node = project.nodes.named(result.name)
    failed = [problem for problem in result.problems if problem.state is State.FAILED]
    is_drift = isinstance(node.spec, DriftJob)
    return report_of(project, node, [p.reason if is_drift else f"{p.first}: " + p.reason for p in failed], result.late)
