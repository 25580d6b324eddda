"""Many processes that write every kind of component, are killed or run out of room, while others read."""

import errno
import itertools
import os
import signal
from functools import partial

import pytest

import chunkstore as cs
from chunkstore.storage.urls import storage_at
from chunkstore.writing import lease
from tests.crossed.model import (
    FIELDS,
    chain,
    chained,
    checked,
    columns,
    epoch_of,
    flat,
    on_ranks,
    plain_column,
    plain_row,
    row,
    write,
)
from tests.crossed.places import FORK, run, running
from tests.crossed.scale import SCALE, heavy, if_scaled

SOME = ["id", "x", "tokens", "image", "bag"]


def some_of(n):
    return {name: value for name, value in row(n).items() if name in SOME}


@pytest.mark.parametrize("place", ["local", if_scaled("s3")])
def test_processes_that_assign_to_one_shard_and_append_lose_nothing(target, tmp_path, place):
    count = 8 * SCALE if place == "local" else min(8 * SCALE, 24)  # each of them costs S3 a few hundred requests
    cs.create(target, {name: FIELDS[name] for name in SOME}, rows=2 * count)
    barrier = FORK.Barrier(count)

    def work(number):
        ds = cs.open(target, "r+", cache=tmp_path / "cache")
        barrier.wait()
        ds[[number, count + number]] = columns([number, count + number], SOME)
        ds.extend(columns([2 * (count + number), 2 * (count + number) + 1], SOME))

    run([partial(work, number) for number in range(count)])
    ds = cs.open(target, cache=tmp_path / "cache")
    assert checked(ds[: 2 * count]) == list(range(2 * count))
    assert epoch_of(ds) == list(range(4 * count))
    assert ds.verify() == []


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def append_until(url, stop, puts, added):
    """Extend the dataset, on a storage that calls `stop` in place of every put after the first `puts`."""
    kind, count = type(storage_at(url)), itertools.count()
    put, ds = kind.put, cs.open(url, "r+")
    kind.put = lambda *given, **options: put(*given, **options) if next(count) < puts else stop()
    try:
        ds.extend(columns(range(len(ds), len(ds) + added), SOME))
    except OSError as error:
        assert error.errno == errno.ENOSPC
    except cs.ChunkstoreWarning:  # of a failure after the commit
        pass
    if next(count) <= puts:
        os._exit(3)


@heavy
@pytest.mark.parametrize(("place", "stop"), [("local", kill), ("s3", kill), ("local", fill_the_disk)])
def test_an_append_that_is_stopped_at_any_put_leaves_the_old_rows_or_the_new(target, tmp_path, monkeypatch, stop):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.2)
    ds, added, outcomes = write(target, range(10), SOME), 30 * SCALE, set()
    for puts in itertools.count():
        before = len(ds)
        process = FORK.Process(target=append_until, args=(target, stop, puts, added))
        process.start()
        process.join()
        assert process.exitcode in (3, -signal.SIGKILL if stop is kill else 0)
        ds = cs.open(target, "r+", cache=tmp_path / "cache")
        outcomes.add(len(ds) - before)
        ds.append(some_of(len(ds)))
        assert checked(ds[before - 5 :]) == list(range(before - 5, len(ds)))
        if process.exitcode == 3:
            break
    ds.cleanup()
    assert outcomes == {0, added}
    assert epoch_of(chain(cs.open(target))) == chained(range(len(ds)))
    assert ds.verify() == []


@pytest.mark.parametrize(("place", "cached"), [("local", False), if_scaled("s3", True)])
def test_ranks_see_whole_rows_while_others_append_and_assign(target, tmp_path, cached):
    rows, turns, cache = 100 * SCALE, 4 * SCALE, cached and tmp_path / "cache"
    write(target, range(rows), SOME)

    def append():
        ds = cs.open(target, "r+")
        for _ in range(turns):
            ds.extend(columns(range(len(ds), len(ds) + 7), SOME))

    def assign():
        ds = cs.open(target, "r+")
        for turn in range(1, turns + 1):
            name = SOME[1 + turn % 4]
            ds[name, turn:rows:50] = columns(range(10**6 + turn, 10**6 + rows, 50), [name])[name]

    old = cs.open(target, cache=cache)
    with running([append, assign]) as writers:
        while any(writer.is_alive() for writer in writers):
            for ds in (old, cs.open(target, cache=cache)):
                batches = flat(on_ranks(chain(ds), 2))
                assert (len(ds) - rows) % 7 == 0
                assert sorted(flat(batch["id"].tolist() for batch in batches)) == chained(range(len(ds)))
                for batch, name in itertools.product([*batches, ds[-60:]], SOME):
                    for n, value in zip(batch["id"].tolist(), plain_column(batch, name), strict=True):
                        assert value in (plain_row(n)[name], plain_row(10**6 + n)[name])
    assert len(cs.open(target)) == rows + 7 * turns
