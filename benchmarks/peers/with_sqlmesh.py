"""Replay Parquet dumps through SQLMesh's SCD type 2 by column, and print the number of versions."""

import sys
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
from sqlmesh import Context
from sqlmesh.core.config import Config, DuckDBConnectionConfig, GatewayConfig, ModelDefaultsConfig

source = Path(sys.argv[1])
days = [datetime.strptime(folder.name, "%Y%m%d") for folder in sorted(source.iterdir())]
first = duckdb.sql(f"from '{source}/{days[0]:%Y%m%d}/*.parquet'")
columns = ", ".join(f"{name}::{type_} as {name}" for name, type_ in zip(first.columns, first.types, strict=True))
Path("models").mkdir()
Path("models/members.sql").write_text(f"""
    MODEL (
      name history.members, start '{days[0]:%F}', cron '@daily',
      kind SCD_TYPE_2_BY_COLUMN (
        unique_key member_id, columns [{", ".join(first.columns[1:])}],
        invalidate_hard_deletes true, batch_size 1));
    JINJA_QUERY_BEGIN;
    select {columns}
    from read_parquet('{source}/{{{{ start_ds | replace("-", "") }}}}/*.parquet')
    JINJA_END;""")

gateway = GatewayConfig(connection=DuckDBConnectionConfig(database="replay.duckdb"))
context = Context(paths=".", config=Config(gateways=gateway, model_defaults=ModelDefaultsConfig(dialect="duckdb")))
# A run for each day sets SQLMesh's clock. Dating by a column instead is faster, but then no deletion is recorded.
context.plan(execution_time=days[0] + timedelta(1), auto_apply=True, no_prompts=True, skip_tests=True)
for day in days[1:]:
    context.run(execution_time=day + timedelta(1), end=day.date(), skip_janitor=True, ignore_cron=True)
print(context.fetchdf("select count(*) from history.members").iloc[0, 0])
