from concurrent.futures import ThreadPoolExecutor

import pytest

from chunkstore.arrays import tail
from chunkstore.tables import design


@pytest.fixture
def tiny_shards(monkeypatch):
    """Shards of a few rows or values, so that a write of five rows spans several in every array.

    They are written one at a time, so that each run numbers its operations alike.
    """
    monkeypatch.setattr(tail, "ThreadPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(design, "NARROW_ROWS", 8)
    monkeypatch.setattr(design, "VALUES_CHUNK_BYTES", 32)
    monkeypatch.setattr(design, "SHARD_BYTES", 64)
