import numpy as np
import pytest

import chunkstore as cs
from chunkstore.packing import Config, build_datasets, dense_batches, pack_sequences
from chunkstore.tables.component import ReadOptions
from tests.sequences.promises import steps_of

SIZES = {"batch_size": 64, "seq_len": 8, "num_rows_per_batch": 32}


def saved_batches(open_at):
    config = Config(
        train_files=open_at("batches"), train_transpose_files=open_at("batches"), **SIZES, is_pre_batched=True
    )
    return build_datasets(config).train


def mix_of_packed(open_at):
    halves = open_at("rows").split({"a": 0.5, "b": 0.5}).values()
    return cs.mix([pack_sequences(half, "history", 64) for half in halves], [2, 1])


def joined_to_half(open_at):
    rows = open_at("rows")
    return rows.select("row_id", "image").join(rows.select("row_id", "history").take(150), "row_id")


#: Each view, and the components that are fetched ahead for it.
VIEWS = {
    "windows": (lambda open_at: open_at("rows").select("image").windows(3), {"image"}),
    "stream": (lambda open_at: open_at("rows").flatten("history").windows(16, 16), {"history"}),
    "items": (lambda open_at: open_at("rows").take(20).flatten("history"), {"history"}),
    "small patches": (lambda open_at: open_at("rows").patches("image", (2, 2)), {"row_id", "history", "image"}),
    "large patches": (lambda open_at: open_at("scans").patches("scan", (9, 9), per_row=4), {"id"}),
    "dense": (lambda open_at: dense_batches(open_at("rows"), **SIZES), {"row_id", "history"}),
    "saved": (saved_batches, {"batch", "batch_ids", "row_ids", "item_lengths"}),
    "mix": (mix_of_packed, {"history"}),
    "join": (joined_to_half, {"row_id", "history", "image"}),
    "sample": (lambda open_at: open_at("rows").sample(np.arange(300)), {"row_id", "history", "image"}),
}


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    histories = [rng.integers(99, size=n) for n in rng.integers(40, size=300)]
    rows = cs.from_arrays(
        tmp_path / "rows", {"row_id": np.arange(300), "history": histories, "image": rng.random((300, 4, 4))}
    )
    dense_batches(rows, **SIZES, num_devices=2).save(tmp_path / "batches")
    tiled = cs.Field((128, 128), "float64", chunks=(1, 32, 32), shards=(1, 128, 128))
    cs.from_arrays(tmp_path / "scans", {"scan": rng.random((2, 128, 128)), "id": [0, 1]}, fields={"scan": tiled})
    return tmp_path


@pytest.mark.parametrize("kind", VIEWS)
def test_remote_rows_are_fetched_ahead_and_equal_local_ones(kind, folder, http_url):
    make, fetched = VIEWS[kind]
    local, remote = (
        make(lambda name: cs.open(folder / name)),
        make(lambda name: cs.open(f"{http_url}/{name}", cache=folder / "cache")),
    )
    noted = set()
    reading = ReadOptions(note=lambda component, rows: noted.update([component.name] * len(rows)))
    remote.source.stage(np.arange(len(remote)), remote.keys(), reading)
    assert noted == fetched
    loaders = [view.loader(16, shuffle=True, buffer="64KiB") for view in (remote, local)]
    loaders[1].set_epoch(0)
    assert steps_of(loaders[0]) == steps_of(loaders[1])
