"""Each kind of commit, stopped at each of its storage operations in turn."""

import errno
import json
import warnings
from contextlib import suppress

import pytest

import chunkstore as cs
from chunkstore.storage.base import VersionMismatchError
from tests.durability.commits import (
    COMMITS,
    appending,
    arrays_in_zarr,
    check_files,
    creating,
    make,
    operations,
    outline,
    resizing,
    rows_in_zarr,
    starting_point,
    state_of,
)
from tests.durability.stores import Bucket

pytestmark = pytest.mark.usefixtures("tiny_shards")
each_commit = pytest.mark.parametrize("kind", COMMITS)


class Killed(BaseException):
    """Raised by every operation from some point on, so that the writer changes nothing more."""


def killed_at(stop):
    def before(number, kind, key):
        if number >= stop:
            raise Killed

    return {"before": before}


def disk_full_from(stop):
    def before(number, kind, key):
        if number >= stop and kind == "put":
            raise OSError(errno.ENOSPC, "No space left on device")

    return {"before": before}


def raising_at(stop, error):
    def hook(number, kind, key):
        if number == stop:
            raise error

    return hook


def refused_at(stop):
    return {"before": raising_at(stop, ConnectionError("The server is down."))}


def cut_off_after(stop):
    return {"after": raising_at(stop, ConnectionError("The put landed, and then the server went down."))}


@pytest.mark.slow
@each_commit
def test_a_stopped_commit_leaves_the_old_state_or_the_new_and_takes_the_next_write(kind):
    commit, (start, old) = COMMITS[kind], starting_point(kind)
    new, seen, checked, found = commit.after(old), operations(commit, start), {}, []
    allowed = [old, new, None] if kind == "overwrite" else [old, new]
    puts = [number for number, (operation, _) in enumerate(seen) if operation == "put"]
    faults = [(fault, stop) for fault in (killed_at, refused_at) for stop in range(len(seen) + 1)]
    for fault, stop in faults + [(fault, stop) for fault in (disk_full_from, cut_off_after) for stop in puts]:
        bucket, returned = Bucket(dict(start), **fault(stop)), False
        with warnings.catch_warnings(), suppress(Killed, OSError):
            warnings.filterwarnings("ignore", ".*is stored, but other Zarr tools may not see it")
            commit.act(bucket)
            returned = True
        outcome = outline(bucket.objects, start)
        try:
            if outcome not in checked:  # most operations are reads, and many stops leave the same files
                checked[outcome] = state = state_of(Bucket(bucket.objects))
                assert state in allowed
                check_recovery(bucket.objects, state)
            assert checked[outcome] == new or not returned
        except BaseException as error:
            error.add_note(f"{fault.__name__}({stop}): {bucket.seen[max(0, stop - 3) : stop + 1]}")
            raise
        found.append(checked[outcome])
    assert all(state in found for state in allowed)


def check_recovery(objects, state):
    """zarr sees no wrong row, the next write works, and `cleanup` leaves just the files that the counts call for."""
    for name, arrays in arrays_in_zarr(objects, state[0])[0].items() if state else ():
        lagging = rows_in_zarr(arrays)
        assert lagging == state[0][name][: len(lagging)]
    following = appending(30, 31) if state else creating(30, 31)
    following.act(Bucket(objects))
    cs.open(Bucket(objects), "r+").cleanup()
    assert state_of(Bucket(objects)) == following.after(state)
    check_files(objects)


@each_commit
def test_zarr_reads_just_what_was_committed(kind):
    objects, old = starting_point(kind)
    COMMITS[kind].act(Bucket(objects))
    if new := COMMITS[kind].after(old):
        arrays, attrs = arrays_in_zarr(objects, new[0])
        assert {name: rows_in_zarr(parts) for name, parts in arrays.items()} == new[0]
        assert attrs == dict(cs.open(Bucket(objects)).attrs)
    else:
        assert objects == {}


@each_commit
@pytest.mark.parametrize("rival", [None, appending(40, 42)], ids=["alone", "overtaken"])
def test_a_put_whose_reply_is_lost_counts_once(kind, rival):
    """The storage tries the put again, and is refused because its first try landed."""
    commit, (start, old) = COMMITS[kind], starting_point(kind)
    for stop, (operation, _) in enumerate(operations(commit, start)):
        if operation != "put":
            continue
        objects, expected = dict(start), [commit.after(old)]

        def after(number, kind, key, stop=stop, objects=objects, expected=expected):
            if number == stop:
                if rival and key == "info.json" and not json.loads(objects[key])["lease"]:
                    rival.act(Bucket(objects))
                    expected[0] = rival.after(expected[0])
                raise VersionMismatchError(key)

        commit.act(Bucket(objects, after=after))
        assert state_of(Bucket(objects)) == expected[0], stop
        assert not json.loads(objects.get("info.json", "{}")).get("lease")


def committing_put(commit, objects):
    return max(number for number, one in enumerate(operations(commit, objects)) if one == ("put", "info.json"))


def test_rows_of_a_killed_append_never_come_back_when_the_dataset_grows():
    (start, old), extend, grow = starting_point("extend"), COMMITS["extend"], resizing(12)
    bucket = Bucket(dict(start), **killed_at(committing_put(extend, start)))
    with pytest.raises(Killed):
        extend.act(bucket)
    assert "x/c/2/0" in bucket.objects
    grow.act(Bucket(bucket.objects))
    assert state_of(Bucket(bucket.objects)) == grow.after(old)


def test_a_create_that_fails_leaves_nothing():
    for stop in range(committing_put(COMMITS["create"], {}) + 1):
        bucket = Bucket({}, **refused_at(stop))
        with pytest.raises(ConnectionError):
            make(bucket)
        assert bucket.objects == {}, bucket.seen[stop]


def test_cleanup_can_itself_be_killed_and_keeps_the_files_of_the_user():
    start, old = starting_point("add ragged")
    start |= {"notes/README.txt": b"mine", "plot.png": b"mine"}
    wanted = sorted(start)
    for commit in (COMMITS["add ragged"], COMMITS["extend"]):
        with pytest.raises(Killed):
            commit.act(Bucket(start, **killed_at(committing_put(commit, start))))
    cleanup = appending(0, 0, lambda ds, _: ds.cleanup())
    for stop in range(len(operations(cleanup, start))):
        objects = dict(start)
        with suppress(Killed):
            cleanup.act(Bucket(objects, **killed_at(stop)))
        left = set(objects) - set(wanted)
        assert set(cs.open(Bucket(objects), "r+").cleanup()) == left
        assert sorted(objects) == wanted
    assert state_of(Bucket(objects)) == old
    assert len(start) > len(wanted)
