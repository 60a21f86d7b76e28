"""Dated files, local or in an object store.

Finding them: `store` lists files, `patterns` and `dating` read dates in their names, `listing` makes dumps of them.
Reading them: `opening` gives each file a layout (`delimited`, `records`, `sheets`, `parquet`), files of one layout
make one relation (`scans`), `forms` and `inference` type its cells, `casts` converts them, and `batch` piles them up.
"""

from dayfold.sources.files.source import FileSource

__all__ = ["FileSource"]
