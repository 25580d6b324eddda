"""What every storage promises, run against each of them."""

import multiprocessing
import pickle
import shutil
import zipfile
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

from chunkstore.errors import ReadOnlyError
from chunkstore.storage.base import Expect, VersionMismatchError
from chunkstore.storage.local import LocalStorage
from chunkstore.storage.urls import storage_at
from chunkstore.support.threads import run_all
from tests.servers.emulators import STOCK_BUCKET
from tests.servers.web import serve_folder
from tests.storage.places import CLOUDS, cloud_place, writable_place

CONDITIONAL = ["local", "memory", *CLOUDS]
WRITABLE = [*CONDITIONAL, "fsspec", "ftp"]
ZIPS = ["zip", "zip deflated", "zip on http"]
READ_ONLY = ["http", "http without ranges", *ZIPS]
DATA = np.random.default_rng(0).bytes(1000)


@pytest.fixture(params=WRITABLE)
def storage(request):
    return writable_place(request.param, request).storage()


@pytest.fixture(params=[*WRITABLE, "stock google", *READ_ONLY])
def filled(request, tmp_path):
    """A function that sets the objects of one place, by whatever means, and returns the one storage that reads it."""
    kind = request.param
    with ExitStack() as stack:
        if kind == "stock google":
            reader = writer = cloud_place("google", request.getfixturevalue("google_endpoint"), STOCK_BUCKET).storage()
        elif kind not in READ_ONLY:
            reader = writer = writable_place(kind, request).storage()
        else:
            base = (
                stack.enter_context(serve_folder(tmp_path, ranges="without" not in kind))
                if "http" in kind
                else tmp_path
            )
            reader = storage_at(f"{base}/root.zip" if kind in ZIPS else f"{base}/root")
            writer = LocalStorage(tmp_path / "root")

        def fill(objects):
            for key, data in objects.items():
                writer.put(key, data)
            if kind in ZIPS:
                with zipfile.ZipFile(tmp_path / "new", "w", zipfile.ZIP_DEFLATED * ("deflated" in kind)) as archive:
                    for key in writer.list():
                        archive.writestr(f"root/{key}", writer.get(key).data)
                shutil.move(tmp_path / "new", tmp_path / "root.zip")
            return reader

        yield fill


@pytest.mark.slow
def test_a_stream_gives_a_slice_of_the_version_that_it_names_or_nothing(filled, monkeypatch):
    for name in ("base.LONGEST_GET", "services.base.LONGEST_GET", "services.transport._PIECE"):
        monkeypatch.setattr(f"chunkstore.storage.{name}", 400)
    storage = filled({"a": DATA})
    version = storage.stat("a").version
    for start, stop in [(0, 1000), (10, 20), (150, 2000), (1500, 1600), (5, 5)]:
        parts = []
        storage.stream("a", start, stop, version, parts.append)
        assert b"".join(parts) == DATA[start:stop]
    assert filled({"a": DATA[1:]}).stat("a").version != version
    with pytest.raises(VersionMismatchError):
        storage.stream("a", 0, 1000, version, parts.append)
    assert parts == []


def test_a_get_gives_what_a_slice_gives(filled):
    storage = filled({"a/b": DATA, "empty": b""})
    spans = [(0, None), (0, 1), (10, 20), (999, None), (990, 2000), (1000, None), (1500, 1600), (5, 5), (9, 3)]
    for key, whole in {"a/b": DATA, "empty": b""}.items():
        version, size = storage.stat(key)
        assert size == len(whole)
        for start, stop in [*spans, (-10, None), (-5000, None)]:
            assert storage.get(key, start, stop) == (whole[start:stop], version, size)
            assert storage.get(key, start, stop, version=version).data == whole[start:stop]


def test_a_map_holds_the_whole_object_or_is_not_offered(filled):
    storage = filled({"first": b"x", "a": DATA})
    mapped = storage.map("a")
    assert mapped is None or (mapped.data.tobytes(), mapped.version) == (DATA, storage.stat("a").version)


def test_a_missing_object_is_file_not_found(filled):
    storage = filled({"a": DATA})
    for key in ("b", "a/b", "c/d"):
        assert not storage.exists(key)
        for read in (storage.get, storage.stat, partial(storage.get, start=-4), partial(storage.get, start=3, stop=9)):
            with pytest.raises(FileNotFoundError):
                read(key)
    assert storage.exists("a")


def test_a_get_that_names_a_replaced_version_is_refused(filled):
    storage = filled({"a": DATA})
    old = storage.stat("a").version
    filled({"a": DATA[::-1] + b"x"})
    for start, stop in [(0, None), (3, 9), (-4, None), (5000, 6000), (5, 5)]:
        with pytest.raises(VersionMismatchError):
            storage.get("a", start, stop, version=old)
    assert storage.get("a", 3, 9).data == DATA[::-1][3:9]


