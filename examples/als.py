"""Factorise users' histories by alternating least squares in JAX, on every local device.

    JAX_NUM_CPU_DEVICES=4 python examples/als.py

The users are made up: each likes one genre, and everyone likes the hits. Users who were not trained on get an
embedding from their history, and recall is the share of their held-out items among the best 20 others.
"""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import chunkstore as cs

USERS, ITEMS, GENRES = 2000, 400, 10
FACTORS, ROUNDS, BEST = 12, 4, 20
UNSEEN_WEIGHT, RIDGE = 0.1, 1.0


def made_up_users():
    rng = np.random.default_rng(0)
    popularity = rng.permutation(np.arange(1, ITEMS + 1) ** -0.5)
    for user in range(USERS):
        liking = popularity * np.where(np.arange(ITEMS) % GENRES == user % GENRES, 25, 1)
        count = min(6 + int(4 * rng.pareto(1.5)), 100)
        items = rng.choice(ITEMS, count, replace=False, p=liking / liking.sum()).astype(np.int32)
        yield {"row_id": np.int32(user), "history": items[2:], "ground_truth": items[:2]}


def solve(other, batch):
    """The best embedding for each history in one device's batch, with the other side's embeddings held fixed."""
    slots = len(batch["row_ids"])
    seen = other[batch["batch"]] * (batch["batch"] >= 0)[..., None]
    # segment_sum drops the unused lines, whose owner is -1.
    left = jax.ops.segment_sum(jnp.einsum("lsi,lsj->lij", seen, seen), batch["batch_ids"], slots)
    right = jax.ops.segment_sum(seen.sum(axis=1), batch["batch_ids"], slots)
    left += UNSEEN_WEIGHT * other.T @ other + RIDGE * jnp.eye(FACTORS)
    return jnp.linalg.solve(left, right[..., None])[..., 0]


@jax.jit
def updated(own, other, step):
    solved = jax.vmap(solve, (None, 0))(other, step)
    return own.at[jnp.where(step["row_ids"] < 0, len(own), step["row_ids"])].set(solved, mode="drop")


def marks(lines, owners, slots):
    """For each slot and item, whether one of the slot's lines holds that item."""
    return jax.ops.segment_sum(jax.nn.one_hot(lines, ITEMS).sum(axis=1), owners, slots) > 0


@jax.jit
def hits(items, counts, step):
    """How many held-out items the model finds, how many popularity finds, and how many there are."""

    def on_one_device(batch):
        slots = len(batch["row_ids"])
        seen = marks(batch["batch"], batch["batch_ids"], slots)
        wanted = marks(batch["ground_truth"], batch["ground_truth_ids"], slots)

        def found(scores):
            _, best = jax.lax.top_k(jnp.where(seen, -jnp.inf, scores), BEST)
            return jnp.take_along_axis(wanted, best, axis=1).sum()

        return jnp.array([found(solve(items, batch) @ items.T), found(counts), wanted.sum()])

    return jax.vmap(on_one_device)(step).sum(axis=0)


def main(folder):
    splits = cs.from_rows(folder / "users", made_up_users()).split({"train": 0.8, "test": 0.2})
    devices = jax.local_devices()
    config = cs.packing.Config(
        train_files=splits["train"],
        test_files=splits["test"],
        seq_len=8,
        batch_size=128,
        num_rows_per_batch=64,
        transpose_batch_size=256,
        num_devices=len(devices),
    )
    mesh = Mesh(devices, ("devices",))
    by_device, everywhere = NamedSharding(mesh, PartitionSpec("devices")), NamedSharding(mesh, PartitionSpec())
    by_user, by_item, test = (view.to_jax(sharding=by_device) for view in cs.packing.build_datasets(config))

    first = np.random.default_rng(0).normal(0, 0.1, (ITEMS, FACTORS)).astype(np.float32)
    users, items = jax.device_put((np.zeros((USERS, FACTORS), np.float32), first), everywhere)
    for _ in range(ROUNDS):
        for step in by_user:
            users = updated(users, items, step).block_until_ready()
        for step in by_item:
            items = updated(items, users, step).block_until_ready()

    counts = np.bincount(splits["train"].flatten("history")["history", :], minlength=ITEMS).astype(np.float32)
    model, popular, total = sum(np.asarray(hits(items, counts, step)) for step in test)
    print(f"Recall@{BEST} on {len(devices)} devices: {model / total:.3f}; of the most popular: {popular / total:.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
