"""A run's closing words, and the grid of nodes by days."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from textwrap import indent
from typing import TYPE_CHECKING

import click

from dayfold.cli.output import inert, say
from dayfold.model.days import label, unbroken
from dayfold.model.errors import counted, some_of

if TYPE_CHECKING:
    from dayfold import Attempt, NodeResult, NodeStatus, ProjectStatus, RunResult, Stretch

_CELLS = {
    "done": ("#", "green"),
    "stale": ("~", "yellow"),
    "missing": ("o", "cyan"),
    "waiting": (".", "blue"),
    "running": (">", "cyan"),
    "held": ("h", "magenta"),
    "blocked": ("b", "red"),
    "failed": ("X", "bright_red"),
}
_STRETCHES_SHOWN = 3  # of each node and state


def run_summary(result: RunResult) -> str:
    width = max((len(node.name) for node in result.nodes), default=0)
    lines = []
    for node in result.nodes:
        lines.append(f"{node.state:<8} {node.name:<{width}}  {_work(node, result.dry_run)}".rstrip())
        lines += [indent(line, " " * 11) for line in _problems(node.problems)]
    states = Counter(node.state.value for node in result.nodes)
    totals = ", ".join(f"{states[state]:,} {state}" for state in ("done", "failed", "blocked", "waiting"))
    return "\n".join([*lines, f"{counted(len(result.nodes), 'node')}: {totals}"])


def print_grid(status: ProjectStatus) -> None:
    """As many of the newest days as fit the terminal."""
    names = [inert(node.name) for node in status.nodes]
    width = max(map(len, names), default=0)
    first = max(status.first, status.last - timedelta(max(shutil.get_terminal_size().columns - width - 12, 24) - 1))
    complete = f"complete through {status.complete_through}" if status.complete_through else "no day is complete"
    say(f"{status.project} ({status.target}): {complete}; {status.due} is due\n", err=False)
    size = (status.last - first).days + 1
    ends = f"{first}{status.last!s:>{size - 10}}" if size > 20 else f"{first} to {status.last}"
    click.echo(f"{'':<{width}}  {ends}")
    for name, node in zip(names, status.nodes, strict=True):
        click.echo(f"{name:<{width}}  {_row(node, first, status.last)}  {node.state}")
    click.echo("\n" + "  ".join(f"{click.style(mark, fg=colour)} {state}" for state, (mark, colour) in _CELLS.items()))
    if notes := [f"{node.name}: {line}" for node in status.nodes for line in _problems(node.stretches)]:
        say("\n" + "\n".join(notes), err=False)


def attempt_lines(attempt: Attempt) -> Iterator[str]:
    commit = f", commit {attempt.commit}" if attempt.commit else ""
    yield (
        f"{attempt.node}, {label(attempt.day)}: {attempt.status} at {attempt.recorded_at:%Y-%m-%d %H:%M:%S} UTC, "
        f"{counted(attempt.rows, 'row')} in {attempt.seconds:.2f} s{commit}"
    )
    yield from (f"  read {read.table} ({read.operation}) {_days(read.days)}".rstrip() for read in attempt.inputs)
    yield from (indent(text, "  ") for text in (some_of(attempt.files), attempt.reason) if text)
    yield from [indent(attempt.sql.expandtabs(), "  | ")] if attempt.sql else ()


def _row(node: NodeStatus, first: date, last: date) -> str:
    cells, at = [], first
    for stretch in node.stretches:
        if stretch.last >= first:
            start, (mark, colour) = max(stretch.first, first), _CELLS[stretch.state]
            cells.append(" " * (start - at).days + click.style(mark * ((stretch.last - start).days + 1), fg=colour))
            at = stretch.last + timedelta(1)
    return "".join(cells) + " " * ((last - at).days + 1)


def _work(node: NodeResult, is_dry: bool) -> str:
    if not node.built:
        return "nothing new" if node.unchanged else ""
    days = _days(unbroken(node.built)) + (f" ({len(node.built):,} days)" if len(node.built) > 1 else "")
    return f"would build {days}" if is_dry else f"built {days}, {counted(node.rows, 'row')} in {node.seconds:.1f} s"


def _problems(stretches: Sequence[Stretch]) -> Iterator[str]:
    for state in reversed(_CELLS):
        alike = [stretch for stretch in stretches if stretch.state == state != "done"]
        for stretch in alike[-_STRETCHES_SHOWN:]:
            yield f"{stretch} {state}" + (": " + stretch.reason.replace("\n", "\n  ") if stretch.reason else "")
        if earlier := alike[:-_STRETCHES_SHOWN]:
            yield f"also {state}: {some_of(earlier)}"


def _days(runs: Sequence[tuple[date, date]]) -> str:
    return some_of((first if first == last else f"{first} to {last}" for first, last in runs), 3)
