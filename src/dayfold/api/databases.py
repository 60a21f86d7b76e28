"""Which database a function means when it needs no project, but may be called in one."""

import os

from dayfold.engines import DEFAULT_DB
from dayfold.model.addresses import Place
from dayfold.project.finding import enclosing


def located(db: Place | None, project: Place | None, target: str | None, table: str = "") -> tuple[Place, str]:
    """The database, and a table's name there: in a target's database, a bare name is in the target's schema."""
    if not (db or project or target):
        db = os.environ.get("DAYFOLD_DB") or (None if enclosing() else DEFAULT_DB)
    if db:
        return db, table
    from dayfold.project.settings import Settings

    settings = Settings.read(project, target)
    return settings.db, table and str(settings.placed(table))
