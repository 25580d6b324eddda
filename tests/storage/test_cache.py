"""The disk cache itself. What datasets do with it is in tests/remote."""

import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from chunkstore.errors import ChunkstoreWarning
from chunkstore.storage.cache import Cache
from chunkstore.storage.temporary_cache import temporary_cache

GROUP = "a" * 32
PIECE = bytes(range(256)) * 400


def bytes_in(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(f"{parent}/{name}")
    return total


def store(cache, group, name, data):
    draft = cache.draft(group, len(data))
    draft.write(data)
    draft.keep(name)


def in_child(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    return child


def test_the_least_recently_used_pieces_go_first_and_other_files_stay(tmp_path):
    cache = Cache(tmp_path, size=6 * len(PIECE))
    (tmp_path / GROUP).mkdir()
    for other in ("notes.piece", f"{GROUP}/notes.txt"):
        (tmp_path / other).write_text("mine")
    for number in range(5):
        store(cache, GROUP, str(number), PIECE)
        os.utime(tmp_path / GROUP / f"{number}.piece", (number, number))
    cache.touch(GROUP, "0")
    store(cache, GROUP, "5", PIECE)
    assert sorted(cache.names(GROUP)) == ["0", "2", "3", "4", "5"]
    assert (tmp_path / "notes.piece").read_text() == (tmp_path / GROUP / "notes.txt").read_text() == "mine"


def test_an_evicted_piece_stays_readable_to_its_holder_but_is_not_kept_mapped(tmp_path):
    cache = Cache(tmp_path, size=2 * len(PIECE))
    store(cache, GROUP, "0", PIECE)
    held = cache.map(GROUP, "0", "reader")
    store(cache, GROUP, "1", PIECE[::-1])
    assert held.data.tobytes() == PIECE
    assert cache.map(GROUP, "0", "reader") is None


def test_a_piece_larger_than_the_cache_evicts_nothing(tmp_path):
    cache = Cache(tmp_path, size=len(PIECE))
    store(cache, GROUP, "0", b"x")
    store(cache, GROUP, "1", PIECE)
    assert cache.names(GROUP) == ["0"]


def test_a_draft_is_unseen_until_it_is_kept_and_then_holds_just_what_was_written(tmp_path):
    cache = Cache(tmp_path)
    kept, discarded = (cache.draft(GROUP, len(PIECE)) for _ in range(2))
    for draft in (kept, discarded):
        draft.write(PIECE[:10])
        draft.write(PIECE[10:30])
    assert cache.names(GROUP) == []
    kept.keep("0")
    discarded.discard()
    assert [path.read_bytes() for path in (tmp_path / GROUP).iterdir()] == [PIECE[:30]]


def _fill(cache, mark):
    for number in range(150):
        store(cache, f"{number % 3:032x}", f"{mark}-{number}", PIECE)


def _die_before_the_rename(cache):
    os.rename = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    store(cache, GROUP, "0", PIECE)


def test_processes_together_keep_to_the_size_and_clear_what_a_killed_one_left(tmp_path):
    cache = Cache(tmp_path, size="1MB")
    in_child(_die_before_the_rename, cache).join()
    assert cache.names(GROUP) == []
    assert len(list(tmp_path.rglob("*.partial"))) == 1
    children = [in_child(_fill, cache, mark) for mark in range(3)]
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert cache.size / 2 < bytes_in(tmp_path) <= cache.size
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("ledger", [b"", b"\xff" * 16, b"\x7f" * 16, b"short"])
def test_a_damaged_count_is_made_again(tmp_path, ledger):
    cache = Cache(tmp_path, size="1MB")
    _fill(cache, 0)
    (tmp_path / "chunkstore.ledger").write_bytes(ledger)
    for number in range(5):
        store(cache, GROUP, str(number), PIECE)
        assert bytes_in(tmp_path) <= cache.size
    assert "4" in cache.names(GROUP)


def test_the_folder_may_be_deleted_at_any_time(tmp_path):
    cache = Cache(tmp_path / "cache")
    store(cache, GROUP, "0", PIECE)
    shutil.rmtree(cache.folder)
    assert cache.map(GROUP, "0", "reader") is None
    store(cache, GROUP, "1", PIECE)
    assert cache.names(GROUP) == ["1"]


def test_a_cache_that_cannot_be_written_warns_once(tmp_path):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file/cache")
    with pytest.warns(ChunkstoreWarning, match="Cannot write to the cache") as caught:
        _fill(cache, 0)
    assert len(caught) == 1


@pytest.mark.parametrize(("folder", "size"), [("", 1), (True, 1), ("s3://bucket/a", 1), ("a", 0), ("a", "lots")])
def test_a_bad_folder_or_size_is_refused(folder, size):
    with pytest.raises(ValueError, match=r"local folder|size must be"):
        Cache(folder, size=size)


def _store_and_die(token):
    cache = temporary_cache(token)
    store(cache, GROUP, "0", PIECE)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.slow
def test_a_temporary_cache_goes_with_its_last_user_or_is_swept_up_by_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    in_child(_store_and_die, "1" * 16).join()
    assert [path.name[-1] for path in tmp_path.iterdir()] == ["1"]
    first, second = temporary_cache("2" * 16), temporary_cache("3" * 16)
    store(first, GROUP, "0", PIECE)
    assert pickle.loads(pickle.dumps(second)) is second
    assert sorted(tmp_path.iterdir()) == [Path(first.folder), Path(second.folder)]
    del first, second
    gc.collect()
    assert list(tmp_path.iterdir()) == []
