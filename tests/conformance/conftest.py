"""Each test here runs on every chosen engine, in a schema of its own, and never asks which engine it has."""

import pytest

from tests.lake import Lake


@pytest.fixture
def db(start, engine_name):
    return start(engine_name)


@pytest.fixture
def lake(db):
    with Lake(db) as lake:
        yield lake
