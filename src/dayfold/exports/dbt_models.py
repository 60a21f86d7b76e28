"""The models of a project's dbt steps, as dbt's last run of each left them."""

import logging
from collections.abc import Callable, Iterable, Sequence

from dayfold.dbt.artifacts import DbtModel, models_run_in
from dayfold.model.nodes import Node
from dayfold.steps.spec import StepSpec

Models = Callable[[str], Sequence[DbtModel]]  # by the name of a node; none for a node that is no dbt step


def step_models(nodes: Iterable[Node], *, warns: bool = False) -> Models:
    """The files are read at each call, since a run changes them."""
    calls = {node.name: node.spec.dbt for node in nodes if isinstance(node.spec, StepSpec) and node.spec.dbt}

    def models(name: str) -> Sequence[DbtModel]:
        if not (call := calls.get(name)):
            return ()
        if warns and not (call.folder / call.artifacts).is_dir():
            logging.getLogger("dayfold").warning("The models of %s are left out, since it has not run here.", name)
        return models_run_in(call.folder / call.artifacts)

    return models
