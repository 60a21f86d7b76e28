import os

import pytest

from tests.series import Series


@pytest.fixture
def series(tmp_path):
    return Series(tmp_path)


def pytest_generate_tests(metafunc):
    """DAYFOLD_TEST_SEEDS=200 makes a long run of the property tests."""
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(int(os.environ.get("DAYFOLD_TEST_SEEDS", "2"))))
