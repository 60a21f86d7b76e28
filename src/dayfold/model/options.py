"""The options of histories, sources and drift logs, each declared once.

The command line's flags and the models of the YAML files are made from this table, and a test checks the Python
signatures against it. The module imports nothing heavy, so that `--help` is quick.
"""

from dataclasses import dataclass
from enum import Enum, auto


class ValueKind(Enum):
    TEXT = auto()
    SWITCH = auto()
    COLUMNS = auto()  # a list, or text with commas
    MAPPING = auto()


@dataclass(frozen=True)
class OptionSpec:
    name: str  # the Python keyword
    kind: ValueKind = ValueKind.TEXT
    flag: str = ""  # only where it differs from the name
    yaml: str = ""  # likewise


FORMAT = tuple(map(OptionSpec, ("encoding", "separator", "decimal", "date_order", "sheet", "totals")))
_OTHERS = (
    *map(OptionSpec, ("strategy", "updated_at", "hard_deletes", "keep_latest_by", "day_column", "on_drift")),
    OptionSpec("key", ValueKind.COLUMNS, yaml="unique_key"),
    OptionSpec("into", yaml="table"),
    OptionSpec("check_cols", ValueKind.COLUMNS),
    OptionSpec("ignore_cols", ValueKind.COLUMNS),
    OptionSpec("rename", ValueKind.MAPPING),
    OptionSpec("types", ValueKind.MAPPING, flag="type"),
    OptionSpec("skip_bad", ValueKind.SWITCH),
    OptionSpec("valid_to_current", yaml="dbt_valid_to_current"),
    OptionSpec("meta_names", ValueKind.MAPPING, flag="meta-name", yaml="snapshot_meta_column_names"),
)
OPTIONS = {option.name: option for option in (*FORMAT, *_OTHERS)}
