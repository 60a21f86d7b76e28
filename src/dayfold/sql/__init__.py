"""Queries written once and printed for each engine. The only package that imports SQLGlot."""

from dayfold.sql.build import (
    Fill,
    Sql,
    all_of,
    any_of,
    as_,
    case,
    convert,
    literal,
    name,
    null,
    own,
    phrase,
    sql,
    table,
    union_all,
    values,
    verbatim,
)
from dayfold.sql.dialect import Dialect

__all__ = [
    "Dialect",
    "Fill",
    "Sql",
    "all_of",
    "any_of",
    "as_",
    "case",
    "convert",
    "literal",
    "name",
    "null",
    "own",
    "phrase",
    "sql",
    "table",
    "union_all",
    "values",
    "verbatim",
]
