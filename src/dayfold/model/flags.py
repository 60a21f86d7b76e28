"""Messages name the command line's flags. Those about a project's node must name the options of its file."""

import json
import re
import shlex

_OF_FORMAT = ("encoding", "separator", "decimal", "date-order", "sheet", "totals")
_ALIKE = ("strategy", "check-cols", "ignore-cols", "updated-at", "hard-deletes", "keep-latest-by", "day-column")
_OPTIONS = {
    **{flag: flag.replace("-", "_") for flag in (*_OF_FORMAT, *_ALIKE, "rename")},
    "key": "unique_key",
    "into": "table",
    "type": "types",
    "skip-bad": "skip_bad: true",
    "valid-to-current": "dbt_valid_to_current",
    "meta-name": "snapshot_meta_column_names",
}
_PAIR = r"""(?:'(?:[^']|'"'"')*=(?:[^']|'"'"')*'|[\w@%+:,./-]+=[\w@%+=:,./-]*\w)"""
_VALUE = r"(?:COL|check|new_record|dmy|mdy|skip|keep)\b|[.,](?!\S)"
_FLAG = re.compile(rf"(?<![\w`-])--({'|'.join(_OPTIONS)})(?![\w-])(?: ({_PAIR}(?: --\1 {_PAIR})*)| ({_VALUE}))?")


def as_options(message: str) -> str:
    """Flags that `run` and `load` take too, such as --accept, stay."""
    return _FLAG.sub(_option, message).replace("add --moved", "fold them once with `dayfold fold --moved`")


def _option(found: re.Match[str]) -> str:
    flag, pairs, value = found.groups()
    if pairs:
        sides = (pair.rpartition("=")[::2] for pair in shlex.split(pairs)[::2])
        value = "{" + ", ".join(f"{_scalar(left)}: {_scalar(right)}" for left, right in sides) + "}"
    elif value:
        value = _scalar(value)
    return f"`{_OPTIONS[flag]}{f': {value}' if value else ''}`" + (" in `format`" if flag in _OF_FORMAT else "")


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"\w+", text) else json.dumps(text, ensure_ascii=False)
