"""Each kind of commit, stopped at each of its storage calls in turn: in a model of a bucket, on disk and on MinIO."""

import itertools
import json
import os
import re
import shutil
import signal
import threading
import warnings
from contextlib import suppress

import pytest

import chunkstore as cs
from chunkstore.storage.base import VersionMismatchError
from tests.crossed.scale import SCALE, heavy
from tests.durability.commits import appending, operations
from tests.durability.stores import Bucket
from tests.durability.test_crashes import Killed, cut_off_after, disk_full_from, killed_at, refused_at
from tests.durability.test_processes import FORK
from tests.history.commits import (
    COMMITS,
    EVERYTHING,
    NEWEST,
    STATES,
    check_recovery,
    check_versions,
    check_zarr_sees_only_committed_rows,
    files_of,
    starting_files,
    versions_in,
)
from tests.storage.places import writable_place

pytestmark = pytest.mark.usefixtures("tiny_shards", "one_shard_at_a_time")
#: Every kill is tried, and of the other faults and the recoveries one in so many. TEST_SCALE=10 tries them all.
STRIDE = max(1, 8 // SCALE)
CALLS = ("get", "stat", "map", "put", "list", "children", "delete")


def kinds(names, slow):
    """The others run only with TEST_SCALE above 1."""
    marks = dict.fromkeys(names, heavy) | dict.fromkeys(slow, pytest.mark.slow)
    return pytest.mark.parametrize("kind", [pytest.param(name, marks=mark) for name, mark in marks.items()])


def outline(objects, start):
    """What tells the outcomes of runs apart, without the random names and bytes that every run has of its own."""
    info = json.loads(objects["info.json"])
    files = ((re.sub("[0-9a-f]{32}", "", key), len(data), data == start.get(key)) for key, data in objects.items())
    return str(
        [sorted(one for one in files if one[0] != "info.json"), info["version"], info["oldest"], not info["pending"]]
    )


@kinds(EVERYTHING, slow=["assign", "shrink", "reshape", "drop", "expire"])
def test_a_stopped_commit_leaves_every_version_whole_and_takes_the_next_write(kind):
    commit, start, checked = EVERYTHING[kind], starting_files(), {}
    seen, old, new = operations(commit, start), STATES[NEWEST], commit.after(STATES[NEWEST])
    changes = [number for number, (operation, _) in enumerate(seen) if operation in ("put", "delete")]
    faults = [(killed_at, stop) for stop in [*changes, len(seen)]]
    faults += itertools.product((refused_at, disk_full_from, cut_off_after), changes[::STRIDE])
    for fault, stop in faults:
        bucket, returned = Bucket(dict(start), **fault(stop)), False
        with warnings.catch_warnings(), suppress(Killed, OSError):
            warnings.filterwarnings("ignore", ".*is stored, but other Zarr tools may not see it")
            commit.act(bucket)
            returned = True
        try:
            if (outcome := outline(bucket.objects, start)) not in checked:
                checked[outcome] = state = check_versions(Bucket(bucket.objects), kind)
                check_zarr_sees_only_committed_rows(bucket.objects, [old, state])
                if len(checked) % STRIDE == 0:
                    check_recovery(Bucket(bucket.objects), state)
            assert checked[outcome] == new or not returned
        except BaseException as error:
            error.add_note(f"{fault.__name__}({stop}): {bucket.seen[max(0, stop - 3) : stop + 1]}")
            raise
    assert old in checked.values() and new in checked.values()


@kinds(["assign", "shrink", "overwrite", "append", "expire"], slow=["assign"])
@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_put_whose_reply_is_lost_counts_once(kind, is_overtaken):
    """The storage tries the put again, and is refused because its first try landed."""
    commit, start, rival = EVERYTHING[kind], starting_files(), appending(40, 42)
    for stop, (operation, _) in enumerate(operations(commit, start)):
        objects, wanted = dict(start), [commit.after(STATES[NEWEST])]

        def after(number, kind, key, stop=stop, objects=objects, wanted=wanted):
            if number == stop:
                if is_overtaken and json.loads(objects["info.json"])["version"] > NEWEST:
                    rival.act(Bucket(objects))
                    wanted.append(rival.after(wanted[0]))
                raise VersionMismatchError(key)

        if operation == "put":
            commit.act(Bucket(objects, after=after))
            found = versions_in(Bucket(objects))
            assert [found[version] for version in found if version >= NEWEST + (kind in COMMITS)] == wanted, stop
            assert found[1] == STATES[1]


def with_fatal_call(storage, fatal, die):
    """The storage, changed so that `die` runs in place of its call of that number and of every later one."""
    numbers, lock = itertools.count(), threading.Lock()

    def guarded(call):
        def run(*arguments, **options):
            with lock:
                if next(numbers) >= fatal:
                    die()
            return call(*arguments, **options)

        return run

    for name in CALLS:
        setattr(storage, name, guarded(getattr(storage, name)))
    return storage


@kinds(["transaction", "reshape", "expire"], slow=["replace ragged"])
def test_a_process_that_is_killed_at_any_call_on_disk_leaves_every_version_whole(kind, tmp_path):
    start, checked = starting_files(), set()
    for key, data in start.items():
        cs.LocalStorage(tmp_path / "start").put(key, data)
    for fatal in itertools.count():
        storage = cs.LocalStorage(shutil.copytree(tmp_path / "start", tmp_path / str(fatal)))
        doomed = with_fatal_call(cs.LocalStorage(storage.root), fatal, lambda: os.kill(os.getpid(), signal.SIGKILL))
        process = FORK.Process(target=EVERYTHING[kind].act, args=[doomed])
        process.start()
        process.join()
        if (outcome := outline(files_of(storage), start)) not in checked:
            checked.add(outcome)
            check_recovery(storage, check_versions(storage, kind))
        shutil.rmtree(storage.root)
        if process.exitcode != -signal.SIGKILL:
            break
    assert (process.exitcode, len(checked) > 3) == (0, True)


@kinds(["transaction"], slow=["assign"])
def test_a_writer_that_is_cut_off_at_any_call_to_minio_leaves_every_version_whole(kind, request, monkeypatch):
    """Only a put or a delete changes what is left, so all the calls between two of them are one case."""

    def die():
        raise Killed

    start, checked = starting_files(), set()
    for fatal in itertools.count():
        place = writable_place("minio", request)
        storage, doomed, returned = place.storage(), place.storage(), False
        for key, data in start.items():
            storage.put(key, data)
        reads = {name: getattr(doomed, name) for name in CALLS if name not in ("put", "delete")}
        vars(with_fatal_call(doomed, fatal, die)).update(reads)
        with suppress(Killed):
            EVERYTHING[kind].act(doomed)
            returned = True
        checked.add(outline(files_of(storage), start))
        monkeypatch.setattr(storage, "is_held", lambda key: False)  # in place of waiting for the lease to expire
        check_recovery(storage, check_versions(storage, kind))
        if returned:
            break
    assert len(checked) > 5
