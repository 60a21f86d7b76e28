"""PostgreSQL 14 or later, through psycopg 3."""
