"""Folders on file systems and platforms that lack a call, or only pretend to have it."""

import errno
import fcntl
import json
import os
import resource
import signal
import stat

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.storage import temporary_cache
from chunkstore.storage.base import Expect, VersionMismatchError
from tests.durability.test_processes import running

pytestmark = pytest.mark.filterwarnings("ignore:Each small write rewrites a whole shard")
FSYNC = os.fsync


def failing(code):
    def call(*_):
        raise OSError(code, os.strerror(code))

    return call


def sync_of_files_only(descriptor):
    return failing(errno.EINVAL)() if stat.S_ISDIR(os.fstat(descriptor).st_mode) else FSYNC(descriptor)


@pytest.fixture(params=["locks bind nobody", "no locks and no sync of folders"])
def no_locks(request, monkeypatch):
    if "nobody" in request.param:
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    else:
        monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
        monkeypatch.setattr(os, "fsync", sync_of_files_only)


@pytest.mark.slow
def test_processes_that_append_and_assign_without_locks_lose_nothing(tmp_path, no_locks):
    cs.create(tmp_path, {"x": cs.Field((), "int64")}, rows=30)

    def write(first):
        ds = cs.open(tmp_path, "r+")
        for row in range(first, 30, 3):
            ds["x", row] = row
            ds.append({"x": 30 + row})

    with running(write, 0), running(write, 1), running(write, 2):
        pass
    assert sorted(cs.open(tmp_path)["x"][:]) == list(range(60))
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.parametrize("call", ["mkdir", "rename", "listdir", "replace"])
def test_a_put_that_stalls_at_any_step_cannot_undo_one_that_overtakes_it(tmp_path, no_locks, monkeypatch, call, is_new):
    storage, real = cs.LocalStorage(tmp_path), getattr(os, call)
    expect = Expect.ABSENT if is_new else storage.put("a", b"old")

    def overtaken(*arguments):
        monkeypatch.setattr(os, call, real)
        storage.put("a", b"rival", expect=expect)
        return real(*arguments)

    monkeypatch.setattr(os, call, overtaken)
    with pytest.raises(VersionMismatchError):
        storage.put("a", b"stalled", expect=expect)
    assert storage.get("a").data == b"rival"
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize("next_call", ["append", "cleanup", "delete"])
def test_a_writer_that_is_killed_in_its_rename_holds_nobody_up(tmp_path, no_locks, next_call):
    path = tmp_path / "set"
    cs.from_arrays(path, {"x": [1]})

    def die_in_the_commit():
        replace = os.replace
        with cs.open(path, "r+").writer() as writer:
            writer.append({"x": 9})
            kill = lambda: os.kill(os.getpid(), signal.SIGKILL)  # noqa: E731
            os.replace = lambda old, new: kill() if new.endswith("info.json") else replace(old, new)

    with running(die_in_the_commit, exit_code=-signal.SIGKILL):
        pass
    ds = cs.open(path, "r+", timeout=0)
    if next_call == "delete":
        cs.delete(path)
        assert not path.exists()
    elif next_call == "append":
        ds.append({"x": 2})
        assert ds["x"][:].tolist() == [1, 2]
    else:
        ds.cleanup()
        assert not list(path.rglob(".*"))


def test_a_free_lock_is_not_taken_for_the_death_of_a_writer_on_another_machine(tmp_path):
    storage = cs.LocalStorage(tmp_path)
    with storage.hold("mine"):
        host, _, *rest = json.loads((tmp_path / "mine").read_text())
    (tmp_path / "elsewhere").write_text(json.dumps([f"not-{host}", "another boot", *rest]))
    (tmp_path / "before-a-restart").write_text(json.dumps([host, "another boot", *rest]))
    assert storage.is_held("elsewhere") is None
    assert storage.is_held("before-a-restart") is False


def test_a_put_outlasts_the_removal_of_its_temporary_file(tmp_path, monkeypatch):
    storage = cs.LocalStorage(tmp_path / "root")

    def clean_up(descriptor):
        if keys := list(storage.list()):
            monkeypatch.undo()
            storage.delete(keys)

    monkeypatch.setattr(os, "fsync", clean_up)
    storage.put("a/b", b"1")
    assert storage.get("a/b").data == b"1"


def test_the_drive_is_flushed_where_fsync_does_not_do_that(tmp_path, monkeypatch):
    flushed, synced = [], []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda file, command: flushed.append((os.fstat(file).st_ino, command)))
    monkeypatch.setattr(os, "fsync", synced.append)
    cs.LocalStorage(tmp_path).put("a", b"1")
    assert (flushed, synced) == ([((tmp_path / "a").stat().st_ino, 51), (tmp_path.stat().st_ino, 51)], [])
    monkeypatch.setattr(fcntl, "fcntl", failing(errno.ENOTSUP))
    cs.LocalStorage(tmp_path).put("a", b"2")
    assert len(synced) == 2


def test_a_sync_that_fails_is_an_error_that_names_the_file(tmp_path, monkeypatch):
    storage = cs.LocalStorage(tmp_path)
    storage.put("a", b"1")
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(OSError, match=f"Input/output error: '{tmp_path}/a'"):
        storage.put("a", b"2")
    assert storage.get("a").data == b"1"


def test_caches_work_without_locks(tmp_path, http_url, no_locks):
    cs.from_arrays(tmp_path / "set", {"x": np.arange(100)})
    assert cs.open(f"{http_url}/set", cache=tmp_path / "cache")["x"][:].tolist() == list(range(100))
    assert list((tmp_path / "cache").rglob("*.piece"))
    cache = temporary_cache.TemporaryCache("0123456789abcdef", is_new=True)
    draft, folder = cache.draft("0" * 32, 1), cache.folder
    draft.keep("1")
    assert cache.names("0" * 32) == ["1"]
    del cache, draft
    assert not os.path.exists(folder)


@pytest.mark.parametrize("cause", ["full disk", "interrupt"])
def test_a_failed_write_leaves_no_folder(tmp_path, cause):
    def fail():
        if cause == "full disk":
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        else:
            replace, stop = os.replace, lambda: signal.default_int_handler(signal.SIGINT, None)
            os.replace = lambda old, new: stop() if "/c/" in new else replace(old, new)
        with pytest.raises(OSError if cause == "full disk" else KeyboardInterrupt):
            cs.from_arrays(tmp_path / "set", {"x": np.ones((100, 1000)), "text": ["a" * 5000] * 100})

    with running(fail):
        pass
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("scheme", ["", "local://"])
@pytest.mark.parametrize("next_call", ["retry", "overwrite", "delete"])
def test_folders_with_no_file_in_them_block_nothing(tmp_path, next_call, scheme):
    for folder in ("x/c/0", "text/values/c"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    (tmp_path / "set/x/c/0/.tmp-0123").touch()
    url = f"{scheme}{tmp_path}/set"
    if next_call == "delete":
        cs.delete(url)
        assert not list(tmp_path.glob("set/*"))
    else:
        assert cs.from_arrays(url, {"x": [1, 2]}, overwrite=next_call == "overwrite")["x"][:].tolist() == [1, 2]


def test_a_file_deep_in_a_folder_still_keeps_a_dataset_out(tmp_path):
    (tmp_path / "x/c").mkdir(parents=True)
    (tmp_path / "x/c/notes.txt").touch()
    for call in (lambda: cs.from_arrays(tmp_path, {"x": [1]}, overwrite=True), lambda: cs.delete(tmp_path)):
        with pytest.raises(FileExistsError, match="not a chunkstore dataset"):
            call()
    assert (tmp_path / "x/c/notes.txt").exists()
