"""The adapter with the calls that Windows lacks taken away."""

import os

import numpy as np
import pytest
from torch.utils.data import DataLoader

import chunkstore as cs
from chunkstore.storage import disk


def test_the_adapter_works_in_one_process_and_refuses_workers(tmp_path, monkeypatch):
    ds = cs.from_arrays(tmp_path, {"x": np.arange(20)})
    monkeypatch.setattr(disk, "fcntl", None)
    monkeypatch.delattr(os, "pread")
    monkeypatch.setattr("chunkstore_torch.journal.reduction", object())
    batches = ds.to_pytorch(batch_size=4, shuffle=True)
    first, second = ([row for batch in batches for row in batch["x"].tolist()] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20))
    with pytest.raises(OSError, match="num_workers=0"):
        list(DataLoader(batches, batch_size=None, num_workers=1, multiprocessing_context="spawn"))
