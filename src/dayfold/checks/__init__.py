"""Running a node's `checks` on its staged rows. Feeds, histories and steps import this only if they have some."""

from dayfold.checks.judge import Judge, Verdict, report
from dayfold.checks.rows import StagedDays

__all__ = ["Judge", "StagedDays", "Verdict", "report"]
