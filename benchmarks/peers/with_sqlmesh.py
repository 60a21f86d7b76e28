"""Replay Parquet dumps through SQLMesh's SCD type 2 by column, and print the number of versions."""

import sys
from datetime import datetime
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
        invalidate_hard_deletes true, updated_at_name dump_day, batch_size 1));
    JINJA_QUERY_BEGIN;
    select {columns}, '{{{{ start_ds }}}}'::timestamp as dump_day
    from read_parquet('{source}/{{{{ start_ds | replace("-", "") }}}}/*.parquet')
    JINJA_END;""")

gateway = GatewayConfig(connection=DuckDBConnectionConfig(database="replay.duckdb"))
context = Context(paths=".", config=Config(gateways=gateway, model_defaults=ModelDefaultsConfig(dialect="duckdb")))
context.plan(execution_time=days[-1] + (days[1] - days[0]), auto_apply=True, no_prompts=True, skip_tests=True)
print(context.fetchdf("select count(*) from history.members").iloc[0, 0])