def test_any_name_can_be_a_key(filled):
    keys = ["x y", "größe/ü", "a+b", "50%25", "q?a=1#f", "a&b=<c>", "[x]*", ".zgroup", "X", "x"]
    storage = filled({key: key.encode() for key in keys})
    assert [storage.get(key).data.decode() for key in keys] == keys


def test_no_key_leaves_the_root(filled):
    storage = filled({"a": DATA})
    for key in ("../a", "b/../../a", "/a"):
        with pytest.raises(ValueError, match="leaves the storage's root"):
            storage.get(key)


def _read_in_child(storage, results):
    results.put([storage.get("a", at, at + 10).data for at in range(20)])


@pytest.mark.slow
def test_a_storage_that_has_been_used_survives_a_pickle_and_a_fork(filled):
    storage = filled({"a": DATA})
    assert pickle.loads(pickle.dumps(storage)).get("a") == storage.get("a")
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    children = [context.Process(target=_read_in_child, args=(storage, results)) for _ in range(2)]
    for child in children:
        child.start()
    _read_in_child(storage, results)
    assert [results.get(timeout=60) for _ in range(3)] == [[DATA[at : at + 10] for at in range(20)]] * 3
    for child in children:
        child.join()


@pytest.mark.parametrize("filled", [*WRITABLE, "old_ftp", *ZIPS], indirect=True)
def test_listings_hold_just_what_is_below_the_folder(filled):
    keys = ["a/b/c", "a/b/d", "a/e f+ü", "ab/g", "top"]
    storage = filled(dict.fromkeys(keys, b"x"))
    assert sorted(storage.list()) == keys
    assert sorted(storage.list("a")) == keys[:3]
    assert sorted(storage.children()) == ["a", "ab", "top"]
    assert sorted(storage.children("a")) == ["b", "e f+ü"]
    assert [*storage.list("none"), *storage.children("none"), *storage.list("top")] == []


@pytest.mark.parametrize("filled", READ_ONLY, indirect=True)
def test_web_servers_and_zip_files_refuse_writes(filled):
    storage = filled({"a": DATA})
    for write in (partial(storage.put, "a", b"x"), partial(storage.delete, ["a"])):
        with pytest.raises(ReadOnlyError, match="Write to a folder or a bucket"):
            write()
    assert storage.get("a").data == DATA


def test_a_put_takes_any_buffer_or_a_list_of_them_and_returns_the_version(storage):
    parts = [b"ab", bytearray(b"cd"), memoryview(b"ef"), np.frombuffer(b"gh", np.uint8), b""]
    for data, whole in [(parts, b"abcdefgh"), (parts[3], b"gh"), (parts[2], b"ef"), ([], b"")]:
        version = storage.put("a", data)
        assert storage.get("a") == (whole, version, len(whole))


def test_a_put_changes_nothing_unless_the_object_is_as_expected(storage):
    first = storage.put("a", b"1", expect=Expect.ABSENT)
    second = storage.put("a", b"2", expect=first)
    for stale in (Expect.ABSENT, first):
        with pytest.raises(VersionMismatchError):
            storage.put("a", b"3", expect=stale)
    assert storage.get("a") == (b"2", second, 1)
    assert list(storage.list()) == ["a"]


# MinIO's release of January 2025 accepts such a put. The format has writers stop before anything is deleted.
@pytest.mark.parametrize("storage", [kind for kind in WRITABLE if kind != "minio"], indirect=True)
def test_a_put_that_expects_a_deleted_version_is_refused(storage):
    version = storage.put("a", b"1")
    storage.delete(["a"])
    with pytest.raises(VersionMismatchError):
        storage.put("a", b"2", expect=version)
    assert not storage.exists("a")


@pytest.mark.parametrize("storage", CONDITIONAL, indirect=True)
def test_rival_conditional_puts_lose_no_update(storage):
    def add(mark):
        while True:
            try:
                old = storage.get("a") if storage.exists("a") else None
                return storage.put("a", [old.data if old else b"", mark], expect=old.version if old else Expect.ABSENT)
            except VersionMismatchError:
                continue

    assert storage.conditional
    run_all([partial(add, bytes([mark])) for mark in range(12)], 4)
    assert sorted(storage.get("a").data) == list(range(12))


def test_delete_removes_just_the_keys_given_and_passes_over_missing_ones(storage):
    for key in ("a/b", "a/c & d", "e"):
        storage.put(key, b"x")
    storage.delete([])
    storage.delete(key for key in ("a/c & d", "none", "e"))
    assert list(storage.list()) == ["a/b"]
