"""A real Spark cluster of two executors, each a process of its own, reached through Spark Connect."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.servers import free_port, spark

ONLY = ["test_local_rows_*", "test_publishing_*", "test_a_node_has_one_writer", "test_files_with_awkward_*"]


@contextmanager
def serve(folder):
    port = free_port()
    command = [sys.executable, "-m", __name__, folder, str(port)]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "SPARK_SCALA_VERSION": "2.13"}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        assert b"ready\n" in server.stdout, "Spark did not start."
        yield f"sc://127.0.0.1:{port}"
        server.communicate()


def _serve_until_input_ends(folder, port):
    settings = {
        **spark.SMALL,
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.default.parallelism": "2",
        "spark.sql.shuffle.partitions": "2",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.cores.max": "2",
    }
    with spark.serve(folder, settings, master="local-cluster[2,1,1024]"):
        print("ready", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _serve_until_input_ends(Path(sys.argv[1]), sys.argv[2])
