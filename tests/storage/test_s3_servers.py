"""Servers that speak S3's protocol with differences of their own."""

import base64
import hashlib
import json
import re
import time
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import pytest

import chunkstore as cs
from chunkstore.storage.base import Expect, VersionMismatchError
from chunkstore.storage.urls import storage_at
from tests.durability.stores import Bucket
from tests.servers import processes
from tests.servers.web import answering, ranged


def error(status, code, message=""):
    return status, {}, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


def s3(quirk=lambda request: None):
    """A server of one bucket, with no bulk delete. `quirk(request)` may answer first."""
    objects = {}

    def reply(request):
        server.requests.append(request)
        if answer := quirk(request):
            return answer
        address, headers = urlsplit(request.path), request.headers
        key = address.path.split("/", 2)[2:]
        if request.command == "POST":
            return error(501, "NotImplemented")
        if not key:
            prefix = parse_qs(address.query).get("prefix", [""])[0]
            listed = "".join(f"<Contents><Key>{name}</Key></Contents>" for name in objects if name.startswith(prefix))
            return 200, {}, f"<ListBucketResult>{listed}</ListBucketResult>".encode()
        old = objects.get(key[0])
        tag = None if old is None else hashlib.md5(old).hexdigest()
        if request.command == "GET":
            return error(404, "NoSuchKey") if old is None else ranged(headers, old, {"ETag": f'"{tag}"'})
        if request.command == "DELETE":
            objects.pop(key[0], None)
            return 204, {}, b""
        if (headers["If-None-Match"] and tag) or (headers["If-Match"] and headers["If-Match"].strip('"') != tag):
            return error(412, "PreconditionFailed")
        objects[key[0]] = request.body
        return 200, {"ETag": f'"{hashlib.md5(request.body).hexdigest()}"'}, b""

    server = answering(reply)
    server.requests, server.objects = [], objects
    return server


def storage_on(server, **options):
    return storage_at("s3://bucket/set", processes.s3_options(server.url) | options)


@pytest.mark.parametrize("refused", ['".*"', '[^"]+'], ids=["quoted", "bare"])
def test_a_server_that_matches_an_etag_in_one_spelling_takes_every_write(refused):
    def quirk(request):
        return re.fullmatch(refused, request.headers.get("If-Match", "")) and error(412, "PreconditionFailed")

    with s3(quirk) as server:
        storage = storage_on(server)
        ds = cs.from_arrays(storage, {"x": [1, 2]})
        ds.append({"x": 3})
        ds["x", 0] = 7
        assert cs.open(storage_on(server))["x"][:].tolist() == [7, 2, 3]
        assert sum(bool(quirk(request)) for request in server.requests) <= 1
        stale = storage.put("a", b"1")
        storage.put("a", b"2")
        for writer in (storage, storage_on(server)):
            with pytest.raises(VersionMismatchError):
                writer.put("a", b"3", expect=stale)
        assert server.objects["set/a"] == b"2"


@pytest.mark.parametrize(
    "answer",
    [error(412, "PreconditionFailed"), error(501, "NotImplemented"), error(400, "InvalidArgument", "No If-Match")],
    ids=["412", "501", "400"],
)
def test_a_server_that_refuses_conditions_is_named_with_the_way_out(answer):
    with s3(lambda request: (request.headers["If-Match"] or request.headers["If-None-Match"]) and answer) as server:
        cs.from_arrays(storage_on(server, conditional=False), {"x": [1]})
        for write in (lambda ds: ds.append({"x": 2}), lambda ds: ds.__setitem__(("x", 0), 2)):
            server.requests.clear()
            with pytest.raises(OSError, match="conditional=False"):
                write(cs.open(storage_on(server), "r+"))
            assert sum(request.command == "PUT" for request in server.requests) <= 2
        cs.delete(storage_on(server, conditional=False))
        assert server.objects == {}


@pytest.mark.parametrize("refused", ["info.json", "x/zarr.json", "x/c/0"])
@pytest.mark.parametrize("after", [0, 1])
def test_every_loop_ends_on_a_storage_that_keeps_refusing_a_put(refused, after, monkeypatch):
    pauses, objects = [], {}
    monkeypatch.setattr(time, "sleep", pauses.append)

    def refuse(number, kind, key):
        if (kind, key) == ("put", refused) and storage.seen.count((kind, key)) > after * (key == "info.json"):
            raise VersionMismatchError(key)

    storage = Bucket(objects, before=refuse)
    with pytest.raises(OSError, match=f"refused 12 conditional puts to bucket://data/{refused}"):
        cs.from_arrays(storage, {"x": [1]})
    assert len(pauses) >= 11
    assert storage.seen.count(("put", refused)) < 50


