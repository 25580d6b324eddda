"""Remote storages against servers that fail, refuse or cut corners."""

import re
import threading
import time
from functools import partial

import numpy as np
import pytest

from chunkstore.storage.base import Expect, VersionMismatchError
from chunkstore.storage.services import transport
from chunkstore.storage.urls import storage_at
from chunkstore.support.threads import run_all
from tests.servers.processes import free_port
from tests.servers.proxy import FAULTS, in_turn
from tests.storage.places import CLOUDS, Place, cloud_place, writable_place

DATA = np.random.default_rng(0).bytes(300_000)
on_every_client = pytest.mark.parametrize("proxied", ["moto", "google", "azurite", "http"], indirect=True)
on_every_cloud = pytest.mark.parametrize("proxied", CLOUDS, indirect=True)


@pytest.mark.slow
@on_every_client
def test_a_get_rides_out_every_kind_of_fault(proxied):
    proxied.direct.storage().put("a", DATA)
    storage = proxied.place.storage(timeout=3)
    for fault in (*FAULTS, 429):
        proxied.proxy.fault = in_turn([fault])
        assert storage.get("a", 10, 200_000).data == DATA[10:200_000]
        assert [request.fault for request in proxied.proxy.take()][:2] == [fault, None]
    proxied.proxy.fault = in_turn(["short"])
    assert storage.get("a").data == DATA


@pytest.mark.slow
@on_every_client
def test_a_stream_gives_each_byte_once_through_every_kind_of_fault(proxied, monkeypatch):
    monkeypatch.setattr(transport, "_PIECE", 7000)
    proxied.direct.storage().put("a", DATA)
    storage = proxied.place.storage(timeout=3)
    version = storage.stat("a").version
    for fault in FAULTS:
        proxied.proxy.fault, parts = in_turn([fault]), []
        storage.stream("a", 10, 200_000, version, parts.append)
        assert b"".join(parts) == DATA[10:200_000]


@pytest.mark.parametrize("proxied", ["moto", "http"], indirect=True)
def test_a_broken_stream_asks_only_for_the_rest(proxied, monkeypatch):
    monkeypatch.setattr(transport, "_PIECE", 7000)
    proxied.direct.storage().put("a", DATA)
    storage = proxied.place.storage()
    version = storage.stat("a").version
    proxied.proxy.take()
    proxied.proxy.fault = in_turn(["short"])
    storage.stream("a", 0, len(DATA), version, len)
    assert sum(request.fetched for request in proxied.proxy.take()) <= len(DATA) + 7000


@pytest.mark.slow
@on_every_cloud
def test_puts_listings_and_deletes_ride_out_faults(proxied):
    storage, direct = proxied.place.storage(timeout=20), proxied.direct.storage()
    for fault in (503, "reset", "short", "lost"):
        proxied.proxy.fault = in_turn([fault])
        assert storage.put("a", DATA) == direct.get("a").version
        proxied.proxy.fault = in_turn([fault])
        assert list(storage.list()) == ["a"]
        proxied.proxy.fault = in_turn([fault])
        storage.delete(["a"])
        assert not direct.exists("a")


@on_every_cloud
def test_a_conditional_put_whose_reply_is_lost_is_applied_once(proxied):
    storage = proxied.place.storage()
    version = storage.put("a", b"1")
    proxied.proxy.take()
    proxied.proxy.fault = in_turn(["lost"])
    with pytest.raises(VersionMismatchError):
        storage.put("a", b"2", expect=version)
    assert [request.status < 300 for request in proxied.proxy.take()] == [True, False]
    assert storage.get("a").data == b"2"


@on_every_client
@pytest.mark.parametrize("fault", [503, "silent"])
def test_a_server_that_keeps_failing_gives_an_error_that_names_the_url(proxied, fault):
    proxied.direct.storage().put("a", DATA)
    proxied.proxy.fault = lambda request: fault
    with pytest.raises(ConnectionError, match=re.escape(f"{proxied.place.url}/a")):
        proxied.place.storage(timeout=0.4).get("a")
    assert 1 < len(proxied.proxy.requests) < 10  # with no backoff there would be hundreds


