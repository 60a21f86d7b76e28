"""Real dumps give the same rows on every engine."""

from pathlib import Path

import pytest

import dayfold
from tests.lake import Lake

DATA = Path(__file__).parents[3] / "shared/data"


@pytest.mark.skipif(not DATA.exists(), reason="the real dumps are not beside the repository")
@pytest.mark.parametrize(
    ("folder", "key", "counts"),
    [("ourairports-regions", "id", (29, 4046, 3928)), ("sp500", "Symbol", (180, 4281, 503))],
)
def test_real_dumps_give_the_rows_that_duckdb_gives(db, lake, tmp_path, folder, key, counts):
    result = dayfold.fold(DATA / folder, key, db=db, into=lake["h"], skip_bad=True)
    assert (len(result.dumps), result.versions, result.open_versions) == counts
    embedded = Lake(tmp_path / "embedded.duckdb")
    dayfold.fold(DATA / folder, key, db=embedded.db, into=embedded["h"], skip_bad=True)
    assert by_letters(lake.history("h")) == by_letters(embedded.history("h"))


def by_letters(history):
    """Engines differ in the punctuation that a column's name may have."""
    return [
        (*facts, {"".join(filter(str.isalnum, name)): value for name, value in row.items()}) for *facts, row in history
    ]
