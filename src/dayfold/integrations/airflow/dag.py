"""From a project's files to a DAG. Nothing here reaches a database, a connection or a Variable."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote
from zlib import crc32

from airflow.sdk import DAG, Asset, CronTriggerTimetable, Param

import dayfold
from dayfold.integrations.airflow.operator import Deployment, NodeOperator, conf_key

_POKE_SECONDS = 300


def project_dag(
    project: str | os.PathLike[str], *, target: str | None = None, conn_id: str | None = None, **dag_options: Any
) -> DAG:
    """A DAG with a task for each node. Other options are the DAG's own, such as `dag_id` and `default_args`.

    `conn_id` names an Airflow connection that stands in for the target's `db`.
    """
    root = Path(project).resolve()
    graph = dayfold.graph(project=root, target=target or os.environ.get("DAYFOLD_TARGET"))
    deployment = Deployment(root, graph, conn_id, frozenset(dag_options.get("params") or ()))
    usual = {"dag_id": _key(graph.project), "schedule": graph.schedule, "catchup": False, "tags": ["dayfold"]}
    options: dict[str, Any] = usual | dag_options
    if isinstance(cron := options["schedule"], str) and cron not in ("@once", "@continuous"):
        options["schedule"] = CronTriggerTimetable(cron, timezone=graph.timezone)
    options["default_args"] = {"poke_interval": _POKE_SECONDS, **(options.get("default_args") or {})}
    dag = DAG(**options)
    tasks: dict[str, NodeOperator] = {}
    for node in graph.nodes:
        tasks[node.name] = _task(dag, deployment, node)
        tasks[node.name].set_upstream([tasks[name] for name in node.depends_on])
    # Only now, since each new task takes a deep copy of the DAG's.
    for node in graph.nodes:
        if node.kind == "feed":
            hint = f"Days of {node.name} to load, such as 20240304. If empty, whatever is new."
            dag.params[conf_key(node)] = Param(None, hint, type=["array", "string", "integer", "null"])
    return dag


def _task(dag: DAG, deployment: Deployment, node: dayfold.GraphNode) -> NodeOperator:
    parts = (deployment.graph.project, deployment.graph.target, node.name)
    own: dict[str, Any] = {"owner": node.owner, "retries": node.retries, "doc": node.description}
    return NodeOperator(
        deployment=deployment,
        node=node,
        dag=dag,
        task_id=_key(node.name),
        task_display_name=node.name,
        outlets=[Asset("dayfold://" + "/".join(quote(part, safe="") for part in parts))],
        mode="reschedule",
        max_active_tis_per_dag=1,  # a node has one writer, however many runs a backfill starts
        **{option: value for option, value in own.items() if value},
    )


def _key(name: str) -> str:
    """Airflow's ids take fewer characters than files' names."""
    key = re.sub(r"[^\w.-]|\.(?=\.)", "_", name)
    return key if key == name else f"{key}_{crc32(name.encode()):08x}"
