"""Files on Spark: reading them as DataFrames, and telling from a table's files whether it may have changed."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

from pyspark.sql import SparkSession

from dayfold.engines.base import Content
from dayfold.engines.remote import CsvLayout, RemoteFiles, plain_spelling
from dayfold.engines.spark.dialect import SparkDialect
from dayfold.model.types import CONTAINERS, INSTANTS, NUMBERS, TEXT, Column, Kind, Type

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession

BATCH_BYTES = 32 << 20  # the driver holds several copies of a batch

_UNCHANGED_TEXT = r"[^\n\r\uFFFD]*"  # Spark rewrites line ends, and bytes that are not UTF-8
_CASTABLE = (Kind.TEXT, Kind.BOOLEAN, *NUMBERS, *INSTANTS)
K = TypeVar("K")
FILE_FORMATS = ("parquet", "orc", "avro", "csv", "json")
_DAY = re.compile(r"([0-9]{4})-?([0-9]{2})-?([0-9]{2})")


def hadoop_path(url: str) -> str:
    """Hadoop takes every path for a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", url)


def portable(type_: Type) -> Type:
    """The type in which a value travels: text for those that Spark cannot read from Parquet."""
    if type_.kind in CONTAINERS:
        return Type(type_.kind, fields=tuple(Column(field.name, portable(field.type)) for field in type_.fields))
    return TEXT if type_.kind in (Kind.NULL, Kind.TIME, Kind.JSON, Kind.OTHER) else replace(type_, native=None)


def batches(parquet: Path) -> Iterator[pa.Table]:
    """A file's rows, packed by the thousand into the cells of one column: Spark's driver handles each row slowly."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    pending, size = [], 0
    with pq.ParquetFile(parquet) as file:
        for batch in file.iter_batches(batch_size=4096):
            packed = pa.ListArray.from_arrays([0, len(batch)], batch.to_struct_array())
            pending.append(pa.record_batch({"packed": packed}))
            size += batch.nbytes
            if size >= BATCH_BYTES:
                yield pa.Table.from_batches(pending)
                pending, size = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def remote_frame(spark: SparkSession, files: RemoteFiles, dialect: SparkDialect) -> DataFrame | None:
    """The files' rows, or None where Spark would not read them as our own reader does."""
    paths = [hadoop_path(re.sub("^gcs:", "gs:", re.sub("^s3:", "s3a:", url))) for url in files.urls]
    if files.csv:
        frame = _csv_frame(spark, paths, files, files.csv, dialect)
    elif all(column.type.kind is portable(column.type).kind for column in files.schema):
        frame = spark.read.schema(dialect.column_list(files.schema)).parquet(*paths)
    else:
        return None
    # Spark passes over files whose names begin with a dot or an underscore.
    return frame if frame is not None and len(frame.inputFiles()) == len(paths) else None


def _csv_frame(
    spark: SparkSession, paths: list[str], files: RemoteFiles, layout: CsvLayout, dialect: SparkDialect
) -> DataFrame | None:
    """A value that is not plainly of its type fails the read."""
    nulls = ", ".join(map(dialect.literal, ("", *layout.nulls)))
    cells = []
    for index, column in enumerate(files.schema):
        type_ = column.type
        if type_.kind not in _CASTABLE or layout.header_rows > 1:
            return None
        pattern = _UNCHANGED_TEXT if type_.kind is Kind.TEXT else plain_spelling(type_)
        whole = dialect.literal(rf"\A(?:{pattern})\z")
        cells.append(
            f"CASE WHEN c{index} IS NULL OR c{index} IN ({nulls}) THEN NULL "
            f"WHEN c{index} RLIKE {whole} THEN CAST(c{index} AS {dialect.type_name(type_)}) "
            f"ELSE RAISE_ERROR('not plainly of its type') END AS {dialect.quote(column.name)}"
        )
    reader = spark.read.schema(", ".join(f"c{index} STRING" for index in range(len(cells)))).options(
        sep=layout.delimiter,
        quote=layout.quote,
        escape=layout.quote,
        header=bool(layout.header_rows),
        multiLine=True,
        mode="FAILFAST",
        unescapedQuoteHandling="RAISE_ERROR",
    )
    return reader.csv(paths).selectExpr(*cells)


def stamp(facts: Iterable[object]) -> str:
    return hashlib.sha256(repr(sorted(map(str, facts))).encode()).hexdigest()[:32]


def contents(spark: SparkSession, files: Mapping[K, list[str]]) -> dict[K, Content]:
    """For groups of files that can be overwritten under the same name. One job looks them all up."""
    paths = [hadoop_path(unquote(file)) for group in files.values() for file in group]
    found = {}
    if paths:
        listing = spark.read.format("binaryFile").load(paths)
        for path, size, changed in listing.selectExpr("path", "length", "unix_micros(modificationTime)").collect():
            found[_bare(path)] = (size, changed)
    stated = {key: [(file, *found.get(_bare(file), (0, 0))) for file in group] for key, group in files.items()}
    return {key: Content(stamp(group), sum(size for _, size, _ in group)) for key, group in stated.items()}


def by_day(files: list[str], column: str) -> dict[date, list[str]] | None:
    """Files by their `column=day` folder, or None if any is in no such folder."""
    days = defaultdict(list)
    for file in files:
        folders = (unquote(unquote(part)).partition("=") for part in reversed(file.split("/")[:-1]))
        day = day_of(next((value for name, _, value in folders if name.lower() == column.lower()), None))
        if day is None:
            return None
        days[day].append(file)
    return days


def day_of(value: object) -> date | None:
    spelled = _DAY.fullmatch(str(value))
    try:
        return date(*map(int, spelled.groups())) if spelled else None
    except ValueError:
        return None


def _bare(url: str) -> str:
    """Spark spells one file as file:/a and as file:///a."""
    return unquote(url).partition(":")[2].lstrip("/")
