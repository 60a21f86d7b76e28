"""DuckDB: the default engine, and the workbench of the others."""

from dayfold.engines.interrupts import ctrl_c_deferred

with ctrl_c_deferred():  # an exception while DuckDB's native module loads aborts the process
    from dayfold.engines.duckdb.engine import DuckDB

__all__ = ["DuckDB"]
