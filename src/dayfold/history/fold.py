"""Folding a source's new and changed dumps into a history. A backfill, a daily run and a repair all take this path.

plan     Which dumps are new or changed? This compares the source's listing with the ledger.
read     Scan those dumps, up to 62 at a time, and learn their columns.
reduce   Keep each distinct row once, with a mask that has a bit for each dump in which it stands.
check    Find the bad dumps from the masks, and leave them out.
merge    Turn runs of set bits into versions, and join them to the stored versions.
commit   Publish the versions and record the dumps in the ledger, both or neither.
"""

from dayfold.engines import Engine
from dayfold.history.checks import check, refuse_bad_dumps
from dayfold.history.chunks import reduce
from dayfold.history.commit import commit, entries_for, refuse_if_behind
from dayfold.history.merge import merge
from dayfold.history.read import read
from dayfold.history.results import FoldResult
from dayfold.history.spec import FoldJob
from dayfold.history.target import FoldContext, open_fold
from dayfold.planning import DumpPlan, plan_dumps

__all__ = ["FoldJob", "fold"]


def fold(engine: Engine, job: FoldJob) -> FoldResult:
    with open_fold(engine, job) as context:
        planned = plan(context)
        dumps = read(context.reader, planned.todo)
        baseline = context.baseline(dumps)
        reduced = reduce(dumps, baseline)
        checked = check(reduced, baseline)
        if not job.skip_bad:
            refuse_bad_dumps(checked.dumps, baseline, context.record.held)
        merged = merge(checked, baseline)
        entries = [*planned.entries, *entries_for(checked, baseline)]
        result = commit(context, checked, merged, entries, planned.incomplete)
    refuse_if_behind(context, result)
    return result


def plan(context: FoldContext) -> DumpPlan:
    """A held dump is read again when the options have changed, since they may now make it good."""
    digest, retry_held = context.reader.source.digest, context.has_new_options
    return plan_dumps(context.dumps, context.record, context.job.days, digest=digest, retry_held=retry_held)
