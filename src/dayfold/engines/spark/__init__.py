"""Apache Spark with Delta tables, through a classic session or Spark Connect."""

from dayfold.engines.spark.engine import Spark

__all__ = ["Spark"]
