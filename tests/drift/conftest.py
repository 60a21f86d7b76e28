import pytest

from tests.series import Series


@pytest.fixture
def series(tmp_path):
    return Series(tmp_path)
