"""A Spark session of dayfold's own, whose settings and temporary views touch nobody else's."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import pyspark
from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import SparkSession

from dayfold.engines.spark.address import Address
from dayfold.model.errors import EngineError, MissingExtraError

# What our SQL relies on, whatever the cluster's defaults.
_REQUIRED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.storeAssignmentPolicy": "ANSI",
    "spark.sql.caseSensitive": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.parser.quotedRegexColumnNames": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.inferTimestampNTZ.enabled": "true",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}

# Where nobody chose otherwise.
_PREFERRED = {
    "spark.databricks.delta.snapshotPartitions": "4",  # the default of 50 takes seconds to read the shortest log
    "spark.sql.codegen.aggregate.map.twolevel.enabled": "false",  # its first level is too small for a table's rows
}

# For a Spark that we start, where neither the URL nor spark-defaults.conf says otherwise.
_STARTING = {
    "spark.app.name": "dayfold",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.catalogImplementation": "hive",  # the default catalogue forgets its tables on exit
    "spark.log.level": "ERROR",
}

_STARTING_LOCK = threading.Lock()  # a process has one JVM


@contextmanager
def private_session(address: Address) -> Iterator[SparkSession]:
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # we use Arrow alone
    warnings.filterwarnings("ignore", r"\[RETRIES_EXCEEDED\]")  # an error follows
    with _remote(address.remote) if address.remote else _beside(_active_or_started(address)) as spark:
        for name, value in address.settings.items():
            if address.remote or spark.conf.isModifiable(name) or not name.startswith("spark."):
                spark.conf.set(name, value)
        for name, value in _PREFERRED.items():
            with suppress(PySparkException):  # a managed service may not let it be set
                spark.conf.set(name, spark.conf.get(name, value) or value)
        for name, value in _REQUIRED.items():
            if spark.conf.get(name) != value:
                spark.conf.set(name, value)
        yield spark


def runs_here(spark: SparkSession) -> bool:
    """Whether Spark's tasks run in a child of this process, and so see its files."""
    return type(spark) is SparkSession and str(spark.sparkContext.master).partition("[")[0] == "local"


@contextmanager
def _remote(connection: str) -> Iterator[SparkSession]:
    try:
        from pyspark.sql.connect.client.retries import DefaultPolicy
        from pyspark.sql.connect.session import SparkSession as RemoteSession
    except ImportError as error:
        raise MissingExtraError("Spark Connect", "spark") from error
    # The builder would switch the whole process over to Spark Connect.
    spark = RemoteSession(connection)
    spark.client.set_retry_policies([DefaultPolicy(max_retries=5, max_backoff=5_000)])  # not its ten minutes
    if ";session_id=" in connection:
        with _beside(cast(SparkSession, spark)) as clone:
            yield clone
    else:
        with _released(spark):
            yield cast(SparkSession, spark)


@contextmanager
def _beside(theirs: SparkSession) -> Iterator[SparkSession]:
    """A copy of a session, with its settings, catalogues and current schema."""
    if type(theirs) is SparkSession:
        yield SparkSession(theirs.sparkContext, theirs._jsparkSession.cloneSession())
    else:
        with _released(cast(Any, theirs).cloneSession()) as clone:
            yield clone


@contextmanager
def _released(remote: Any) -> Iterator[SparkSession]:
    """`stop` would also stop a local server that the caller started."""
    try:
        yield remote
    finally:
        remote.client.set_retry_policies([])
        with suppress(Exception):  # the server drops an idle session by itself
            remote.client.release_session()
        remote.client.close()


def _active_or_started(address: Address) -> SparkSession:
    """A Spark that we start serves later calls too, and ends with the process."""
    with _STARTING_LOCK:
        with suppress(PySparkRuntimeError):
            return SparkSession.active()
        if "SPARK_REMOTE" in os.environ:
            return SparkSession.builder.getOrCreate()
        # Only a running JVM can tell what spark-defaults.conf holds.
        pyspark.SparkContext._ensure_initialized(conf=pyspark.SparkConf().setAll(list(address.open_settings.items())))
        configured = dict(pyspark.SparkConf().getAll())
        configured.pop("spark.app.name", None)
        settings = {**_STARTING, **configured, "spark.ui.showConsoleProgress": "false", **address.settings}
        _check_delta(settings["spark.sql.catalog.spark_catalog"])
        return SparkSession.builder.config(map=dict(settings)).getOrCreate()


def _check_delta(catalog_class: str) -> None:
    java = cast(Any, pyspark.SparkContext._jvm).java
    if (
        not java.lang.Thread.currentThread()
        .getContextClassLoader()
        .getResource(catalog_class.replace(".", "/") + ".class")
    ):
        release = ".".join(pyspark.__version__.split(".")[:2])
        raise EngineError(
            "Spark has no Delta Lake jars. Nothing was written. Name them in spark-defaults.conf or in the URL: "
            f"?spark.jars.packages=io.delta:delta-spark_{release}_2.13:VERSION, with Delta's VERSION."
        )
