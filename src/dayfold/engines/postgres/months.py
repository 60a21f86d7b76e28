"""A partition for each month, made when it is first needed. One a day would run a long query out of locks."""

from dayfold.model.names import TableName
from dayfold.sql import Dialect, Sql, name, sql

PARTITION_PREFIX = "dayfold_part_"

# Attaching a table, unlike creating it as a partition, does not hold up the parent's readers.
_BLOCK = """
DECLARE parent regclass := {parent}; first_day date; suffix text; child text;
BEGIN
  IF (SELECT relkind FROM pg_class WHERE oid = parent) <> 'p' THEN RETURN; END IF;
  FOREACH first_day IN ARRAY ARRAY({months}) LOOP
    suffix := to_char(first_day, '_YYYYMM');
    CONTINUE WHEN EXISTS (
      SELECT FROM pg_inherits WHERE inhparent = parent AND inhrelid::regclass::text LIKE '%' || suffix);
    child := format('%I.%I', {schema}, {prefix} || parent::oid || suffix);
    EXECUTE format('CREATE TABLE %s (LIKE %s INCLUDING CONSTRAINTS)', child, parent);
    EXECUTE format('ALTER TABLE %s ATTACH PARTITION %s FOR VALUES FROM (%L) TO (%L)',
                   parent, child, first_day, (first_day + interval '1 month')::date);
  END LOOP;
END"""


def making_room(dialect: Dialect, target: TableName, column: str, days: Sql | TableName) -> str:
    """A statement that gives a partitioned table the months of `days`, and leaves any other table alone."""
    months = sql(
        "select distinct cast(date_trunc('month', :day) as date) from :days as d", day=name(column, "d"), days=days
    )
    block = _BLOCK.format(
        parent=dialect.literal(dialect.table(target)),
        months=dialect.render(months),
        schema=dialect.literal(target.schema),
        prefix=dialect.literal(PARTITION_PREFIX),
    )
    return f"DO {dialect.literal(block)}"
