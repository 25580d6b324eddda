"""Objects that are served compressed, made on demand, or named with escapes."""

import gzip
import itertools
import json
import time
import zipfile
import zlib
from contextlib import contextmanager
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

import chunkstore as cs
from chunkstore.storage.base import VersionMismatchError
from chunkstore.storage.services import copies
from chunkstore.storage.urls import storage_at
from tests.servers import processes
from tests.servers.web import ranged, scripted
from tests.storage.places import Place, writable_place

NUMBERS = list(range(10_000))
CSV = ("a,b\n" + "".join(f"{number},{number % 7}\n" for number in NUMBERS)).encode()


REAL_SERVERS = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("moto", "azurite")]


@pytest.fixture(params=["http", "http without ranges", "google", "google no-transform", *REAL_SERVERS])
def gzipped(request):
    """A function that stores files with Content-Encoding: gzip, and returns their place."""
    kind, objects = request.param, {}

    def reply(path, headers):
        route, _, name = unquote(urlsplit(path).path).partition("/root/")
        if name not in objects:
            return 404 if name else 200, {}, b"{}"
        stored, labels = objects[name], {"ETag": '"1"', "x-goog-generation": "1"}
        if route == "/storage/v1/b/bucket/o":
            return 200, {}, json.dumps({"generation": "1", "size": len(stored), "contentEncoding": "gzip"}).encode()
        if kind == "google":  # as documented: decompressed, whole, and with no length
            return 200, labels | {"Content-Length": None}, gzip.decompress(stored)
        return ranged({} if "without" in kind else headers, stored, labels | {"Content-Encoding": "gzip"})

    def store(files):
        objects.update({name: gzip.compress(data) for name, data in files.items()})
        if kind.startswith("http"):
            return Place(f"{server.url}/root", {})
        if kind.startswith("google"):
            return Place("gs://bucket/root", processes.google_options(server.url))
        place = writable_place(kind, request)
        for name, data in objects.items():
            upload(request, place, name, data)
        return place

    with scripted(reply) as server:
        yield store


def upload(request, place, name, data):
    key = f"{place.url.rpartition('/')[2]}/{name}"
    if place.url.startswith("s3"):
        client = processes.s3_client(place.options["endpoint_url"])
        client.put_object(Bucket=processes.BUCKET, Key=key, Body=data, ContentEncoding="gzip")
    else:
        from azure.storage.blob import ContainerClient, ContentSettings

        with ContainerClient.from_connection_string(place.options["connection_string"], processes.BUCKET) as client:
            client.upload_blob(key, data, content_settings=ContentSettings(content_encoding="gzip"))


def test_ranges_and_sizes_count_the_decompressed_bytes(gzipped, monkeypatch):
    monkeypatch.setattr(copies, "_LARGEST_IN_MEMORY", 1000)
    spans = [(60_000, 60_010), (0, None), (-9, None), (5, 10), (len(CSV) - 3, 10**6), (10**6, None)]
    storage = gzipped({str(number): CSV for number in range(len(spans))}).storage()
    for number, (start, stop) in enumerate(spans):  # each is the first request for its object
        found = storage.get(str(number), start, stop)
        assert (found.data, found.size) == (CSV[start:stop], len(CSV))
        assert storage.stat(str(number)) == (found.version, len(CSV))
    parts = []
    storage.stream(str(number), 3, len(CSV), found.version, parts.append)
    assert b"".join(parts) == CSV[3:]


