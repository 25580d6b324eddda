"""Train a JAX model on every local device, stop in mid-epoch, and go on with just the rows that it has not seen.

Run it with `python examples/jax_training.py`; set JAX_NUM_CPU_DEVICES=4 to see it on several devices with no GPU.
"""

import itertools
import json
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import chunkstore as cs


@jax.jit
def step(weights, points, labels):
    def loss(weights):
        return -jnp.mean(jax.nn.one_hot(labels, 4) * jax.nn.log_softmax(points @ weights))

    return weights - jax.grad(loss)(weights)


def batches_of(rows):
    by_rows = NamedSharding(Mesh(jax.local_devices(), "batch"), PartitionSpec("batch"))
    size = 16 * jax.local_device_count()
    return rows.to_jax(batch_size=size, shuffle=True, epochs=3, sharding=by_rows, as_tuple=("point", "label"))


with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), 1000)
    points = (4 * np.eye(4, 16)[labels] + rng.standard_normal((4000, 16))).astype("float32")
    parts = cs.from_arrays(Path(folder, "points"), {"point": points, "label": labels}).split(
        {"train": 0.9, "test": 0.1}
    )

    weights, batches = jnp.zeros((16, 4)), batches_of(parts["train"])
    for batch in itertools.islice(batches, 30):
        weights = jax.block_until_ready(step(weights, *batch))
    Path(folder, "position.json").write_text(json.dumps(batches.state_dict()))

    batches = batches_of(parts["train"])
    batches.load_state_dict(json.loads(Path(folder, "position.json").read_text()))
    for batch in batches:
        weights = jax.block_until_ready(step(weights, *batch))

    test = parts["test"][:]
    print(f"Accuracy on held-out rows: {jnp.mean((test['point'] @ weights).argmax(axis=1) == test['label']):.3f}")
