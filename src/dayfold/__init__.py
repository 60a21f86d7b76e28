"""Fold dated dumps of a table into type-2 history. Each command is a function here, of the same name and options."""

from importlib import import_module
from typing import TYPE_CHECKING

from dayfold.model.errors import BusyError as BusyError
from dayfold.model.errors import DayfoldError as DayfoldError
from dayfold.model.errors import EngineError as EngineError
from dayfold.model.errors import NotYetError as NotYetError
from dayfold.model.errors import UsageError as UsageError

if TYPE_CHECKING:
    from dayfold.api.drift import *  # noqa: F403
    from dayfold.api.exports import *  # noqa: F403
    from dayfold.api.feeds import *  # noqa: F403
    from dayfold.api.history import *  # noqa: F403
    from dayfold.api.insights import *  # noqa: F403
    from dayfold.api.projects import *  # noqa: F403
    from dayfold.api.reads import *  # noqa: F403
    from dayfold.api.runs import *  # noqa: F403
    from dayfold.example import *  # noqa: F403
    from dayfold.web import *  # noqa: F403
else:
    # A module is imported when one of its names is first used, so that each command pays only for itself.
    _MODULES = {
        "insights": "churn timeline schema_changes load_project Churn DayChurn Project",
        "drift": "drift DriftResult DriftError LoggedDriftError SchemaChange",
        "exports": "export_backstage export_dbt_sources export_manifest export_openlineage",
        "feeds": "load LoadResult FeedResult LoadError LoadWaitingError",
        "history": "fold retract asof diff trace verify FoldResult VerifyResult BadDumpsError NewestHeldError",
        "reads": "get_external_table export_dbt_package Relation",
        "runs": "run watch status attempts graph due_day RunResult NodeResult NodeStarted NodeFinished State Stretch "
        "ProjectStatus NodeStatus Attempt Input Graph GraphNode",
        "projects": "init json_schemas infer_feeds import_feeds SpecsResult",
    }
    _FRONT_ENDS = {"example": "demo DemoResult", "web": "ui Page"}
    _NAMES = {f"api.{module}": names for module, names in _MODULES.items()} | _FRONT_ENDS

    def __getattr__(name: str) -> object:
        for module, names in _NAMES.items():
            if name in names.split():
                return getattr(import_module(f"dayfold.{module}"), name)
        raise AttributeError(f"module 'dayfold' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *" ".join(_NAMES.values()).split()]
