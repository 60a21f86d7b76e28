"""The statistics in a Parquet file's footer decide nothing."""

import io
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def misstated(columns, true, stated):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    whole = file.getvalue()
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    assert struct.pack("<q", true) in whole[footer:]
    return whole[:footer] + whole[footer:].replace(struct.pack("<q", true), struct.pack("<q", stated))


@pytest.mark.parametrize("values", [[1_000, 70_000, 1_001], [1_000, 1_256, 1_001]])
@pytest.mark.parametrize("dumps", [1, 2])
def test_values_beyond_the_stated_greatest_are_read(folder, values, dumps):
    folder.days(*[misstated({"id": [1, 2, 3], "v": values}, max(values), 1_001)] * dumps, suffix="parquet")
    assert folder.values() == values


def test_a_join_on_the_key_skips_no_rows(folder):
    """With a column that changes daily and is ignored, the files are read a second time, by key."""
    days = ({"id": [70_000], "v": [5], "seen": [day]} for day in range(9))
    folder.days(*(misstated(columns, 70_000, 3) for columns in days), suffix="parquet")
    assert folder.values(ignore_cols="seen") == [5]
