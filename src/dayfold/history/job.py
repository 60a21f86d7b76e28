"""FoldJob is in `spec`."""

from dayfold.history.spec import FoldJob as FoldJob
