"""Telling from its files, without reading rows, whether a table or partition may have changed."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from typing import TypeVar
from urllib.parse import unquote

from pyspark.sql import SparkSession

from dayfold.engines.catalog import Content
from dayfold.engines.spark.files import hadoop_path

K = TypeVar("K")

FILE_FORMATS = ("parquet", "orc", "avro", "csv", "json")

_DAY = re.compile(r"([0-9]{4})-?([0-9]{2})-?([0-9]{2})")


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
