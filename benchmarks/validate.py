"""The CPU time of `dayfold validate` on 200 nodes: 60 feeds of 20 columns, 40 histories and 100 steps."""

import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

FEED = "columns:\n" + "".join(f"  - {{name: c{number}, type: integer}}\n" for number in range(20))
STEP = """{{{{ config(materialized='daily') }}}}
with today as (
  select c0, sum(c1) as total, count(distinct c2) as kinds
  from {{{{ get_external_table('raw.f{feed}') }}}}
  where c3 > 0
  group by c0
)
select t.c0, t.total, h.c5, case when t.kinds > 1 then 'many' else 'one' end as size,
  rank() over (partition by h.c5 order by t.total desc) as place
from today as t
left join {{{{ ref('h{history}_history') }}}} as h on h.c0 = t.c0 and h.dbt_valid_to is null
"""


def write_project(root: Path) -> None:
    files = {"dayfold.yml": "name: large"}
    files |= {f"feeds/f{n}.yml": FEED for n in range(60)}
    files |= {f"histories/h{n}.yml": f"source: raw.f{n}\nunique_key: c0" for n in range(40)}
    files |= {f"steps/s{n}.sql": STEP.format(feed=n % 60, history=n % 40) for n in range(100)}
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)


def cpu_seconds(folder: str, dialect: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "dayfold", "validate", "--strict", "--project", folder, "--dialect", dialect]
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder))
        for dialect in ("duckdb", "snowflake"):
            print(f"{dialect}: {statistics.median(cpu_seconds(folder, dialect) for _ in range(3)):.2f} s")
