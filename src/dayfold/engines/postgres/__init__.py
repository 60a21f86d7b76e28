"""PostgreSQL 14 or later, through psycopg 3."""

from dayfold.engines.postgres.engine import PostgreSQL

__all__ = ["PostgreSQL"]