def test_a_put_over_https_is_a_plain_body_with_its_length_and_hash(tmp_path):
    server = s3()
    certificate = server.use_tls(tmp_path)
    with server:
        storage = storage_on(server, verify=certificate)
        storage.put("a", b"abc", expect=Expect.ABSENT)
        assert storage.get("a").data == b"abc"
    headers = server.requests[0].headers
    assert (headers["Content-Length"], headers["Content-Encoding"], headers["Transfer-Encoding"]) == ("3", None, None)
    assert headers["X-Amz-Content-SHA256"] == hashlib.sha256(b"abc").hexdigest()
    assert not [name for name in headers if "checksum" in name.lower() or "trailer" in name.lower()]


def test_a_bucket_with_object_lock_gets_the_md5_that_it_asks_for():
    refusal = error(400, "InvalidRequest", "Content-MD5 OR x-amz-checksum- HTTP header is required")
    with s3(lambda request: not request.headers["Content-MD5"] and refusal) as server:
        storage_on(server).put("a", b"abc")
    assert base64.b64decode(server.requests[-1].headers["Content-MD5"]) == hashlib.md5(b"abc").digest()


def test_a_directory_bucket_whose_session_has_ended_is_signed_for_again():
    sessions = []

    def quirk(request):
        if request.path.endswith("?session"):
            sessions.append(f"token-{len(sessions)}")
            expiry = datetime.fromtimestamp(time.time() + 300, UTC).isoformat()
            fields = {"SessionToken": sessions[-1], "AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": expiry}
            text = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
            return 200, {}, f"<CreateSessionResult><Credentials>{text}</Credentials></CreateSessionResult>".encode()
        return request.headers["x-amz-s3session-token"] != sessions[-1] and error(400, "ExpiredToken")

    with s3(quirk) as server:
        storage = storage_at("s3://data--use1-az4--x-s3/set", processes.s3_options(server.url))
        storage.put("a", b"1")
        assert storage.get("a").data == b"1"
        sessions.append("not handed out")
        assert storage.get("a").data == b"1"
        sessions.append("not handed out")
        storage.put("a", b"2")
    assert server.objects == {"set/a": b"2"}


def test_credentials_that_stay_expired_are_a_permission_error():
    with (
        s3(lambda request: error(400, "ExpiredToken")) as server,
        pytest.raises(PermissionError, match="credentials for s3://bucket/set/a have expired"),
    ):
        storage_on(server).get("a")
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("more", "message"), [("<NextContinuationToken>1</NextContinuationToken>", "in a circle"), ("", "only part")]
)
def test_a_listing_that_cannot_be_followed_to_its_end_is_an_error(more, message):
    page = f"<ListBucketResult><IsTruncated>true</IsTruncated>{more}</ListBucketResult>".encode()
    with s3(lambda request: (200, {}, page)) as server, pytest.raises(OSError, match=message):
        list(storage_on(server).list())


@pytest.fixture
def aws_profile(monkeypatch, tmp_path):
    """A function that makes its lines the only source of AWS credentials."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    base = "[profile base]\naws_access_key_id = a\naws_secret_access_key = b\n"
    return lambda lines: (tmp_path / "config").write_text(f"{base}[profile work]\nregion = us-east-1\n{lines}\n")


ROLE = "role_arn = arn:aws:iam::123456789012:role/reader\n"
EXPIRED = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": "2001-01-01T00:00:00Z"}
SOURCES = {
    "a program that fails": "credential_process = false",
    "a program that is missing": "credential_process = /no/such/program",
    "a program that gives no JSON": "credential_process = echo text",
    "a program that gives expired keys": f"credential_process = echo '{json.dumps(EXPIRED)}'",
    "half a key": "aws_access_key_id = a",
    "a role that is refused": ROLE + "source_profile = base",
    "a token file that is missing": ROLE + "web_identity_token_file = /no/such/file",
    "a profile that is missing": "",
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_source_of_credentials_that_fails_is_a_permission_error(source, aws_profile, monkeypatch):
    aws_profile(SOURCES[source])
    refusal = 403, {}, b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
    with s3(lambda request: refusal) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)  # for the token service too
        with pytest.raises(PermissionError, match="Could not get AWS credentials for s3://bucket"):
            cs.open("s3://bucket/set", storage_options={"profile": "work" if SOURCES[source] else "absent"})


def test_a_token_service_that_is_down_is_tried_again_until_the_timeout(aws_profile, monkeypatch):
    aws_profile(SOURCES["a role that is refused"])
    with s3(lambda request: (503, {}, b"")) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        with pytest.raises(ConnectionError, match="the source of the AWS credentials"):
            cs.open("s3://bucket/set", storage_options={"profile": "work", "timeout": 0.4})
    assert len(server.requests) > 1
