"""The least that a daily run must do: count the rows of one dump that differ from the open versions."""

import sys

import duckdb

database, dump = sys.argv[1:]
db = duckdb.connect(database, read_only=True)
differ = " or ".join(f"new.{name} is distinct from old.{name}" for name in db.sql(f"from '{dump}'").columns)
query = f"""select count(*) from '{dump}' as new
            full join (from members_history where dbt_valid_to is null) as old on new.member_id = old.member_id
            where {differ}"""
print(db.execute(query).fetchall()[0][0])
