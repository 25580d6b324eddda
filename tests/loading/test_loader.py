import gc
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkstore as cs

pytestmark = pytest.mark.filterwarnings("ignore:This loader repeats the order")


def numbered(rows, chunk=8, url=None, width=512, compress=None):
    """Rows so wide that one chunk is a block, each full of its own number."""
    x = np.broadcast_to(np.arange(rows)[:, None], (rows, width))
    fields = {"x": cs.Field((width,), "int64", chunks=(chunk, width), shards=(4 * chunk, width), compress=compress)}
    return cs.from_arrays(url or cs.MemoryStorage(), {"x": x, "id": np.arange(rows)}, fields=fields)


def ids(batches):
    found = []
    for batch in batches:
        assert (batch["x"] == batch["id"][:, None]).all()
        found.append(batch["id"].tolist())
    return found


def flat(steps):
    return [row for step in steps for row in step]


def take(loader, steps):
    batches = iter(loader)
    return ids(next(batches) for _ in range(steps))


def through_json(state):
    return json.loads(json.dumps(state))


BUFFERS = st.sampled_from(["16KiB", "600KiB", "256MiB"])


@settings(max_examples=60)
@given(st.integers(0, 400), st.integers(1, 40), st.integers(1, 20), st.integers(1, 5), st.booleans(), BUFFERS)
def test_ranks_take_equal_steps_and_together_every_row_once(rows, chunk, batch, world, shuffle, buffer):
    ds, options = numbered(rows, chunk), {"shuffle": shuffle, "buffer": buffer}
    loaders = [ds.loader(batch, rank=rank, world_size=world, **options) for rank in range(world)]
    ranks = [ids(loader) for loader in loaders]
    assert {len(steps) for steps in ranks} == {len(loaders[0])} == {-(-rows // (batch * world))}
    assert all(0 < len(step) <= batch for steps in ranks for step in steps)
    found = flat(map(flat, zip(*ranks, strict=True)))
    must_repeat = rows % (batch * world) and (rows < world or batch == 1)
    assert sorted(set(found) if must_repeat else found) == list(range(rows))
    assert shuffle or must_repeat or found == list(range(rows))
    alone = ids(ds.loader(batch * world, **options))
    assert [sorted(flat(step)) for step in zip(*ranks, strict=True)][:-2] == [sorted(step) for step in alone][:-2]


@settings(max_examples=60)
@given(st.data(), st.integers(30, 400), st.integers(1, 40), BUFFERS)
def test_a_state_resumes_on_any_ranks_with_any_batch_size(data, rows, chunk, buffer):
    ds, seen, state = numbered(rows, chunk), [], None
    for leg in range(3):
        batch, world = data.draw(st.integers(2, 9)), data.draw(st.integers(1, 4))
        loaders = [
            ds.loader(batch, shuffle=True, seed=leg, buffer=buffer, rank=r, world_size=world) for r in range(world)
        ]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        if leg == 2:
            left = rows - len(seen)
            rest = flat(flat(ids(loader)) for loader in loaders)
            seen += set(rest) if left < world else rest
        else:
            steps = data.draw(st.integers(0, (rows - len(seen)) // (batch * world)))
            seen += flat(flat(take(loader, steps)) for loader in loaders)
            state = through_json(loaders[0].state_dict())
            assert all(loader.state_dict() == state for loader in loaders)
    assert sorted(seen) == list(range(rows))


@pytest.mark.parametrize("buffer", ["600KiB", "256MiB"])
@pytest.mark.parametrize("steps", [0, 1, 7, 13])
def test_a_resumed_loader_yields_the_batches_of_an_unbroken_one(buffer, steps):
    ds, options = numbered(200), {"shuffle": True, "seed": 5, "buffer": buffer}
    unbroken = ds.loader(16, epoch=3, **options)
    third, fourth = ids(unbroken), ids(unbroken)
    assert third != fourth
    stopped, resumed = ds.loader(16, epoch=3, **options), ds.loader(16, shuffle=True, buffer=buffer)
    before = take(stopped, steps)
    resumed.load_state_dict(through_json(stopped.state_dict()))
    resumed.set_epoch(3)
    assert (before + ids(resumed), ids(resumed)) == (third, fourth)
    assert ids(ds.loader(16, epoch=3, start=steps, **options)) == third[steps:]


def test_a_state_from_after_the_loop_goes_on_with_the_next_epoch():
    ds = numbered(50)
    first, second = ds.loader(8, shuffle=True), ds.loader(8, shuffle=True)
    ids(first)
    second.load_state_dict(first.state_dict())
    assert ids(second) == ids(ds.loader(8, shuffle=True, epoch=1))


def test_a_pass_of_several_epochs_can_be_entered_anywhere():
    ds = numbered(50)
    single = ds.loader(8, shuffle=True)
    expected = ids(single) + ids(single) + ids(single)
    several, endless = ds.loader(8, shuffle=True, epochs=3), ds.loader(8, shuffle=True, epochs=None, start=9)
    assert (len(several), take(several, 10), take(endless, 12)) == (21, expected[:10], expected[9:])
    resumed = ds.loader(8, shuffle=True, epochs=3)
    resumed.load_state_dict(several.state_dict())
    assert ids(resumed) == expected[10:]
    assert ids(numbered(3).loader(8, drop_last=True, epochs=None)) == []


def test_a_later_epoch_of_a_pass_sees_assignments():
    ds = numbered(50)
    batches = iter(ds.loader(50, epochs=None))
    next(batches)
    ds["id", 0] = 99
    assert 99 in [next(batches)["id"][0] for _ in range(30)]


def test_drop_last_gives_only_full_steps():
    steps = ids(numbered(1001).loader(25, shuffle=True, drop_last=True, rank=2, world_size=3, buffer="1MiB"))
    assert [len(step) for step in steps] == [25] * 13


def test_the_order_does_not_depend_on_select_threads_or_storage(tmp_path):
    ds, options = numbered(500), {"shuffle": True, "buffer": "1MiB"}
    expected = ids(ds.loader(16, **options))
    assert [batch["id"].tolist() for batch in ds.select("id").loader(16, **options)] == expected
    numbered(500, url=tmp_path, compress="lz4")
    for mmap, threads in [(True, 1), (False, 5)]:
        assert ids(cs.open(tmp_path, storage_options={"mmap": mmap}).loader(16, threads=threads, **options)) == expected
    assert ids(ds.loader(16, seed=1, **options)) != expected


def test_a_state_from_before_an_append_and_an_add_finishes_its_epoch_on_the_old_rows():
    ds, options = numbered(300), {"shuffle": True, "buffer": "600KiB"}
    expected, stopped = ids(ds.loader(16, **options)), ds.loader(16, **options)
    take(stopped, 5)
    ds.extend(numbered(400)[300:])
    ds.add("wide", cs.Field((9000,)))
    resumed = ds.loader(16, **options)
    resumed.load_state_dict(stopped.state_dict())
    assert ids(resumed) == expected[5:]
    assert sorted(flat(ids(resumed))) == list(range(400))


def test_a_state_from_other_data_is_refused():
    ds = numbered(50)
    state = ds.take(slice(0, 40)).loader(8, shuffle=True).state_dict()
    others = {
        "dataset id": numbered(50).take(40).loader(8, shuffle=True),
        "fingerprints": ds.take(slice(5, 45)).loader(8, shuffle=True),
        "40 rows": ds.take(30).loader(8, shuffle=True),
        "shuffle=True": ds.take(40).loader(8),
    }
    for message, loader in others.items():
        with pytest.raises(ValueError, match=message):
            loader.load_state_dict(state)


def test_a_damaged_state_is_refused_by_the_name_of_its_fault():
    loader = numbered(50).loader(8)
    state = loader.state_dict()
    damaged = [(key, {k: v for k, v in state.items() if k != key}) for key in state]
    damaged += [(key, state | {key: value}) for key in state for value in (None, -1, 1.5)]
    for key, broken in [
        *damaged,
        ("position", state | {"position": 51}),
        ("Upgrade", state | {"version": 2}),
        ("dict", []),
    ]:
        with pytest.raises(ValueError, match="version" if key == "version" else key):
            loader.load_state_dict(broken)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 1.5},
        {"rank": 2, "world_size": 2},
        {"rank": 1},
        {"world_size": 2},
        {"buffer": "lots"},
        {"epochs": 0},
        {"threads": 0},
        {"seed": None},
        {"shuffle": "no"},
        {"pad": {"x": 0}},
        {"bucket_by": "x"},
    ],
    ids=str,
)
def test_a_bad_option_fails_by_name_when_the_loader_is_built(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        numbered(5).loader(**{"batch_size": 2} | options)


@pytest.mark.parametrize("compress", [None, "lz4"])
def test_batches_are_the_callers_own(compress, tmp_path):
    ds = numbered(1000, url=tmp_path, compress=compress)
    batches = list(ds.loader(16, shuffle=True, buffer="2500KiB"))
    batches[0]["x"][:] = -1
    assert all(batch["x"].flags.c_contiguous and batch["x"].flags.aligned for batch in batches)
    assert len(flat(ids(batches[1:]))) == 984
    assert len(flat(ids(ds.loader(16)))) == 1000


def test_building_the_same_shuffled_loader_again_warns_once():
    ds = numbered(20)
    with pytest.warns(cs.ChunkstoreWarning, match="repeats") as caught:
        for epoch in range(4):
            list(ds.loader(8, shuffle=True))
            list(ds.loader(4, shuffle=True, epoch=epoch))
    assert len(caught) == 1


@pytest.mark.slow
def test_dropped_and_failed_loaders_leave_no_thread_and_no_open_file(tmp_path):
    def fail(row):
        return row if row["id"] != 17 else 1 // 0

    ds = numbered(300, url=tmp_path, compress="lz4")
    gc.collect()
    before = set(threading.enumerate()), len(os.listdir("/dev/fd"))
    for seed in range(200):
        take(ds.loader(4, shuffle=True, seed=seed, buffer="600KiB"), seed % 3)
    with pytest.raises(ZeroDivisionError, match="row 17"):
        list(ds.map(fail).loader(4))
    assert set(threading.enumerate()) <= before[0]
    assert len(os.listdir("/dev/fd")) <= before[1]


@pytest.mark.slow
def test_thousands_of_shards_load_with_few_open_files_and_python_exits_mid_epoch(tmp_path):
    storage = cs.MemoryStorage()  # which spares 5,000 syncs
    cs.from_arrays(storage, {"x": np.arange(10_000)}, fields={"x": cs.Field((), "int64", chunks=(2,))})
    for key in storage.list():
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(storage.get(key).data)
    script = f"""
import resource, chunkstore
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
loader = chunkstore.open({str(tmp_path)!r}).loader(64, shuffle=True)
print(sum(batch["x"].sum() for batch in loader))
unfinished = iter(chunkstore.open({str(tmp_path)!r}).loader(1, epochs=None))
next(unfinished)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout.strip(), done.stderr, done.returncode) == (str(sum(range(10_000))), "", 0)
