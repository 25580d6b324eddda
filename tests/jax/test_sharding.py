import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tests.servers.processes import ROOT, free_port
from tests.tensorflow.data import flat, ids, numbered, varied


def over(*axes):
    return NamedSharding(Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b")), PartitionSpec(*axes))


def test_rows_are_dealt_to_the_devices_and_a_short_last_batch_goes_whole_to_each():
    batches = list(numbered(19).to_jax(batch_size=8, sharding=over(("a", "b"))))
    assert flat(ids(batches)) == list(range(19))
    assert [shard.data.tolist() for shard in batches[1]["id"].addressable_shards] == [
        [8, 9],
        [10, 11],
        [12, 13],
        [14, 15],
    ]
    assert [shard.data.tolist() for shard in batches[2]["id"].addressable_shards] == [[16, 17, 18]] * 4


def test_each_part_of_a_batch_can_have_its_own_sharding_or_device():
    ds, device = numbered(8), jax.devices()[3]
    (batch,) = ds.to_jax(batch_size=8, sharding={"x": over("a", "b"), "id": device})
    assert (batch["x"].addressable_shards[0].data.shape, batch["id"].devices()) == ((4, 512), {device})
    ((features, label),) = ds.to_jax(batch_size=8, sharding=(over("a"), None), as_tuple=(["x"], "id"))
    assert (features["x"].sharding, label.devices()) == (over("a"), {jax.devices()[0]})


def test_a_single_row_is_sharded_along_its_own_first_axis():
    row = next(iter(numbered(3).to_jax(sharding=over(("a", "b")), as_tuple="x")))
    assert [shard.data.shape for shard in row.addressable_shards] == [(256,)] * 4


def test_padded_and_sparse_batches_are_sharded_by_rows():
    ds, columns = varied()
    batch = next(iter(ds.to_jax(batch_size=8, pad=0, sharding=over("a"))))
    assert {array.sharding for array in (batch["tokens"], batch["tokens_length"], batch["counts"].data)} == {over("a")}
    np.testing.assert_array_equal(batch["counts"].todense(), columns["counts"][:8])


@pytest.mark.parametrize(
    ("sharding", "error", "message"),
    [
        (lambda: over(("a", "b")), ValueError, "multiple of 4, not 6"),
        (lambda: PartitionSpec("a"), TypeError, "NamedSharding"),
        (lambda: "gpu", TypeError, "NamedSharding"),
        (lambda: {"x": over("a")}, ValueError, "form of a batch"),
        (lambda: over("a", "b"), ValueError, "'id' has only 1"),
    ],
)
def test_a_bad_sharding_fails_when_the_loader_is_built(sharding, error, message):
    with pytest.raises(error, match=message):
        numbered(9).to_jax(batch_size=6, sharding=sharding())


@pytest.mark.slow
def test_two_processes_read_their_own_rows_and_join_them_in_global_arrays():
    command = [sys.executable, "-m", "tests.jax.process", f"127.0.0.1:{free_port()}"]
    no_proxy = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*command, rank], cwd=ROOT, env=no_proxy, **pipes) for rank in "01"]
    try:
        outputs = [process.communicate(timeout=120) for process in processes]
    finally:
        for process in processes:
            process.kill()
    for rank, (process, (printed, errors)) in enumerate(zip(processes, outputs, strict=True)):
        assert process.returncode == 0, errors
        found, ds = json.loads(printed.splitlines()[-1]), numbered(21)
        share = ids(ds.loader(4, rank=rank, world_size=2))
        assert found["unsharded"] == [[len(rows), rows] for rows in share]
        assert found["over_all"] == found["resident"] == [[8, rows] for rows in share[:2]]
        assert found["within_hosts"] == [[4, rows] for rows in ids(ds.loader(4, drop_last=True))]
        assert "drop_last=True" in found["short"]
        assert "'tokens' varies" in found["padded"]
        assert found["frameworks"] == []
