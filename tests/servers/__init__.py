"""The engines that the conformance suite runs on, one module each. A module has:

serve(folder)  a context manager that starts the engine on loopback and gives its --db URL; it raises and never skips
GAPS           optional, {pattern of test names: reason}: what an emulator gets wrong, as strict expected failures
ONLY           optional, patterns of test names: for a second set-up of an engine that need not repeat every test
"""

import pkgutil
import socket
from importlib import import_module

NO_CALL_OUTS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "SPARK_LOCAL_IP": "127.0.0.1",
}


def names():
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def module(name):
    """Import drivers inside `serve`, so that this works without them."""
    return import_module(f"{__name__}.{name}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
