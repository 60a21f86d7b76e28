from pathlib import Path

from dayfold.integrations.airflow import project_dag

dag = project_dag(Path(__file__).parents[1])
