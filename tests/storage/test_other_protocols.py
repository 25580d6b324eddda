"""FTP and WebHDFS, for the protocols that go through fsspec."""

import json
import tarfile
from functools import partial
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.storage.urls import storage_at
from chunkstore.support.threads import run_all
from tests.servers import processes
from tests.servers.web import answering
from tests.storage.places import writable_place

COLUMNS = {name: np.arange(3000) * (place + 1) for place, name in enumerate("abcd")}


def test_a_dataset_of_several_components_is_read_over_ftp(request, tmp_path):
    storage, local = writable_place("ftp", request).storage(), cs.LocalStorage(tmp_path)
    cs.from_arrays(local, COLUMNS)
    for key in local.list():
        storage.put(key, local.get(key).data)
    ds = cs.open(storage)
    assert ds[5] == {"a": 5, "b": 10, "c": 15, "d": 20}
    assert sorted(np.concatenate([batch["b"] for batch in ds.loader(500, shuffle=True)])) == COLUMNS["b"].tolist()


def test_ftp_ranges_that_end_before_the_file_does_leave_the_connection_in_step(request):
    storage, data = writable_place("ftp", request).storage(), np.random.default_rng(0).bytes(8 << 20)
    storage.put("a", data)
    starts = range(0, len(data), 1 << 19)
    found = run_all([partial(storage.get, "a", start, start + 100) for start in starts], 8)
    assert [blob.data for blob in found] == [data[start : start + 100] for start in starts]


def test_two_puts_of_one_size_in_one_second_have_two_versions_over_ftp(request):
    storage = writable_place("ftp", request).storage()
    assert storage.put("a", b"1") != storage.put("a", b"2")


def test_an_ftp_refusal_is_not_a_missing_file(request):
    place = writable_place("ftp", request)
    place.storage().put("a", b"1")
    for login in ("", f"{processes.KEY}:wrong@"):
        with pytest.raises(PermissionError, match=r"Access to ftp://127\.0\.0\.1.*/a was refused"):
            storage_at(place.url.replace(f"{processes.KEY}:{processes.SECRET}@", login)).get("a")


def test_threads_take_turns_on_a_file_system_with_one_handle(tmp_path):
    cs.from_arrays(tmp_path / "set", COLUMNS)
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        archive.add(tmp_path / "set", "set")
    storage = storage_at(f"tar://set::file://{tmp_path}/set.tar")
    keys = [f"{name}/c/0" for name in COLUMNS] * 30
    found = run_all([partial(storage.get, key) for key in keys], 8)
    assert [blob.data for blob in found] == [(tmp_path / "set" / key).read_bytes() for key in keys]
    storage._service._opened().system.of.close()


def webhdfs(root, can_overwrite):
    """A name node and a data node in one. A gateway such as HttpFS ignores `renameoptions`."""

    def status(path):
        found = path.stat()
        kind = "FILE" if path.is_file() else "DIRECTORY"
        return {"pathSuffix": path.name, "type": kind, "length": found.st_size, "modificationTime": found.st_mtime_ns}

    def reply(request):
        address = urlsplit(request.path)
        path, query = root / unquote(address.path.removeprefix("/webhdfs/v1/")), dict(parse_qsl(address.query))
        operation, answer = query["op"], {"boolean": True}
        if operation in ("CREATE", "APPEND", "OPEN") and "datanode" not in query:
            return 307, {"Location": f"{server.url}{request.path}&datanode=true"}, b""
        if operation == "MKDIRS":
            path.mkdir(parents=True, exist_ok=True)
        elif operation == "CREATE":
            path.write_bytes(request.body)
        elif not path.exists():
            missing = {"RemoteException": {"exception": "FileNotFoundException", "message": path.name}}
            return 404, {}, json.dumps(missing).encode()
        elif operation == "APPEND":
            path.write_bytes(path.read_bytes() + request.body)
        elif operation == "OPEN":
            return 200, {}, path.read_bytes()[int(query["offset"]) :][: int(query["length"])]
        elif operation == "GETFILESTATUS":
            answer = {"FileStatus": status(path)}
        elif operation == "LISTSTATUS":
            listed = [status(path) | {"pathSuffix": ""}] if path.is_file() else list(map(status, path.iterdir()))
            answer = {"FileStatuses": {"FileStatus": listed}}
        elif operation == "DELETE":
            path.unlink()
        elif (target := root / query["destination"][1:]).exists() and not (can_overwrite and "renameoptions" in query):
            answer = {"boolean": False}
        else:
            path.replace(target)
        return 200, {}, json.dumps(answer).encode()

    server = answering(reply)
    return server


def test_a_write_over_webhdfs_is_stored(tmp_path):
    with webhdfs(tmp_path, can_overwrite=True) as server:
        ds = cs.from_arrays(server.url.replace("http", "webhdfs") + "/set", {"x": [1, 2]})
        ds.append({"x": 3})
        ds["x", 0] = 7
    assert cs.open(tmp_path / "set")["x"][:].tolist() == [7, 2, 3]
    assert not list(tmp_path.rglob(".*"))


def test_a_file_system_that_cannot_rename_onto_a_file_is_refused_before_anything_is_stored(tmp_path):
    cs.from_arrays(tmp_path / "old", {"x": [1]})
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with webhdfs(tmp_path, can_overwrite=False) as server:
        url = server.url.replace("http", "webhdfs")
        ds = cs.open(f"{url}/old", "r+")
        for write in (partial(cs.from_arrays, f"{url}/new", {"x": [1]}), partial(ds.append, {"x": 2})):
            with pytest.raises(OSError, match="did not rename one file onto another"):
                write()
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == files
