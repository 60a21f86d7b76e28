"""How long Airflow takes to parse the DAG of a large project, beyond its own import.

    .venv-engines/bin/python benchmarks/airflow_parse.py [--nodes 200] [--repeats 5]

Each parse is in a new process, as in Airflow's DAG processor, so it includes importing dayfold. The yardstick is a
DAG of as many bare sensors with the same edges and outlets, written by hand.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

DAYFOLD = """
from pathlib import Path
from dayfold.integrations.airflow import project_dag
dag = project_dag(Path(__file__).parent)
"""

BY_HAND = """
from airflow.sdk import DAG, Asset, BaseSensorOperator
with DAG("by_hand") as dag:
    for n in range({groups}):
        feed, history, *steps = (
            BaseSensorOperator(task_id=f"t{{n}}_{{i}}", outlets=[Asset(f"x://{{n}}/{{i}}")]) for i in range(4)
        )
        feed >> [history, steps[0]]
        [history, steps[0]] >> steps[1]
"""

PARSE = """
import runpy, sys, time
from airflow.sdk import DAG, Asset, BaseSensorOperator, Connection, CronTriggerTimetable, Param
from airflow.dag_processing import dagbag
start = time.perf_counter()
dag = runpy.run_path(sys.argv[1])["dag"]
print(len(dag.tasks), time.perf_counter() - start)
"""


def write_project(root: Path, groups: int) -> None:
    """Each group is a feed, its history, a daily step and a table."""
    files = {"dayfold.yml": "name: large\nschedule: '30 6 * * *'", "dayfold_dag.py": DAYFOLD}
    files["by_hand_dag.py"] = BY_HAND.format(groups=groups)
    for n in range(groups):
        files[f"feeds/f{n}.yml"] = f"description: Feed {n}\nowner: data\ncolumns: [id, status, amount, updated_on]"
        files[f"histories/f{n}.yml"] = f"source: raw.f{n}\nunique_key: id"
        files[f"steps/daily{n}.sql"] = (
            "{{ config(materialized='daily', tags=['sales']) }}\nselect id, sum(amount) as amount\n"
            f"from {{{{ get_external_table('raw.f{n}', 'partition_list', days_back=7) }}}} group by id"
        )
        files[f"steps/mart{n}.sql"] = (
            f"select * from {{{{ ref('daily{n}') }}}} join {{{{ ref('f{n}_history') }}}} using (id)"
        )
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def parsed(file: Path, tasks: int) -> float:
    environment = {**os.environ, "AIRFLOW_HOME": str(file.parent / "airflow"), "PYTHONDONTWRITEBYTECODE": ""}
    output = subprocess.check_output([sys.executable, "-c", PARSE, file], env=environment, text=True)
    found, seconds = output.split()[-2:]
    assert int(found) == tasks
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    groups = given.nodes // 4
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), groups)
        files = [Path(folder, f"{name}_dag.py") for name in ("dayfold", "by_hand")]
        rounds = [[parsed(file, groups * 4) for file in files] for _ in range(given.repeats)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{groups * 4} nodes: dayfold {ours:.2f} s, by hand {theirs:.2f} s ({ours / theirs:.1f} times)")


if __name__ == "__main__":
    main()
