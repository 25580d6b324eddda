import itertools
import warnings

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import chunkstore as cs
from chunkstore.errors import ChunkstoreWarning
from tests.convert.results import Result


@pytest.fixture
def convert(tmp_path):
    """Convert into memory, and keep the warnings."""
    numbers = itertools.count()

    def convert(source, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ChunkstoreWarning)
            dataset = cs.convert(source, cs.MemoryStorage(f"{tmp_path.name}-{next(numbers)}"), **options)
        return Result(dataset, [str(warning.message) for warning in caught])

    return convert


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def saved(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


@pytest.fixture
def parquet(tmp_path):
    def parquet(columns, name="a.parquet", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / name, **options)
        return tmp_path / name

    return parquet
