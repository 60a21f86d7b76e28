"""A small example, written and run."""

import csv
import os
import random
from datetime import date, timedelta
from pathlib import Path

from dayfold.api.history import FoldResult, fold
from dayfold.model.errors import DayfoldError

__all__ = ["demo"]

_MARKER = ".dayfold-demo"


def demo(folder: str | os.PathLike[str] = "dayfold-demo") -> FoldResult:
    """Write a month of dumps of a made-up members table into a folder, and fold them."""
    root = Path(folder)
    if root.exists() and not (root / _MARKER).exists() and (root.is_file() or any(root.iterdir())):
        raise DayfoldError(f"{root} is not empty. Nothing was written. Name a new folder.")
    if not (root / _MARKER).exists():
        _write_members(root / "data" / "members")
        (root / _MARKER).touch()
    return fold(root / "data" / "members", key="member_id", db=root / "dayfold.duckdb")


def _write_members(folder: Path) -> None:
    """One day is missing, and a column arrives half-way."""
    chance = random.Random(1)
    members: dict[int, dict[str, object]] = {}
    joined = 0
    for offset in range(31):
        day = date(2024, 1, 1) + timedelta(offset)
        for _ in range(2 if members else 200):
            joined += 1
            members[joined] = {"member_id": joined, "status": "active", "plan": "basic", "joined_on": day}
        for member in chance.sample(sorted(members), 4) if offset else ():
            members[member] |= chance.choice(
                [{"status": "paused"}, {"status": "active"}, {"plan": "premium"}, {"plan": None}, {"points": offset}]
            )
        if offset % 3 == 2:
            del members[chance.choice(sorted(members))]
        if offset == 9:
            continue
        columns = ["member_id", "status", "plan", "joined_on", *(["points"] if offset >= 15 else [])]
        path = folder / f"{day:%Y%m%d}" / "members.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, columns, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(members.values())
