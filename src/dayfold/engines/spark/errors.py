"""pyspark's errors as ours."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger

from dayfold.engines.retry import RejectedError
from dayfold.engines.spark.address import Address
from dayfold.model.errors import EngineError

_LOST_CONFLICT = re.compile(r"\[DELTA_(CONCURRENT_(APPEND|DELETE|WRITE)|METADATA_CHANGED|PROTOCOL_CHANGED)")
_MISSING = re.compile(r"\[(TABLE_OR_VIEW_NOT_FOUND|SCHEMA_NOT_FOUND)\]")
_TRACE = re.compile(r"\n(?:JVM stacktrace:|\tat |== SQL)|;\n(?=['A-Z])")  # the stack, the statement or the plan
_GRPC = re.compile(r'status = StatusCode\.(\w+)\s+details = "(.*)"')

_HINTS = {
    "UNAVAILABLE": "Check the host and port of the Spark Connect server.",
    "Failed to find the data source: delta": "Add Delta Lake's jars and SQL extension to this Spark.",
    "JAVA_GATEWAY_EXITED": "Check that Java 17 or later is installed, and see Spark's own message above.",
    "SessionHiveMetaStoreClient": "The metastore cannot be opened. A local metastore_db serves one process at a time.",
}


class MissingTableError(EngineError):
    """The table, or its schema, is not there."""


@contextmanager
def translated(address: Address) -> Iterator[None]:
    """The cause is left out of the chain, since it can quote the URL."""

    def unheard(record: logging.LogRecord) -> bool:
        return False

    # pyspark would also log each failed query as a page of JSON.
    logger = PySparkLogger.getLogger("SQLQueryContextLogger")
    logger.addFilter(unheard)
    try:
        yield
    except (PySparkException, Py4JError, ConnectionError) as error:
        raise _ours(address.redacted(str(error))) from None
    finally:
        logger.removeFilter(unheard)


def _ours(text: str) -> EngineError:
    network = _GRPC.search(text)
    gist = " ".join(network.groups()) if network else _TRACE.split(text, maxsplit=1)[0].strip()
    message = "\n".join([f"Spark: {gist}", *(hint for sign, hint in _HINTS.items() if sign in gist)])
    if _LOST_CONFLICT.search(gist):
        return RejectedError(message)
    return MissingTableError(message) if _MISSING.match(gist) else EngineError(message)
