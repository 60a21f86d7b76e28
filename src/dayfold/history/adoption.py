"""Guards for adopting a snapshot table without its dbt project, which would have said what the table is."""

from dayfold.engines import Engine
from dayfold.history.seam import Seam
from dayfold.history.table import Layout
from dayfold.model.errors import DayfoldError, some_of
from dayfold.model.types import INSTANTS, TIMESTAMP, position
from dayfold.sql import convert, internal, sql

_OR = "or take the options from dbt with --dbt-project DIR --snapshot NAME."


def check_fits(engine: Engine, seam: Seam, ours: Layout) -> None:
    found, stop = seam.found, f"{seam.table} is a dbt snapshot"
    if extra := [column.name for column in ours.stored_data if position(found.schema, column.name) is None]:
        raise DayfoldError(
            f"{stop} without the dumps' {some_of(extra)}. Nothing was written. Check --into and --rename, {_OR}"
        )
    if found.has_deletion_rows and not ours.has_deletion_rows:
        raise DayfoldError(f"{stop} with deletion rows. Nothing was written. Add --hard-deletes new_record, {_OR}")
    if not ours.spec.updated_at and (column := _dated_by(engine, seam)):
        raise DayfoldError(f"{stop} dated by {column}. Nothing was written. Add --updated-at {column}, {_OR}")


def _dated_by(engine: Engine, seam: Seam) -> str | None:
    """The column at whose value every version starts."""
    times = {index: column for index, column in enumerate(seam.found.schema) if column.type.kind in INSTANTS}
    if not times:
        return None
    counts = [
        sql(
            "count(case when :time = valid_from then 1 end)",
            time=convert(internal(f"c{index}"), column.type, TIMESTAMP),
        )
        for index, column in times.items()
    ]
    query = sql(
        "select count(valid_from), :counts from :rows as s", counts=counts, rows=seam.found.live_rows(seam.table)
    )
    [(total, *equal)] = engine.fetch(query)
    return next((column.name for column, n in zip(times.values(), equal, strict=True) if n and n == total), None)
