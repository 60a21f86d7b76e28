"""Sharing a history's table with `dbt snapshot`."""
