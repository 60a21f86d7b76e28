"""The COPY statements that bring staged files into a table, and the check of what they loaded."""

from collections.abc import Sequence

from dayfold.engines.base import Row
from dayfold.engines.remote import CsvLayout
from dayfold.model.errors import EngineError, counted
from dayfold.sql import Dialect

MOST_FILES = 1_000  # in the list of one COPY

# Without logical types, Parquet timestamps load in the wrong unit.
_PARQUET = "(TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"


def copy(dialect: Dialect, table: str, stage: str, files: Sequence[str] = (), csv: CsvLayout | None = None) -> str:
    """The table is always new, so COPY has no memory of it by which to skip a file."""
    text = dialect.literal
    listed = f" FILES = ({', '.join(map(text, files))})" if files else ""
    layout = _PARQUET
    if csv:
        layout = (
            f"(TYPE = CSV FIELD_DELIMITER = {text(csv.delimiter)} FIELD_OPTIONALLY_ENCLOSED_BY = {text(csv.quote)} "
            f"SKIP_HEADER = {csv.header_rows} ESCAPE_UNENCLOSED_FIELD = NONE NULL_IF = (''))"
        )
    return f"COPY INTO {table} FROM @{stage}{listed} FILE_FORMAT = {layout} ON_ERROR = ABORT_STATEMENT"


def check_loaded(report: Sequence[Row], files: int, rows: int | None = None) -> None:
    """COPY can succeed having loaded nothing. It reports each file's name, status, rows parsed and rows loaded."""
    loaded = [int(line[3]) for line in report if len(line) > 3 and line[1] == "LOADED" and line[2] == line[3]]
    if len(loaded) != files or rows not in (None, sum(loaded)):
        expected = counted(files, "file") + ("" if rows is None else f" with {counted(rows, 'row')}")
        raise EngineError(
            f"Snowflake was to load {expected}, and loaded {counted(len(loaded), 'file')} with "
            f"{counted(sum(loaded), 'row')}. Nothing was published. Run this again."
        )
