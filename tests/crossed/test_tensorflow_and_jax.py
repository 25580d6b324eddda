"""tf.data, Keras and JAX over every kind of component, on S3, under views and on several ranks."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest

import chunkstore as cs
from tests.crossed.scale import SCALE, skip_module_unless_scaled

skip_module_unless_scaled()

import jax
import tensorflow as tf

from tests.crossed import typed
from tests.crossed.model import (
    SHUFFLED,
    NoGoodError,
    chain,
    chained,
    failing,
    flat,
    mixed,
    on_ranks,
    steps,
    together,
    unchanged,
)
from tests.crossed.places import damaged_copy
from tests.servers.processes import ROOT
from tests.tensorflow.recording import rows_fitted


@pytest.fixture(autouse=True)
def _64_bits_in_jax():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def as_numpy(column):
    if isinstance(column, tf.RaggedTensor):
        edges = itertools.pairwise(column.row_splits.numpy())
        return cs.Ragged.from_rows(column.values.numpy()[start:stop] for start, stop in list(edges))
    if isinstance(column, tf.SparseTensor):
        return typed.scattered(column.indices.numpy(), column.values.numpy(), column.shape)
    if hasattr(column, "nse"):
        places, rows = np.asarray(column.indices), np.indices(column.data.shape)[0]
        used = places[..., 0] < column.shape[1]
        return typed.scattered(np.column_stack([rows[used], places[used]]), np.asarray(column.data)[used], column.shape)
    return column if isinstance(column, cs.Ragged | list) else np.asarray(column)


def dense(column):
    column = as_numpy(column)
    return typed.padded(column) if isinstance(column, cs.Ragged) else column


def in_numpy(batches):
    for batch in batches:
        found = {name: as_numpy(column) for name, column in batch.items()}
        if isinstance(batch.get("text"), tf.Tensor):
            found["text"] = [text.decode() for text in found["text"]]
        yield found


ADAPTERS = pytest.mark.parametrize("adapter", ["to_tensorflow", "to_jax"])


@ADAPTERS
@pytest.mark.parametrize("pad", [None, 0])
def test_ranks_get_every_row_once_and_resume_inside_the_epoch(on_s3, adapter, pad):
    rows = chain(cs.open(on_s3))
    feed, options = getattr(rows, adapter), SHUFFLED | {"batch_size": 100, "world_size": 3, "pad": pad}
    ranks = [steps(in_numpy(feed(rank=rank, **options))) for rank in range(3)]
    assert sorted(flat(together(ranks))) == chained()
    assert steps(in_numpy(feed(rank=2, start=2 * SCALE, **options))) == ranks[2][2 * SCALE :]


@ADAPTERS
@pytest.mark.parametrize("pad", [None, 0])
@pytest.mark.parametrize("transform", [None, unchanged])
def test_every_type_stays_itself_when_ragged_sparse_padded_or_transformed(of_each_type, adapter, transform, pad):
    rows, found = chain(of_each_type), []
    for batch in getattr(rows, adapter)(transform, batch_size=64, pad=pad):
        if adapter == "to_jax" and pad is None:  # ragged columns stay as they are stored
            batch |= {name: batch[name].pad()[0].view(np.int64) for name in ("datetime64 ragged", "timedelta64 ragged")}
        found += (numbers := typed.check(batch, dense))
        assert next(in_numpy([{"text": batch["text"]}]))["text"] == [f"é {n}" for n in numbers]
    assert sorted(found) == chained(range(len(of_each_type)))


def test_keras_fits_each_epoch_of_a_rank_in_a_new_order(on_s3):
    rows, options = mixed(cs.open(on_s3).select("id", "x", "tokens", "bag")), {"rank": 1, "world_size": 3, "pad": 0}
    dataset = rows.to_tensorflow(batch_size=250, **SHUFFLED, **options)
    wanted = [[batch["id"].tolist() for batch in on_ranks(rows.select("id"), 3, 250, n)[1]] for n in range(3 * SCALE)]
    assert dataset.element_spec["x"].shape.as_list() == [None, 300]
    assert len(dataset) == len(wanted[0])
    assert rows_fitted(dataset, epochs=3 * SCALE) == flat(wanted)
    assert len({json.dumps(epoch) for epoch in wanted}) == 3 * SCALE


@ADAPTERS
def test_a_transforms_exception_and_damage_reach_the_caller(stored, tmp_path, publish, adapter):
    shards = damaged_copy(stored, tmp_path / "damaged", "flipped in a chunk")
    ds, options = cs.open(publish(tmp_path / "damaged", "s3")), SHUFFLED | {"batch_size": 500}
    for name, shard in shards.items():
        with pytest.raises(cs.CorruptionError, match=shard):
            list(getattr(chain(ds.select("id", name)), adapter)(**options))
    rows = cs.open(stored).select("id", "tokens")
    for view, transform in ((mixed(rows.map(failing)), None), (rows.take(1000), failing)):
        with pytest.raises(NoGoodError, match=f"row {17 * SCALE}"):
            list(getattr(view, adapter)(transform, **options))


_BOTH = """
import sys
import chunkstore as cs
from tests.crossed import model

rows = model.chain(cs.open(sys.argv[1]))
for count, name in enumerate(sys.argv[2:]):
    assert len({"torch", "tensorflow"} & set(sys.modules)) == count
    batches = getattr(rows, name)(batch_size=500, **model.SHUFFLED)
    assert sorted(n for batch in batches for n in batch["id"].numpy().tolist()) == model.chained()
"""


@pytest.mark.parametrize("order", list(itertools.permutations(["to_tensorflow", "to_pytorch"])), ids=" then ".join)
def test_both_frameworks_read_from_s3_in_one_process_in_either_order(on_s3, order):
    done = subprocess.run([sys.executable, "-c", _BOTH, on_s3, *order], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
