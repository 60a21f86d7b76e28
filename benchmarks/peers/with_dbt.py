"""Replay Parquet dumps through `dbt snapshot` in one process, and print the number of versions."""

import json
import sys
from datetime import datetime
from pathlib import Path

import duckdb
from dbt.cli.main import dbtRunner

FILES = {
    "dbt_project.yml": "{name: replay, profile: replay}",
    "profiles.yml": "replay: {target: dev, outputs: {dev: {type: duckdb, path: out.duckdb}}}",
    "macros/time.sql": "{% macro duckdb__snapshot_get_time() %}timestamp '{{ var('day') }}'{% endmacro %}",
    "snapshots/members.sql": """{% snapshot members %}
        {{ config(unique_key='member_id', strategy='check', check_cols='all', hard_deletes='invalidate') }}
        select * from read_parquet('{{ var("folder", "") }}/*.parquet')
        {% endsnapshot %}""",
}
for name, text in FILES.items():
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)

# Parsing once spares dbt doing so for each dump.
runner = dbtRunner(manifest=dbtRunner().invoke(["parse", "--quiet"]).result)
for folder in sorted(Path(sys.argv[1]).iterdir()):
    variables = {"day": str(datetime.strptime(folder.name, "%Y%m%d")), "folder": str(folder)}
    for node in runner.manifest.nodes.values():
        node.compiled = False
    if not runner.invoke(["snapshot", "--quiet", "--vars", json.dumps(variables)]).success:
        raise SystemExit(f"dbt failed on {folder}")
print(duckdb.connect("out.duckdb").sql("select count(*) from members").fetchall()[0][0])
