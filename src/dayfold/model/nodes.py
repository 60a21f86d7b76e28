"""The things that a project builds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dayfold.model.names import TableName


@dataclass(frozen=True)
class Node:
    kind: str  # feed, history, ...
    name: str  # unique in its project, and the same for every target: raw.orders, members_history
    short_name: str  # its file's name, which finds it where no other node has the same
    table: TableName  # for the chosen target, not yet resolved by an engine
    path: Path
    tags: tuple[str, ...] = ()
    owner: str | None = None
    description: str | None = None
    depends_on: tuple[str, ...] = ()  # names of nodes
    spec: Any = None  # the feature's own frozen spec
    retries: int | None = None
