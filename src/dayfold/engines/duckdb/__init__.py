"""DuckDB: the default engine, and the workbench of the others."""

from dayfold.engines.duckdb.engine import DuckDB

__all__ = ["DuckDB"]
