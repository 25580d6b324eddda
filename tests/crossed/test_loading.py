"""The loader's promises for every kind of component, on S3, under views and on several ranks."""

import gc
import itertools
import json
import os
import re
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.tables import design
from tests.crossed.model import (
    ROWS,
    NoGoodError,
    chain,
    chained,
    checked,
    epoch_of,
    failing,
    flat,
    mixed,
    on_ranks,
    steps,
    together,
)
from tests.crossed.places import FORK, our_threads, run
from tests.crossed.scale import SCALE, heavy, if_scaled


@pytest.mark.parametrize("world_size", sorted({3, 8, 3 * SCALE, 8 * SCALE}))
@pytest.mark.parametrize("options", [{}, {"bucket_by": "tokens", "pad": -1}], ids=["plain", "bucketed"])
def test_ranks_take_equal_steps_and_no_row_twice(stored, world_size, options):
    assert epoch_of(mixed(cs.open(stored)).select("id", "tokens", "bag"), world_size, **options) == list(range(ROWS))


def test_windows_over_a_stream_on_s3_come_once_on_eight_ranks(on_s3):
    ds = cs.open(on_s3)
    stream = np.concatenate([np.arange(n, n + 37 * n % 700) for n in range(1, ROWS, 2)])
    wanted = np.lib.stride_tricks.sliding_window_view(stream, 129)[::128]
    windows = ds.take(slice(1, None, 2)).flatten("tokens").windows(129, 128).with_index()
    ranks = list(map(list, on_ranks(windows, 8)))
    assert sorted(flat(together([[batch["index"] for batch in rank] for rank in ranks]))) == list(range(len(wanted)))
    assert all(np.array_equal(batch["tokens"], wanted[batch["index"]]) for batch in flat(ranks))


def with_draw(row, rng):
    return row | {"draw": rng.integers(2**62)}


def drawn(batches):
    return [list(zip(checked(batch), batch["draw"].tolist(), strict=True)) for batch in batches]


