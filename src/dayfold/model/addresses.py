"""What users give as the place of a database or of files."""

import os
import re

from dayfold.model.errors import UsageError

Place = str | os.PathLike[str]

_CREDENTIALS = re.compile(r"(^|[\s?&;])(password|pwd)\s*=|[?&]\w*token=|\w\w:/[^/:]*:[^@]*@|\w:[^/\\:@]+@", re.I)


def is_url(address: str) -> bool:
    """A mistyped URL or a connection string is refused: as a path, it would put its password on disk and on show."""
    start, separator, _ = address.partition("://")
    if _CREDENTIALS.search(start):
        raise UsageError(
            "A database or a source is given with credentials, but is no URL. Write a path, or a URL such as "
            "postgresql://USER:PASSWORD@HOST/DATABASE or s3://BUCKET/FOLDER."
        )
    return bool(separator)
