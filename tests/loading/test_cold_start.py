"""A pass over files that are not in the page cache may begin by reading them in huge pages."""

import mmap
import os
from pathlib import Path

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.loading.cold_start import wide_reads_for
from chunkstore.storage import mapping

pytestmark = pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="this needs Linux")

ROWS = 5000
X = np.broadcast_to(np.arange(ROWS, dtype=np.int32)[:, None], (ROWS, 1024))


@pytest.fixture
def folder(tmp_path):
    cs.from_arrays(tmp_path / "ds", {"x": X, "id": np.arange(ROWS)})
    return tmp_path / "ds"


@pytest.fixture
def wide_maps(monkeypatch):
    """Every read seems to come from the disk. The list gets an entry whenever a map is read in huge pages."""
    begun, begin, reads = [], mapping.WideReads.begin, iter(range(10**9))
    monkeypatch.setattr(mapping, "_disk_reads", lambda: next(reads))
    monkeypatch.setattr(mapping.WideReads, "is_over", False)
    monkeypatch.setattr(mapping.WideReads, "begin", lambda self, data: begun.append(len(data)) or begin(self, data))
    return begun


def test_a_cold_epoch_gives_every_row_and_leaves_no_map_reading_huge_pages(folder, wide_maps):
    seen = []
    for batch in cs.open(folder).loader(100, shuffle=True, buffer="8MiB"):
        assert (batch["x"] == batch["id"][:, None]).all()
        seen += batch["id"].tolist()
    assert sorted(seen) == list(range(ROWS))
    assert max(wide_maps) > X.nbytes / 2
    after_paths = Path("/proc/self/smaps").read_text().split(os.path.realpath(folder))[1:]
    flags = [text.partition("VmFlags:")[2].partition("\n")[0].split() for text in after_paths]
    assert flags
    assert not any("hg" in own for own in flags)


def test_damage_is_found_in_huge_pages_too(folder, wide_maps):
    shard = max(folder.rglob("*"), key=lambda path: path.stat().st_size)
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 1
    shard.write_bytes(data)
    with pytest.raises(cs.CorruptionError, match="checksum"):
        list(cs.open(folder).loader(100))
    assert wide_maps


def test_only_a_reader_that_needs_most_of_the_bytes_reads_ahead(folder, monkeypatch):
    def reads_ahead(rows, workers=1, **options):
        return not wide_reads_for(rows.loader(10, **options).next_plan(), workers).is_over

    monkeypatch.setattr(mapping.time, "monotonic", lambda: 0.0)
    ds = cs.open(folder)
    assert reads_ahead(ds)
    assert not reads_ahead(ds, workers=2)
    assert not reads_ahead(ds, rank=0, world_size=2)
    assert not reads_ahead(ds, start=400)
    assert not reads_ahead(ds.take(ROWS // 2))
    assert not reads_ahead(cs.concat([ds] * 200))
