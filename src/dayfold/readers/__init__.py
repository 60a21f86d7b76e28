"""Parsing files and typing their values. This runs in a local DuckDB, so a file means the same on every engine."""
