"""Logging how a source's schema changes."""

import os
from collections.abc import Mapping, Sequence

from dayfold.alerts import Report, Webhook, reporting
from dayfold.engines import DEFAULT_DB, Access, Session, connect
from dayfold.model.days import DayLike, span_between, span_of
from dayfold.model.errors import UsageError
from dayfold.model.events import Listener, unheard
from dayfold.schemas import DriftError, OnDrift, SchemaChange
from dayfold.schemas import drift as drifting
from dayfold.schemas.drift import DriftJob, DriftResult, LoggedDriftError
from dayfold.sources import SourceSpec

__all__ = ["DriftError", "DriftResult", "LoggedDriftError", "SchemaChange", "drift"]

_POLICIES = {None: OnDrift.LOG, "breaking": OnDrift.STOP_ON_BREAKING, "any": OnDrift.STOP_ON_ANY}


def drift(
    source: str | os.PathLike[str],
    *,
    db: str | os.PathLike[str] = DEFAULT_DB,
    rename: Mapping[str, str] | None = None,
    from_: DayLike | None = None,
    to: DayLike | None = None,
    fail_on: str | None = None,
    accept: DayLike | Sequence[DayLike] = (),
    webhook: str | None = None,
    webhook_format: str | None = None,
    dry_run: bool = False,
    listener: Listener = unheard,
    **source_options: str | None,
) -> DriftResult:
    """Bring a source's schema history and change log up to date, and give the log between two days.

    With `fail_on` as "breaking" or "any", such a change in those days raises LoggedDriftError until it is accepted.
    """
    if fail_on not in _POLICIES:
        raise UsageError(f"--fail-on takes breaking or any, not {fail_on!r}.")
    job = DriftJob(
        SourceSpec(os.fspath(source), **source_options),
        rename=rename or {},
        on_drift=_POLICIES[fail_on],
        accept=[span_of(day) for day in ([accept] if isinstance(accept, DayLike) else accept)],
        span=span_between(from_, to),
    )
    hook, report = None if dry_run else Webhook.at(webhook, webhook_format), Report(f"drift {source}", "drift")
    session = Session(Access.DRY_RUN if dry_run else Access.WRITE, listener)
    with reporting(hook, db, report), connect(db, session) as engine:
        result = drifting.drift(engine, job)
        report.name, report.node = result.source, result.node
    return result.checked()
