"""The kinds of node. Each has a module here, with its options and their conversion to the feature's own spec."""

from dayfold.project import drift, feeds, histories, steps
from dayfold.project.kind import Kind

KINDS: tuple[Kind, ...] = (
    feeds.KIND,
    histories.KIND,
    drift.KIND,
    steps.KIND,
)
