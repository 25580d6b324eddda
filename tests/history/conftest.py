import pytest

from chunkstore.arrays import chunked
from chunkstore.writing.history import editing, expiry, finishing
from tests.durability.conftest import tiny_shards

__all__ = ["tiny_shards"]


@pytest.fixture
def one_shard_at_a_time(monkeypatch):
    """So that each run numbers its storage calls alike."""
    monkeypatch.setattr(chunked, "_SHARDS_WRITTEN_AT_ONCE", 1)
    monkeypatch.setattr(expiry, "_CHAINS_AT_ONCE", 1)
    for module in (editing, finishing):
        monkeypatch.setattr(module, "_SHARDS_AT_ONCE", 1)
