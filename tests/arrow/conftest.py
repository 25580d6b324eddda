import itertools

import pytest

import chunkstore as cs
from tests.convert.conftest import convert, parquet, saved  # noqa: F401


@pytest.fixture
def place(tmp_path):
    """A new place in memory for each call."""
    numbers = itertools.count()
    return lambda: cs.MemoryStorage(f"{tmp_path.name}-arrow-{next(numbers)}")
