"""Judging a day by a node's checks, and what the ledger and the user are told of that.

Sample rows are users' data. They stand only in an entry's reason, which never goes outward. Its details, which the
exports carry, have only names and numbers.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from statistics import median

from dayfold.checks.rows import Counts, StagedDays
from dayfold.guards import accepting
from dayfold.ledger import Entry, Status
from dayfold.model import checks as rules
from dayfold.model.checks import Check, Checks, ColumnRule
from dayfold.model.days import label
from dayfold.model.errors import EngineError, counted
from dayfold.planning import JUDGED_BY

# Given an earlier dump: how many of its keys the day has too, and how many of those have changed.
Comparing = Callable[[datetime], tuple[int, int] | None]


@dataclass(frozen=True)
class _Failure:
    rows: int  # the bad ones, or the number that is out of bounds
    sentence: str
    samples: Sequence[str] = ()


@dataclass(frozen=True)
class Verdict:
    checks: Checks
    failures: Mapping[Check, _Failure]
    is_accepted: bool
    masked: Callable[[str], str]

    @property
    def holds(self) -> bool:
        return not self.is_accepted and any(not check.only_warns for check in self.failures)

    def on(self, entry: Entry) -> Entry:
        """The day's entry with the results, and held if they call for that."""
        detail = {**entry.detail, "checks": list(map(self._result, self.checks.each))}
        lines = []
        for check, failure in self.failures.items():
            note = " (a warning)" if check.only_warns else " (accepted)" if self.is_accepted else ""
            lines += [f"it fails the check {check.name}{note}: {failure.sentence}"]
            lines += [f"  {sample}" for sample in failure.samples]
        reason = self.masked("\n".join(lines))
        if not self.holds:
            return replace(entry, reason=reason, detail=detail)
        detail |= {"incomplete": True, "remedy": accepting(entry.day).to_json(), JUDGED_BY: self.checks.digest}
        return replace(entry, status=Status.HELD, reason=f"{reason}\nThese rows were not written.", detail=detail)

    def _result(self, check: Check) -> dict[str, object]:
        if not (failure := self.failures.get(check)):
            return {"name": check.name, "result": "passed", "rows": 0}
        result = "warned" if check.only_warns else "accepted" if self.is_accepted else "failed"
        return {"name": check.name, "result": result, "rows": failure.rows}


@dataclass(frozen=True)
class Judge:
    """The rules on columns are counted once for all the staged days, when the first day is judged."""

    checks: Checks
    staged: StagedDays

    def verdict(
        self, entry: Entry, stored: Mapping[datetime, Entry], *, is_accepted: bool, compare: Comparing | None = None
    ) -> Verdict:
        """`entry` has the day's number of rows. `stored` includes the days that have passed in this run."""
        earlier = [stored[day] for day in sorted(stored) if day < entry.day]
        failures: dict[Check, _Failure] = {}
        for check in self.checks.each:
            try:
                failure = self._failure(check.rule, entry, earlier, compare)
            except EngineError as error:
                which = "the checks on columns" if isinstance(check.rule, ColumnRule) else f"the check {check.name}"
                raise EngineError(f"{which} could not be run: ", error.message) from error
            failures |= {check: failure} if failure else {}
        return Verdict(self.checks, failures, is_accepted, self.staged.engine.session.secrets.masked)

    @cached_property
    def _counts(self) -> Counts:
        on_columns = (check.rule for check in self.checks.each if isinstance(check.rule, ColumnRule))
        return self.staged.count([rule for rule in on_columns if not self.staged.absence(rule)])

    def _failure(
        self, rule: rules.Rule, entry: Entry, earlier: Sequence[Entry], compare: Comparing | None
    ) -> _Failure | None:
        match rule:
            case rules.RowCount():
                return _wrong_count(rule, entry.rows, earlier)
            case rules.MaxRemoved() | rules.MaxChanged():
                found = compare(earlier[-1].day) if compare and earlier else None
                return _too_many(rule, earlier[-1], *found) if found else None
            case rules.BadRowsQuery():
                count, samples = self.staged.returned_by(rule, entry.day)
                return _Failure(count, f"its query returns {counted(count, 'row')}.", samples) if count else None
            case _:
                return self._bad_rows(rule, entry) if entry.rows else None

    def _bad_rows(self, rule: ColumnRule, entry: Entry) -> _Failure | None:
        if absence := self.staged.absence(rule):
            return _Failure(entry.rows, absence)
        if not (count := self._counts[rule][entry.day]):
            return None
        faults = {rules.NotNull: "NULL", rules.Unique: "a repeated value", rules.AcceptedValues: "another value"}
        sentence = f"{faults[type(rule)]} in {count:,} of {counted(entry.rows, 'row')}."
        return _Failure(count, sentence, self.staged.samples(rule, entry.day))


def report(node: str, entries: Iterable[Entry]) -> None:
    """Warn of the days that were written although they fail a check."""
    for entry in entries:
        if entry.status is Status.DONE and entry.reason and "checks" in entry.detail:
            logging.getLogger("dayfold").warning("%s, %s: %s", node, label(entry.day), entry.reason)


def _wrong_count(rule: rules.RowCount, rows: int, earlier: Sequence[Entry]) -> _Failure | None:
    has = f"it has {counted(rows, 'row')}"
    if rule.least is not None and rows < rule.least:
        return _Failure(rows, f"{has}, and must have at least {rule.least:,}.")
    if rule.most is not None and rows > rule.most:
        return _Failure(rows, f"{has}, and may have at most {rule.most:,}.")
    if rule.within and (recent := earlier[-rule.days :]):
        usual = median(entry.rows for entry in recent)
        if abs(rows - usual) > rule.within.of(usual):
            days = f"the median of the {counted(len(recent), 'day')} before"
            return _Failure(rows, f"{has}, which is not within {rule.within} of {usual:,.0f}, {days}.")
    return None


def _too_many(rule: rules.MaxRemoved | rules.MaxChanged, before: Entry, shared: int, changed: int) -> _Failure | None:
    verb, count = ("removes", before.rows - shared) if isinstance(rule, rules.MaxRemoved) else ("changes", changed)
    if count <= rule.limit.of(before.rows):
        return None
    keys = f"{count:,} of the {counted(before.rows, 'key')} of {label(before.day)}"
    return _Failure(count, f"it {verb} {keys}, and the limit is {rule.limit}.")
