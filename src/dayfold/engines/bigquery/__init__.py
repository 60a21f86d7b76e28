"""BigQuery, through google-cloud-bigquery."""

from dayfold.engines.bigquery.engine import BigQuery

__all__ = ["BigQuery"]