def test_compressed_tables_convert_and_a_compressed_dataset_opens(gzipped, tmp_path):
    cs.from_arrays(tmp_path / "set", {"a": NUMBERS})
    files = {str(path.relative_to(tmp_path)): path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    tables = {"a.csv": CSV, "a.csv.gz": CSV, "a.json": json.dumps([{"a": number} for number in NUMBERS]).encode()}
    url, options = gzipped(files | tables)
    for name in tables:
        assert cs.convert(f"{url}/{name}", tmp_path / name, storage_options=options)["a"][:].tolist() == NUMBERS
    ds = cs.open(f"{url}/set", storage_options=options)
    assert sorted(np.concatenate([batch["a"] for batch in ds.loader(1000, shuffle=True)])) == NUMBERS


def test_gzip_chunks_that_are_labelled_with_their_own_compression_read(gzipped):
    array = {"zarr_format": 2, "shape": [6], "chunks": [3], "dtype": "<i4", "order": "C", "fill_value": 0}
    array |= {"filters": None, "compressor": {"id": "gzip", "level": 1}}
    values = np.arange(6, dtype="<i4")
    place = gzipped({".zarray": json.dumps(array).encode(), "0": values[:3].tobytes(), "1": values[3:].tobytes()})
    ((_, found),) = cs.open(place.url, storage_options=place.options).items()
    np.testing.assert_array_equal(found[:], values)


@pytest.mark.parametrize(
    ("label", "sent"),
    [
        ("deflate", zlib.compress(CSV)),
        ("X-GZIP", gzip.compress(CSV[:50]) + gzip.compress(CSV[50:])),
        ("gzip,aws-chunked", gzip.compress(CSV)),
        ("gzip, gzip", gzip.compress(gzip.compress(CSV))),
        ("gzip", CSV),
        ("utf-8", CSV),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("tag", ['"1"', None])
def test_other_encodings_and_wrong_labels_give_the_same_bytes(label, sent, tag):
    with scripted(lambda path, headers: ranged(headers, sent, {"Content-Encoding": label, "ETag": tag})) as server:
        storage = storage_at(server.url)
        version, size = storage.stat("a")
        assert (storage.get("a", 50_000, None, version=version).data, size) == (CSV[50_000:], len(CSV))


def test_a_compressed_object_that_lacks_its_end_is_damaged():
    sent = gzip.compress(CSV)[:-8]
    with (
        scripted(lambda path, headers: (200, {"Content-Encoding": "gzip"}, sent)) as server,
        pytest.raises(cs.CorruptionError, match=r"/a is served with Content-Encoding: gzip"),
    ):
        storage_at(f"{server.url}?secret").get("a")


@contextmanager
def export(content, *, ranges=False, length=True):
    """A server with no ETag, whose clock moves on by a second at each request."""
    clock = itertools.count(time.time())

    def reply(path, headers):
        labels = {"Last-Modified": formatdate(next(clock), usegmt=True)} | ({} if length else {"Content-Length": None})
        return ranged(headers if ranges else {}, content(), labels)

    with scripted(reply) as server:
        yield server.url


@pytest.mark.parametrize("kind", [{}, {"ranges": True}, {"length": False}], ids=str)
def test_an_export_whose_time_is_always_now_converts(tmp_path, kind):
    with export(lambda: CSV, **kind) as url:
        assert cs.convert(f"{url}/export?format=csv", tmp_path)["a"][:].tolist() == NUMBERS


@pytest.mark.parametrize("ranges", [False, True])
def test_two_states_of_an_export_are_never_mixed(ranges, monkeypatch):
    content = [b"aaaa"]
    with export(lambda: content[0], ranges=ranges) as url:
        storage = storage_at(url)
        version = storage.stat("a").version
        content[0] = b"bbbb"
        assert storage.get("a", 2, 4, version=version).data == b"aa"
        assert storage.stat("a").version != version
        monkeypatch.setattr(copies, "_in_memory", copies.LruCache(1000))  # as in another process
        with pytest.raises(VersionMismatchError):
            storage.get("a", 2, 4, version=version)


@pytest.mark.parametrize(
    "path", ["/refs%2Fconvert/a.csv", "/o/folder%2Fa.csv?alt=media", "/a+b,c=d:e@f/g+h.csv", "/%FF//a/%2E%2E%2F%E9.csv"]
)
def test_a_path_is_sent_as_it_is_spelled(tmp_path, path):
    with scripted(lambda sent, headers: (200, {"ETag": "1"}, CSV) if sent == path else (404, {}, b"")) as server:
        assert cs.convert(server.url + path, tmp_path)["a"][:].tolist() == NUMBERS


def test_datasets_and_zip_files_open_below_an_escaped_slash(tmp_path):
    cs.from_arrays(tmp_path / "set", {"x y": [1, 2]})
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for path in (tmp_path / "set").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))

    def reply(path, headers):
        file = tmp_path / unquote(path.removeprefix("/a%2F"))
        return ranged(headers, file.read_bytes(), {"ETag": "1"}) if "%2F" in path and file.is_file() else (404, {}, b"")

    with scripted(reply) as server:
        for name in ("set", "set.zip"):
            assert cs.open(f"{server.url}/a%2F{name}")["x y"][:].tolist() == [1, 2]


def test_a_file_url_does_not_drop_its_host(tmp_path):
    assert storage_at(f"file://localhost{tmp_path}/a%20b").url() == f"{tmp_path}/a b"
    with pytest.raises(ValueError, match="'data' stands where a host would"):
        storage_at("file://data/set")


@pytest.mark.parametrize("refusal", [416, 501])
def test_a_server_that_caps_ranges_and_cannot_count_from_the_end_gives_the_right_bytes(refusal):
    def reply(path, headers):
        first, _, last = headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        if not first:
            return refusal, {}, b""
        return ranged({"Range": f"bytes={first}-{min(int(last or 10**9), int(first) + 9999)}"}, CSV, {"ETag": "1"})

    with scripted(reply) as server:
        storage, parts = storage_at(server.url), []
        for start, stop in [(0, None), (5, 35_000), (-25_000, None), (-(10**6), None), (10**6, None)]:
            assert storage.get("a", start, stop) == (CSV[start:stop], "1", len(CSV))
        storage.stream("a", 3, 45_000, "1", parts.append)
    assert b"".join(parts) == CSV[3:45_000]
