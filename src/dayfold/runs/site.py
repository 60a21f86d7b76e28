"""One project and target, as runs and status need them."""

from collections.abc import Mapping
from dataclasses import dataclass

from dayfold.model.errors import DayfoldError
from dayfold.model.outcomes import State
from dayfold.runs.calendar import Calendar, Wanted
from dayfold.runs.copy import StateCopy
from dayfold.runs.database import Database
from dayfold.runs.scene import Scene
from dayfold.runs.task import Survey, Task


@dataclass(frozen=True)
class Site:
    tasks: Mapping[str, Task]  # each after those that it depends on
    calendar: Calendar
    database: Database
    copy: StateCopy


def surveyed(task: Task, scene: Scene, wanted: Wanted) -> Survey:
    """A node that cannot even be surveyed has failed, and the others go on."""
    try:
        return task.survey(scene, wanted)
    except (DayfoldError, OSError) as error:
        due = scene.calendar.due
        days = wanted.days(due, due)[0 if task.is_per_day else -1 :]
        reason = task.worded(task.masked(str(error)))
        return Survey(dict.fromkeys(days, State.FAILED), reasons=dict.fromkeys(days, reason))
