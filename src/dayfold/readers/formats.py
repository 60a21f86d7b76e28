"""The file formats. A new one is a module with a subclass of `FileFormat`, and a line in this list."""

from dayfold.readers.base import FileFormat
from dayfold.readers.csv import Delimited
from dayfold.readers.json import Records
from dayfold.readers.parquet import Parquet
from dayfold.readers.xlsx import Workbook

# A file has the first format that recognises it. Binary formats come before text, and `Delimited` takes any text.
FORMATS: list[type[FileFormat]] = [
    Parquet,
    Workbook,
    Records,
    Delimited,
]
