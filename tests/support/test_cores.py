import os

import pytest

import chunkstore as cs
from chunkstore.loading.sizing import Sizing
from chunkstore.support import cores


@pytest.mark.parametrize(
    ("own", "launcher", "quota", "variables", "threads"),
    [
        (12, 12, "max 100000", {}, 12),
        (4, 64, "max 100000", {}, 4),
        (64, 64, "250000 100000", {}, 3),
        (64, 64, "max 100000", {"LOCAL_WORLD_SIZE": "8"}, 8),
        (64, 64, "1600000 100000", {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 4),
        (8, 64, "max 100000", {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4"}, 8),
        (2, 2, "max 100000", {"LOCAL_WORLD_SIZE": "8"}, 1),
        (6, 6, "max 100000", {"LOCAL_WORLD_SIZE": "many"}, 6),
    ],
)
def test_default_threads_are_this_ranks_share_of_cores(own, launcher, quota, variables, threads, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(launcher if pid else own)), raising=False)
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(cores, "_QUOTA", tmp_path / "cpu.max")
    (tmp_path / "cpu.max").write_text(quota + "\n")
    ds = cs.from_arrays(cs.MemoryStorage(), {"x": [1, 2]})
    assert Sizing.of(ds.loader(1).next_plan(), 1, 1, ()).threads == threads
    assert Sizing.of(ds.loader(1, threads=5).next_plan(), 1, 1, ()).threads == 5
