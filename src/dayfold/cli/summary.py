"""The closing words of the history commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dayfold.model.days import label
from dayfold.model.errors import counted, some_of

if TYPE_CHECKING:
    from dayfold import FoldResult, VerifyResult


def fold_figures(result: FoldResult) -> dict[str, object]:
    return {
        "table": result.table,
        "folded": len(result.folded),
        "retracted": len(result.retracted),
        "rows_read": result.rows_read,
        "dumps": len(result.dumps),
        "missing": sum(gap.missing for gap in result.gaps),
        "held": len(result.held),
        "versions": result.versions,
        "open_versions": result.open_versions,
    }


def fold_summary(result: FoldResult) -> str:
    lines = [("dumps", f"{len(result.dumps):,}, {_range(result)}" if result.dumps else "none")]
    missing = sum(gap.missing for gap in result.gaps)
    if not result.live:
        lines.append(("gaps", f"{missing:,} missing: {some_of(reversed(result.gaps), 3)}" if missing else "none"))
    lines += _about_dbt(result)
    lines += [("held", f"{label(dump.day)}: {dump.reason}") for dump in result.held]
    lines += [("incomplete", f"{label(day)} has lost files; it stands as folded") for day in result.incomplete]
    lines.append(("rows read", f"{result.rows_read:,} from {counted(result.dumps_read, 'dump')}"))
    if result.versions is not None:
        lines.append(("versions", f"{result.versions:,}, of which {result.open_versions:,} open"))
    changes = result.schema_changes
    lines.append(("schema", f"{counted(len(changes), 'change')}: {some_of(changes[::-1], 5)}" if changes else "steady"))
    if result.versions and result.dumps and not result.dbt_since:
        ratio = result.rows_in_dumps / result.versions
        lines.append(("size", f"the dumps have {result.rows_in_dumps:,} rows, {ratio:,.1f} times the history's"))
    if result.backup:
        lines.append(("backup", result.backup))
    if result.dumps and result.versions is not None and not result.live:
        lines.append(("old dumps", "may be deleted: the history holds them all" if result.lossless else _KEEP))
    return "\n".join([f"{result.table}: {_headline(result)}", *(f"  {name:<11}{text}" for name, text in lines)])


def verify_summary(result: VerifyResult) -> str:
    checked = f"{counted(result.versions, 'version')}, {counted(result.dumps_checked, 'dump')} compared"
    unchecked = f", {result.dumps_unchecked:,} not there to compare" if result.dumps_unchecked else ""
    verdict = "sound" if result.ok else counted(len(result.problems), "problem")
    return "\n".join([f"{result.table}: {verdict} ({checked}{unchecked})", *(f"  {p}" for p in result.problems)])


_KEEP = "keep them: with these options a repair has to reread them"


def _about_dbt(result: FoldResult) -> list[tuple[str, str]]:
    lines = [("dbt", f"its rows stand from {label(result.dbt_since)} on")] if result.dbt_since else []
    for days, why in ((result.left_to_dbt, "from dbt's time"), (result.ahead_of_dbt, "later than dbt's clock")):
        if days:
            lines.append(("not folded", f"{counted(len(days), 'dump')} {why}: {some_of(map(label, days), 3)}"))
    return lines + [("columns", note) for note in result.notes]


def _headline(result: FoldResult) -> str:
    is_dry = result.versions is None
    if result.retracted:
        return f"{'would retract' if is_dry else 'retracted'} {some_of(map(label, result.retracted))}"
    if result.folded:
        days = some_of(map(label, result.folded)) if len(result.folded) <= 3 else counted(len(result.folded), "dump")
        return f"{'would fold' if is_dry else 'folded'} {days}"
    return "nothing new"


def _range(result: FoldResult) -> str:
    return f"{label(result.dumps[0])} to {label(result.dumps[-1])}"
