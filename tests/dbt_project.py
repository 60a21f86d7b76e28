"""A real dbt project, run inside the test's process. Its clock is the environment's TEST_NOW, where that is set."""

import json
import os
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

CLOCK = """
{%% macro %s__snapshot_get_time() -%%}
  {{ "'" ~ env_var('TEST_NOW') ~ "'" if env_var('TEST_NOW', '') else 'now()' }}::timestamp
{%%- endmacro %%}
"""


class Project:
    def __init__(self, folder, lake, **settings):
        self.folder, self.lake = folder, lake
        url = urlsplit(lake.db)
        if url.scheme:
            login = {"host": url.hostname, "port": url.port, "user": url.username, "dbname": url.path[1:]}
            output = {"type": "postgres", "password": "p@ss/w ord%", **login}
        else:
            output = {"type": "duckdb", "path": os.path.relpath(lake.db, folder), "keep_open": False}
        self.write("dbt_project.yml", {"name": "shop", "profile": "shop", **settings})
        self.write("profiles.yml", {"shop": {"target": "dev", "outputs": {"dev": {**output, "schema": lake.schema}}}})
        self.write("macros/clock.sql", CLOCK % output["type"])
        self.write(
            "models/sources.yml", {"sources": [{"name": "lake", "schema": lake.schema, "tables": [{"name": "live"}]}]}
        )

    def write(self, name, content):
        path = Path(self.folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    def add(self, name, select="select * from {{ source('lake', 'live') }}", **config):
        options = ", ".join(f"{option}={value!r}" for option, value in config.items())
        self.write(
            f"snapshots/{name}.sql",
            f"{{% snapshot {name} %}}{{{{ config({options}) }}}}\n{select}\n{{% endsnapshot %}}",
        )

    def snapshot(self, *names, now=""):
        from dbt.cli.main import dbtRunner

        quiet = ["--quiet", "--no-write-json", "--log-level-file=none"]
        with chdir(self.folder), patch.dict(os.environ, TEST_NOW=str(now)):
            done = dbtRunner().invoke(["snapshot", *quiet, *(["--select", *names] if names else [])])
        assert done.success and done.result, done.exception