@pytest.mark.parametrize(("view", "bucket_by"), [(mixed, None), if_scaled(chain, "tokens")])
def test_a_job_that_stops_often_and_changes_its_ranks_has_the_steps_of_an_unbroken_one(on_s3, view, bucket_by):
    """It stops inside an epoch, at once again, at an epoch's last step, and in epoch 3."""
    rows = view(cs.open(on_s3).select("id", "tokens", "text").take(ROWS // 3)).random_map(with_draw)

    def ranks(world_size):
        return on_ranks(rows, world_size, 48 // world_size, epochs=5, bucket_by=bucket_by)

    (whole,) = ranks(1)
    unbroken, length = together([drawn(whole)]), whole.steps_per_epoch
    stops = {
        length // 2,
        length // 2 + 1,
        length,
        3 * length + 2,
        5 * length,
        *range(3, 5 * length, 2 * length // SCALE),
    }
    found, state = [], None
    for stop, world_size in zip(sorted(stops), itertools.cycle([3, 2, 1, 4])):
        loaders = ranks(world_size)
        for loader in loaders if state else ():
            loader.load_state_dict(json.loads(state))
        found += together([drawn(itertools.islice(loader, stop - len(found))) for loader in loaders])
        (state,) = {json.dumps(loader.state_dict()) for loader in loaders}
    for start in range(0, 5 * length, length):  # an epoch's last two steps may divide their rows differently
        cut, end = start + length - 2, start + length
        assert found[start:cut] == unbroken[start:cut]
        assert sorted(flat(found[cut:end])) == sorted(flat(unbroken[cut:end]))
    assert len({draw for _, draw in flat(found)}) == 5 * len(rows)


def held():
    gc.collect()
    return {
        "threads": len(our_threads()),
        "shared": len(list(Path("/dev/shm").glob(f"*{os.getpid()}*"))),
        "files": len(os.listdir("/proc/self/fd")),
        "maps": Path("/proc/self/maps").read_text().count("\n"),
        "objects": len(gc.get_objects()),
        "KiB": int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]),
    }


#: What pools of connections and the allocators may add, however long the work.
LEEWAY = {"threads": 0, "shared": 0, "files": 40, "maps": 200, "objects": 5000, "KiB": 32 << 10}


def assert_flat(work, count):
    for number in range(count):
        if number == 10:
            before = held()
        if number == count - 1:
            gc.collect()  # the maps of collected datasets go when the next one is read
        work(number)
    growth = {name: now - before[name] for name, now in held().items()}
    assert all(growth[name] <= most for name, most in LEEWAY.items()), growth


on_linux = pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="this needs Linux")


@on_linux
@heavy
def test_many_epochs_through_a_small_cache_stay_flat(on_s3, tmp_path):
    ds = cs.open(on_s3, cache=cs.Cache(tmp_path / "cache", "256KiB"))
    loader = on_ranks(mixed(ds.take(300).select("id", "tokens", "text")), 2, 50)[1]

    def epoch(number):
        assert len(flat(steps(loader))) == 150

    assert_flat(epoch, 20 * SCALE)


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize(("place", "count"), [("local", 50), if_scaled("local", 1000), if_scaled("s3", 100)])
def test_loaders_that_are_dropped_half_way_leave_nothing(stored, publish, place, count):
    url = publish(stored, place)
    rows = cs.open(url).select("id", "tokens").take(40)

    def drop(number):
        fresh = chain(cs.open(url).select("id", "image").take(40)) if number % 50 == 49 else rows
        loader = fresh.loader(4, shuffle=True, seed=number, rank=number % 2, world_size=2)
        assert len(checked(next(iter(loader)))) == 4

    assert_flat(drop, count * SCALE)


@pytest.mark.slow
@pytest.mark.parametrize(("place", "shards"), [("local", 300), if_scaled("local", 5000), if_scaled("s3", 100)])
def test_many_shards_load_under_a_view_with_256_open_files(tmp_path, monkeypatch, publish, place, shards):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(design, "VALUES_CHUNK_BYTES", 2048)
    monkeypatch.setattr(design, "SHARD_BYTES", 2048)
    rows = shards * SCALE // 2
    values = np.arange(rows * 512, dtype=np.int32).reshape(rows, 512)
    fields = {"fixed": cs.Field((512,), "int32", chunks=(1, 512)), "ragged": cs.Field((None,), "int32")}
    cs.from_arrays(tmp_path / "many", {"id": np.arange(rows)} | dict.fromkeys(fields, values), fields=fields)
    url = publish(tmp_path / "many", place)

    def load():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        batches = flat(on_ranks(chain(cs.open(url)), 2, 100, buffer="256MiB"))
        assert sorted(flat(batch["id"].tolist() for batch in batches)) == chained(range(rows))
        assert all(np.array_equal(batch[name], values[batch["id"]]) for batch in batches for name in fields)

    run([load])


def spoil(batch):
    for column in batch.values():
        for part in ("values", "offsets", "shapes", "indices"):
            getattr(column, part, np.empty(0))[...] = 7
        if isinstance(column, np.ndarray):
            column[...] = 7


@pytest.mark.parametrize("place", ["local", if_scaled("s3")])
def test_batches_stay_intact_and_are_the_callers_to_change(stored, publish, tmp_path, place):
    ds, count = cs.open(publish(stored, place), cache=tmp_path / "cache"), ROWS // 4
    for rows, numbers in ((ds.take(count), list(range(count))), (chain(ds.take(count)), chained(range(count)))):
        loaders = on_ranks(rows, 2)
        kept = flat(loaders)
        for batch in itertools.chain(kept[::2], *loaders):
            spoil(batch)
        assert len(flat(steps(kept[1::2]))) > len(numbers) // 3
        assert epoch_of(rows, 1) == numbers


@heavy
def test_a_transforms_exception_reaches_just_the_rank_that_has_its_row(on_s3, tmp_path):
    number = 17 * SCALE
    rows = cs.open(on_s3).select("id", "tokens", "bag").take(slice(1, None)).map(failing)
    for view in (rows, mixed(rows), rows.take(slice(None, None, -1))):
        failures = []
        for loader in on_ranks(view, 3):
            try:
                steps(loader)
            except NoGoodError as error:
                failures.append(error)
        assert len(failures) == 1
        assert f"row {number - 1}" in " ".join([str(failures[0]), *getattr(failures[0], "__notes__", [])])
    assert our_threads() == []
    with ProcessPoolExecutor(2, FORK) as pool, pytest.raises(NoGoodError, match=f"row {number - 1}"):
        rows.save(tmp_path / "saved", executor=pool)
    assert not (tmp_path / "saved").exists()