@pytest.mark.parametrize("kind", ["moto", "google", "azurite", "http"])
def test_a_server_that_is_down_gives_an_error_that_names_the_url(kind):
    endpoint = f"http://127.0.0.1:{free_port()}"
    place = Place(f"{endpoint}/root", {}) if kind == "http" else cloud_place(kind, endpoint)
    storage = place.storage(timeout=0.2)
    writes = [] if kind == "http" else [partial(storage.put, "a", b"x"), lambda: list(storage.list("a"))]
    for request in (partial(storage.exists, "a"), *writes):
        with pytest.raises(ConnectionError, match=re.escape(f"{place.url}/a")):
            request()


@on_every_client
def test_a_refusal_is_raised_at_once_and_is_not_a_missing_object(proxied):
    proxied.proxy.fault = lambda request: 403
    storage = proxied.place.storage()
    for read in (storage.get, storage.exists):
        with pytest.raises(PermissionError, match=re.escape(f"{proxied.place.url}/a")):
            read("a")
        assert len(proxied.proxy.take()) == 1


@pytest.mark.parametrize("kind", CLOUDS)
def test_a_missing_bucket_is_named_and_is_not_a_missing_object(kind, request):
    storage = cloud_place(kind, request.getfixturevalue(f"{kind}_endpoint"), "absent").storage()
    requests = [partial(storage.get, "a"), partial(storage.exists, "a"), lambda: list(storage.list())]
    for one in (*requests, partial(storage.put, "a", b"x", expect=Expect.ABSENT), partial(storage.delete, ["a"])):
        with pytest.raises(OSError, match="the bucket 'absent' does not exist") as caught:
            one()
        assert not isinstance(caught.value, FileNotFoundError)


@pytest.mark.parametrize("proxied", ["moto", "google", "http"], indirect=True)
@pytest.mark.parametrize("largest_kept", [1000, len(DATA)])
def test_a_server_that_ignores_range_gives_the_right_bytes(proxied, monkeypatch, largest_kept):
    monkeypatch.setattr(transport, "_LARGEST_KEPT", largest_kept)
    monkeypatch.setattr(transport, "_PIECE", 7000)
    proxied.direct.storage().put("a", DATA)
    proxied.proxy.fault = lambda request: "no_range"
    storage = proxied.place.storage()
    version = storage.stat("a").version
    for start, stop in [(5, 10), (6990, 250_000), (-16, None), (299_990, 400_000), (400_000, None)]:
        assert storage.get("a", start, stop, version=version) == (DATA[start:stop], version, len(DATA))


@pytest.mark.slow
def test_more_than_a_thousand_objects_are_all_listed_and_deleted(s3_url):
    storage, keys = storage_at(s3_url), [f"{number:04}" for number in range(1050)]
    run_all([partial(storage.put, key, b"") for key in keys], 4)
    assert sorted(storage.list()) == sorted(storage.children()) == keys
    storage.delete(storage.list())
    assert list(storage.list()) == []


@pytest.mark.parametrize("kind", CLOUDS)
def test_listings_that_come_in_pages_are_followed_to_the_end(kind, request, monkeypatch):
    monkeypatch.setattr("chunkstore.storage.services.base.Service.page_size", 3)
    storage, keys = writable_place(kind, request).storage(), [f"{number}/x" for number in range(8)]
    for key in keys:
        storage.put(key, b"x")
    assert sorted(storage.list()) == keys
    assert sorted(storage.children()) == [key[0] for key in keys]


def test_once_one_request_has_failed_for_good_no_further_one_starts():
    started, failing = [], threading.Event()

    def request(number):
        started.append(number)
        if number == 1:
            failing.set()
            raise ConnectionError
        assert failing.wait(30)
        time.sleep(0.05)  # the other thread is free meanwhile

    with pytest.raises(ConnectionError):
        run_all([partial(request, number) for number in range(8)], 2)
    assert sorted(started) == [0, 1]
