"""Snowflake, through snowflake-connector-python."""

from dayfold.engines.snowflake.engine import Snowflake

__all__ = ["Snowflake"]
