"""Whether an engine would parse a script, and which line of a template a line of SQL came from."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from dayfold.engines.bigquery.dialect import BigQueryDialect
from dayfold.engines.duckdb.dialect import DuckDBDialect
from dayfold.engines.postgres.dialect import PostgresDialect
from dayfold.engines.snowflake.dialect import SnowflakeDialect
from dayfold.engines.spark.dialect import SparkDialect
from dayfold.sql import Dialect
from dayfold.sql.analysis import SqlFault, UserStatement, statements_in

DIALECTS: dict[str, type[Dialect]] = {
    it.grammar: it for it in (DuckDBDialect, PostgresDialect, SparkDialect, BigQueryDialect, SnowflakeDialect)
}


def parsed(script: str, dialect: Dialect) -> tuple[Sequence[UserStatement], Sequence[SqlFault]]:
    """The statements that can be looked into, and the mistakes of syntax."""
    found = statements_in(script, dialect)
    statements = [] if isinstance(found, SqlFault) else found
    if isinstance(dialect, DuckDBDialect):
        return statements, _duckdb_faults(script)
    statements = statements[: next((n for n, it in enumerate(statements) if it.is_block), None)]
    faults = [found] if isinstance(found, SqlFault) else [it.fault for it in statements if it.fault]
    # DuckDB's grammar comes from PostgreSQL's, and has parts of it that SQLGlot lacks.
    is_known = faults and isinstance(dialect, PostgresDialect) and not _duckdb_faults(script)
    return statements, [] if is_known else faults


def _duckdb_faults(script: str) -> list[SqlFault]:
    """DuckDB's own parser decides. It runs nothing."""
    import duckdb

    try:
        duckdb.extract_statements(script)
    except duckdb.ParserException as error:
        why = str(error).partition("\n")[0].removeprefix("Parser Error: ")
        line, word = re.search(r"^LINE (\d+):", str(error), re.MULTILINE), re.search(r'near "(.*)"', why)
        return [SqlFault(int(line[1]) if line else script.count("\n") + 1, word[1] if word else "", f"{why}.")]
    except duckdb.Error:  # as from a PRAGMA, which looks for its table while it is parsed
        pass
    return []


def line_in(template: str, script: str, fault: SqlFault) -> int:
    """The same line if the template has it as it is, or else the line that is most like it."""
    written, rendered = ([line.strip() for line in text.split("\n")] for text in (template, script))
    index = min(fault.line, len(rendered)) - 1
    for how, start, _, first, end in SequenceMatcher(None, written, rendered, autojunk=False).get_opcodes():
        if how == "equal" and first <= index < end:
            return start + index - first + 1

    def likeness(number: int) -> tuple[bool, float]:
        line = written[number]
        return fault.word.lower() in line.lower(), SequenceMatcher(None, line, rendered[index]).ratio()

    return max(range(len(written)), key=likeness) + 1
