"""Run by dbt's own Python, which may not have dayfold: compile one snapshot, and print what dbt knows of it.

The answer holds credentials, so it travels through a pipe only.
"""

import base64
import json
import sys
import tempfile
from dataclasses import asdict
from importlib import import_module
from typing import Any


def main(name: str, options: list[str]) -> None:
    runner = import_module("dbt.cli.main").dbtRunner()
    with tempfile.TemporaryDirectory() as logs:
        quiet = ["--quiet", "--no-write-json", "--no-populate-cache", "--log-level-file=none", f"--log-path={logs}"]
        manifest = _succeeded(runner.invoke(["parse", *options, *quiet]))
        snapshots = [node for node in manifest.nodes.values() if node.resource_type == "snapshot"]
        named = [node for node in snapshots if name in (node.name, f"{node.package_name}.{node.name}")]
        answer: dict[str, Any] = {
            "known": [f"{n.package_name}.{n.name}" if named else n.name for n in named or snapshots]
        }
        if len(named) == 1:
            runner.manifest = manifest
            selector = f"--select=fqn:{named[0].name},resource_type:snapshot"
            done = _succeeded(runner.invoke(["compile", selector, "--indirect-selection=empty", *options, *quiet]))
            answer |= _facts(next(each.node for each in done if each.node.unique_id == named[0].unique_id))
    print("\ndayfold:" + json.dumps(answer, default=lambda key: base64.b64encode(key).decode()))


def _succeeded(outcome: Any) -> Any:
    if not outcome.success:
        sys.exit(1)  # dbt has said why, with its secrets masked
    return outcome.result


def _facts(node: Any) -> dict[str, Any]:
    adapter = next(iter(import_module("dbt.adapters.factory").FACTORY.adapters.values()))
    credentials = adapter.config.credentials
    try:
        with adapter.connection_named("dayfold"):
            now = adapter.execute_macro("snapshot_get_time").strip()
            [[clock]] = adapter.execute(f"select {now} as clock", fetch=True)[1]
        login = credentials.auth_args() if hasattr(credentials, "auth_args") else {}
    except Exception as error:
        secrets = import_module("dbt_common.exceptions")
        sys.exit(secrets.scrub_secrets(str(error), secrets.env_secrets()))
    return {
        "config": node.config.to_dict(omit_none=True),
        "relation": [node.alias, node.schema, node.database],
        "relation_name": str(adapter.Relation.create_from(adapter.config, node)),
        "written": node.raw_code,
        "select": node.compiled_code,
        "clock": str(clock),
        "adapter": credentials.type,
        "credentials": {**json.loads(json.dumps(asdict(credentials), default=str)), "login": login},
    }


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
