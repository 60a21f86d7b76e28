"""A project as an Airflow DAG."""

from dayfold.model.errors import MissingExtraError

try:
    import airflow.sdk  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError("A DAG", "airflow") from error

from dayfold.integrations.airflow.dag import project_dag

__all__ = ["project_dag"]
