"""Before a fold: whose the table is, and which options hold."""

from dataclasses import asdict, dataclass, replace

from dayfold.engines import Engine
from dayfold.history.dbt.detect import lacking_metas
from dayfold.history.dbt.options import options_of
from dayfold.history.handover import Survey, surveyed
from dayfold.history.job import FoldJob
from dayfold.history.seam import Stage
from dayfold.history.source import with_expressions
from dayfold.history.spec import HistorySpec
from dayfold.history.table import KIND, History
from dayfold.ledger import Record, Status
from dayfold.model.errors import DayfoldError
from dayfold.model.names import TableName
from dayfold.sources import SourceSpec


@dataclass(frozen=True)
class Claim:
    history: History | None  # to go on with
    survey: Survey | None  # where dbt has written to the table
    source: SourceSpec  # to be remembered
    spec: HistorySpec


def claim(engine: Engine, job: FoldJob, table: TableName, record: Record) -> Claim:
    """Any table but a history of this source, or a dbt snapshot, is left alone."""
    record.check_owner(KIND, "Name another table with --into.")
    columns, history, survey = engine.describe(table), None, None
    if columns is not None and any(entry.status is Status.DONE for entry in record.entries):
        history = History.of(engine, table, record)
        survey = surveyed(engine, history, is_strict=not job.rebuild)
    elif columns is not None:
        survey = Survey(engine, table, columns, None)
    if survey and survey.stage is Stage.ADOPTING:
        history = None
    if history:
        _check_source(job, history)
    source, spec = _specs(engine, job, history, is_shared=bool(survey))
    if survey and lacking_metas(survey.columns, spec):
        remedy = "It lacks the columns of a dbt snapshot. Name another table with --into."
        record.check_owner(KIND, remedy, is_foreign=True)
    return Claim(history, survey, source, spec)


def _check_source(job: FoldJob, history: History) -> None:
    """A snapshot's table takes its old dumps and its live select, in either order."""
    is_same_snapshot = job.snapshot and history.layout.spec.snapshot == job.snapshot.name
    if is_same_snapshot and (job.is_own_select or not history.layout.spec.select):
        return
    if history.source.address != job.source.address and not job.moved:
        raise DayfoldError(
            f"{history.table} is the history of {history.source.address}, not of {job.source.address}. Nothing was "
            "written. Name another table with --into or, if these are the same dumps in a new place, add --moved."
        )


def _specs(engine: Engine, job: FoldJob, history: History | None, is_shared: bool) -> tuple[SourceSpec, HistorySpec]:
    """The given options on top of the remembered ones, unless that would change the meaning of what is stored."""
    remembered = history.layout.spec if history else HistorySpec()
    builds_on = None if job.rebuild else history
    if isinstance(job.options, HistorySpec):
        source, spec = job.source, job.options
    else:
        given = {option: value for option, value in asdict(job.source).items() if value is not None}
        source, options = replace(history.source if history else job.source, **given), job.options
        # Once dbt carries the table on, its snapshot may change; the past is folded as it was begun.
        if job.snapshot and not (builds_on and is_shared and remembered.snapshot):
            options = {**options_of(engine, job.snapshot, for_dumps=not job.is_own_select), **options}
        spec = remembered.amended(options)
    if history and job.is_own_select and remembered.select:
        source = history.source
    if not spec.snapshot:
        spec = with_expressions(engine, source, spec, remembered)
    if builds_on:
        _check_conflicts(builds_on, source, spec)
    return source, spec


def _check_conflicts(history: History, source: SourceSpec, spec: HistorySpec) -> None:
    conflicts = spec.conflicts(history.layout.spec, {entry.columns for entry in history.record.standing.values()})
    conflicts += [
        "--" + option.replace("_", "-")
        for option, value in asdict(history.source).items()
        if option != "address" and value is not None and value != getattr(source, option)
    ]
    if conflicts:
        raise DayfoldError(
            f"{history.table} was folded with another {' and '.join(conflicts)}, and this would change what its "
            "versions mean. Nothing was written. Leave that out to go on as before, or add --rebuild to fold "
            "every dump again, keeping a backup."
        )
