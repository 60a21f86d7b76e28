import pytest

from tests.projects import Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)
