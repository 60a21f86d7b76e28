"""What a validation finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dayfold.model.errors import DayfoldError, counted
from dayfold.project.document import shown


@dataclass(frozen=True, order=True)
class Finding:
    path: Path
    line: int
    message: str
    severity: Literal["error", "warning"] = "error"  # a warning is for what may be right, or could not be checked

    def __str__(self) -> str:
        return f"{shown(self.path)}:{self.line}: {self.severity}: {self.message}"


@dataclass(frozen=True)
class ValidateResult:
    ok: bool
    nodes: int
    dialect: str | None  # None if the target's engine is not known
    findings: Sequence[Finding]  # by file and line

    def __str__(self) -> str:
        errors = sum(finding.severity == "error" for finding in self.findings)
        counts = f"{counted(errors, 'error')}, {counted(len(self.findings) - errors, 'warning')}"
        checked = f"Checked {counted(self.nodes, 'node')}" + (f" for {self.dialect}" if self.dialect else "")
        return "\n".join([*map(str, self.findings), f"{checked}: {counts}."])

    def raise_for_status(self) -> None:
        if not self.ok:
            raise DayfoldError(str(self))
