"""Window functions for an engine that cannot partition by every type that it can group by."""

from sqlglot import exp

from dayfold.sql.build import Sql
from dayfold.sql.dialect import Dialect


def partitioned_through(function: str, statement: Sql) -> Sql:
    """The statement with each window's partition keys passed through a function that keeps values apart."""

    def tree(dialect: Dialect) -> exp.Expr:
        root = statement.tree(dialect)
        for window in list(root.find_all(exp.Window)):
            keys = window.args.get("partition_by") or ()
            window.set("partition_by", [exp.Anonymous(this=function, expressions=[key]) for key in keys])
        return root

    return Sql(tree)
