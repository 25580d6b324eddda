"""Real processes on a real disk: many at once, killed, stopped, and read from meanwhile."""

import multiprocessing
import os
import resource
import signal
import time
import warnings
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import zarr

import chunkstore as cs
from chunkstore.writing import lease
from tests.durability.commits import FIELDS, check_files, columns_of, make, rows

pytestmark = pytest.mark.filterwarnings("ignore:Each small write rewrites a whole shard")
FORK = multiprocessing.get_context("fork")


@contextmanager
def running(function, *arguments, exit_code=0):
    process = FORK.Process(target=function, args=arguments)
    process.start()
    try:
        yield process
        process.join()
        assert process.exitcode == exit_code
    finally:
        process.kill()
        process.join()


def in_eight_processes(function):
    barrier = FORK.Barrier(8)
    with ExitStack() as processes:
        for number in range(8):
            processes.enter_context(running(lambda number: (barrier.wait(), function(number)), number))


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def append_numbered(ds):
    ds.extend(rows(len(ds) + 1, len(ds) + 4))


def test_eight_processes_that_append_lose_and_repeat_nothing(tmp_path, tiny_shards):
    cs.create(tmp_path, FIELDS)

    def append(number):
        ds = cs.open(tmp_path, "r+")
        for start in range(10 * number, 10 * number + 10, 2):
            ds.extend(rows(start, start + 2))

    in_eight_processes(append)
    found, wanted = columns_of(cs.open(tmp_path)), rows(0, 80)
    numbers = [number for number, _ in found["x"]]
    assert sorted(numbers) == list(range(80))
    assert all(second == first + 1 for first, second in zip(numbers[::2], numbers[1::2], strict=True))
    assert found == {name: [column[number] for number in numbers] for name, column in wanted.items()}
    assert zarr.open_group(tmp_path, mode="r")["x"][:].tolist() == found["x"]
    check_files(files_in(tmp_path))


def test_eight_processes_that_assign_to_one_shard_and_append_to_it_lose_nothing(tmp_path):
    fields = {"x": cs.Field((), "int64"), "tokens": cs.Field((None,), "int64")}
    cs.create(tmp_path, fields, rows=40)

    def assign(number):
        ds = cs.open(tmp_path, "r+")
        for row in range(number, 40, 8):
            ds[row] = {"x": row + 1, "tokens": [row] * 3}
        ds.append({"x": -1, "tokens": [-1]})

    in_eight_processes(assign)
    assert columns_of(cs.open(tmp_path)) == {
        "x": [*range(1, 41), *[-1] * 8],
        "tokens": [[row] * 3 for row in range(40)] + [[-1]] * 8,
    }


def test_a_killed_process_loses_no_acknowledged_row_and_holds_nobody_up(tmp_path, tiny_shards):
    make(tmp_path, 1, 4)
    acknowledged = FORK.RawValue("q", 3)

    def append_until_killed(fatal):
        calls, fsync = iter(range(fatal)), os.fsync
        os.fsync = lambda file: fsync(file) if next(calls, None) is not None else os.kill(os.getpid(), signal.SIGKILL)
        ds = cs.open(tmp_path, "r+", timeout=1)
        while True:
            append_numbered(ds)
            acknowledged.value = len(ds)

    for fatal in range(0, 60, 3):  # a put syncs before and after its rename, so both sides of it are met
        before = len(cs.open(tmp_path))
        with running(append_until_killed, fatal, exit_code=-signal.SIGKILL):
            pass
        ds = cs.open(tmp_path, "r+", timeout=1)
        assert len(ds) - max(before, acknowledged.value) in (0, 3)
        assert columns_of(ds) == rows(1, len(ds) + 1)
    assert {key.rpartition("/")[2][:5] for key in ds.cleanup()} >= {".tmp-", ".leas"}
    assert len(ds) > 3
    check_files(files_in(tmp_path))


def test_a_stopped_process_loses_its_lease_and_is_told_so_when_it_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.3)
    ds = make(tmp_path, 1, 4)

    def stall():
        with pytest.raises(cs.ConflictError, match="lost its lease"), cs.open(tmp_path, "r+").writer() as writer:
            writer.extend(rows(90, 95))
            os.kill(os.getpid(), signal.SIGSTOP)

    with running(stall) as process:
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        append_numbered(ds)
        os.kill(process.pid, signal.SIGCONT)
    assert columns_of(cs.open(tmp_path)) == rows(1, 7)


def test_a_live_writer_keeps_its_lease_and_another_gives_up_at_its_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1.5)
    with make(tmp_path, 1, 4).writer() as writer:
        writer.extend(rows(4, 6))
        with pytest.raises(cs.ConflictError, match="whole timeout of 2 s"):
            cs.open(tmp_path, "r+", timeout=2).extend(rows(90, 91))
    assert columns_of(cs.open(tmp_path)) == rows(1, 6)


def test_cleanup_leaves_the_lock_of_a_writer_that_is_waiting(tmp_path):
    ds = make(tmp_path)
    with cs.LocalStorage(tmp_path).hold(f"{lease.LOCK_PREFIX}waiting"):
        assert ds.cleanup() == []


def test_a_write_that_does_not_fit_the_disk_changes_nothing_and_the_next_one_works(tmp_path):
    ds = cs.from_arrays(tmp_path, {"label": np.arange(4), "x": np.ones((4, 1024))})

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
        with pytest.raises(OSError, match="File too large"):
            ds.extend({"label": np.full(100, 9), "x": np.zeros((100, 1024))})
        ds.append({"label": 4, "x": np.ones(1024)})

    with running(fill_the_disk):
        pass
    ds.refresh()
    assert ds["label"][:].tolist() == [0, 1, 2, 3, 4]
    assert (ds["x"][:] == 1).all()
    check_files(files_in(tmp_path))


@pytest.mark.parametrize("mmap", [True, False])
def test_readers_see_no_torn_or_half_appended_row_while_others_write(tmp_path, mmap):
    """Every value of a row is one number, and the number of its tokens follows from that."""
    fields = {"x": cs.Field((512,), "int64", chunks=(2, 512), shards=(8, 512)), "tokens": cs.Field((None,), "int64")}

    def row(number):
        return {"x": np.full(512, number), "tokens": np.full(1 + number % 3000, number)}

    cs.from_rows(tmp_path, map(row, range(1, 7)), fields=fields)
    passes = FORK.RawValue("q", 0)

    def write(change):
        warnings.simplefilter("ignore")
        ds, count = cs.open(tmp_path, "r+"), 0
        while count < 15 or passes.value < 15:
            change(ds, row(997 * (count := count + 1)))
            time.sleep(0.002)

    old = cs.open(tmp_path, storage_options={"mmap": mmap})
    with running(write, cs.Dataset.append) as one, running(write, lambda ds, new: ds.__setitem__(5, new)) as other:
        while one.is_alive() or other.is_alive():
            new = cs.open(tmp_path, storage_options={"mmap": mmap})
            for batch in (old[:], new[-8:], *old.loader(6)):
                assert (batch["x"] == batch["x"][:, :1]).all()
                assert batch["x"].all()
                assert all(np.array_equal(tokens, row(tokens[0])["tokens"]) for tokens in batch["tokens"])
            passes.value += 1
    assert len(old) == 6
    assert cs.open(tmp_path).verify() == []
