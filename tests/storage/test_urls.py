"""From URLs and options to storages, logins included."""

import base64
import io
import logging
import subprocess
import sys
import traceback
import zipfile
from functools import partial

import pytest

from chunkstore.errors import CorruptionError, FormatError
from chunkstore.storage.base import Expect, VersionMismatchError
from chunkstore.storage.s3 import S3Storage
from chunkstore.storage.urls import storage_at
from tests.servers import processes
from tests.servers.web import scripted


@pytest.mark.parametrize(
    ("typed", "kind", "shown"),
    [
        ("s3://bucket", "S3Storage", "s3://bucket"),
        ("s3a://bucket/a b/", "S3Storage", "s3://bucket/a b"),
        ("gcs://bucket/a/", "FsspecStorage", "gs://bucket/a"),
        ("abfs://box@account.dfs.core.windows.net/a", "FsspecStorage", "az://box/a"),
        ("https://me:word@Example.org/a%20b/?sig=word", "FsspecStorage", "https://example.org/a%20b"),
        ("sftp://me:word@example.org/a", "FsspecStorage", "sftp://example.org/a"),
        ("/data/a.ZIP", "FsspecStorage", "/data/a.ZIP"),
        ("zip:///data/a.npz", "FsspecStorage", "/data/a.npz"),
        ("zip://inner/::s3://bucket/a.zip", "FsspecStorage", "s3://bucket/a.zip/inner"),
        ("https://example.org/a%20b.zip?sig=wo/rd", "FsspecStorage", "https://example.org/a%20b.zip"),
    ],
)
def test_a_url_is_shown_in_one_spelling_and_with_no_secret(typed, kind, shown):
    assert repr(storage_at(typed)) == f"{kind}({shown!r})"


@pytest.mark.parametrize(
    ("url", "options", "error", "message"),
    [
        ("s4://bucket", {}, ValueError, "No storage serves s4://"),
        ("s3://", {}, ValueError, "s3://bucket/folder"),
        ("s3://me:word@bucket/a", {}, ValueError, "keys in storage_options"),
        ("gs://", {}, ValueError, "names no bucket"),
        ("https:///a", {}, ValueError, "names no host"),
        ("s3://bucket", {"timeout": 0}, ValueError, "timeout must be a positive number"),
        ("s3://bucket", {"endpoint": "x"}, TypeError, "no option 'endpoint'.*endpoint_url"),
        ("az://box", {"account": "x"}, TypeError, "no option 'account'.*account_name"),
    ],
)
def test_a_bad_url_or_option_is_refused_before_any_request(url, options, error, message):
    with pytest.raises(error, match=message) as caught:
        storage_at(url, options)
    assert "me:word" not in str(caught.value)


def test_a_folder_named_like_a_zip_file_is_a_folder_and_maps_can_be_turned_off(tmp_path):
    (tmp_path / "a.zip").mkdir()
    storage_at(tmp_path / "a.zip").put("x", b"1")
    assert (tmp_path / "a.zip/x").read_bytes() == b"1"
    assert storage_at(tmp_path / "a.zip", {"mmap": False}).map("x") is None


def test_no_client_is_imported_until_its_url_is_used():
    code = "import sys, chunkstore.storage.urls; print({'boto3', 'urllib3', 'fsspec', 'ssl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.fixture
def no_aws_settings(monkeypatch, tmp_path):
    for name in ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))


def test_a_profile_gives_the_keys_and_the_endpoint(s3_endpoint, no_aws_settings, tmp_path):
    keys = f"aws_access_key_id = {processes.KEY}\naws_secret_access_key = {processes.SECRET}"
    (tmp_path / "config").write_text(f"[profile work]\nendpoint_url = {s3_endpoint}\n{keys}\n")
    storage = S3Storage(processes.BUCKET, "profile", profile="work")
    storage.put("a", b"1")
    stored = processes.s3_client(s3_endpoint).get_object(Bucket=processes.BUCKET, Key="profile/a")["Body"].read()
    assert stored == storage.get("a").data == b"1"


def test_a_public_object_needs_anon_and_no_keys(moto_endpoint, no_aws_settings):
    processes.s3_client(moto_endpoint).put_object(Bucket=processes.BUCKET, Key="public", Body=b"1", ACL="public-read")
    with pytest.raises(PermissionError, match=r'No AWS credentials.*"anon": True'):
        S3Storage(processes.BUCKET, endpoint_url=moto_endpoint).get("public")
    assert S3Storage(processes.BUCKET, endpoint_url=moto_endpoint, anon=True).get("public").data == b"1"


def test_a_wrong_key_is_refused_and_not_shown(minio_endpoint, caplog):
    caplog.set_level(logging.INFO)
    secret = "wrong-" + "secret"
    storage = S3Storage(processes.BUCKET, **processes.s3_options(minio_endpoint) | {"secret": secret})
    for request in (partial(storage.get, "a"), partial(storage.put, "a", b"1")):
        with pytest.raises(PermissionError, match="SignatureDoesNotMatch") as caught:
            request()
        assert secret not in "".join(traceback.format_exception(caught.value)) + repr(storage) + caplog.text


def test_without_conditional_puts_a_conflict_is_still_seen_before_the_put(s3_url, s3_proxy):
    storage = storage_at(s3_url, {"conditional": False})
    storage.put("a", b"1", expect=Expect.ABSENT)
    with pytest.raises(VersionMismatchError):
        storage.put("a", b"2", expect=Expect.ABSENT)
    assert not storage.conditional
    assert [request.method for request in s3_proxy.requests] == ["GET", "PUT", "GET"]


def test_gets_move_to_the_region_that_the_bucket_is_in():
    regions = []

    def reply(path, headers):
        regions.append(headers["Authorization"].split("/")[2])
        return (
            (200, {"ETag": "1"}, b"x")
            if regions[-1] == "eu-west-1"
            else (301, {"x-amz-bucket-region": "eu-west-1"}, b"")
        )

    with scripted(reply) as server:
        storage = S3Storage("bucket", **processes.s3_options(server.url))
        assert storage.get("a").data + storage.get("b").data == b"xx"
    assert regions == ["us-east-1", "eu-west-1", "eu-west-1"]


def test_a_login_and_a_query_go_to_their_own_server_and_not_along_a_redirect():
    seen = []

    def note(path, headers, answer):
        seen.append((path, headers["Authorization"], headers["X-Key"], headers["Range"]))
        return answer

    with (
        scripted(partial(note, answer=(200, {}, b"abcd"))) as second,
        scripted(partial(note, answer=(302, {"Location": f"{second.url}/moved"}, b"gone"))) as first,
    ):
        storage = storage_at(first.url.replace("//", "//me:w%40rd@") + "/set?sig=1", {"headers": {"X-Key": "2"}})
        assert storage.get("a", 1, 3).data == b"bc"
    login = f"Basic {base64.b64encode(b'me:w@rd').decode()}"
    assert seen == [("/set/a?sig=1", login, "2", "bytes=1-2"), ("/moved", None, None, "bytes=1-2")]


def test_a_reply_with_another_range_than_was_asked_for_is_never_used():
    with (
        scripted(lambda path, headers: (206, {"Content-Range": "bytes 0-1/9"}, b"ab")) as server,
        pytest.raises(ConnectionError, match="2 bytes from 0 came instead of 2 from 4"),
    ):
        storage_at(server.url, {"timeout": 0.4}).get("a", 4, 6)


def test_the_proxy_that_the_environment_names_is_used(monkeypatch):
    target = f"http://127.0.0.1:{processes.free_port()}/a"
    with scripted(lambda path, headers: (200, {}, path.encode())) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert storage_at(target).get("b").data.decode() == f"{target}/b"


@pytest.fixture
def tls_server(tmp_path):
    """The URL of a server that answers every get with b"x", and the file of its own certificate."""
    server = scripted(lambda path, headers: (200, {"ETag": "1"}, b"x"))
    certificate = server.use_tls(tmp_path)
    with server:
        yield server.url, certificate


def test_a_certificate_is_checked_against_those_that_are_named(tls_server, monkeypatch):
    url, certificate = tls_server
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    for storage in (storage_at(url), S3Storage("bucket", **processes.s3_options(url))):
        with pytest.raises(OSError, match=r"certificate of 127\.0\.0\.1 is not trusted"):
            storage.get("a")
    assert storage_at(url, {"verify": certificate}).get("a").data == b"x"
    with pytest.warns(Warning, match="Unverified HTTPS request"):
        assert storage_at(url, {"verify": False}).get("a").data == b"x"
    monkeypatch.setenv("AWS_CA_BUNDLE", certificate)
    assert S3Storage("bucket", **processes.s3_options(url)).get("a").data == b"x"


def test_a_google_token_goes_with_each_request():
    from google.oauth2.credentials import Credentials

    with scripted(lambda path, headers: (200, {"x-goog-generation": 1}, headers["Authorization"].encode())) as server:
        storage = storage_at("gs://bucket", {"endpoint_url": server.url, "token": Credentials("dummy")})
        assert storage.get("a").data == b"Bearer dummy"


def test_an_azure_account_and_key_serve_in_place_of_a_connection_string(azurite_endpoint, monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING", raising=False)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", processes.AZURE_KEY)
    account = processes.AZURE_ACCOUNT
    options = {"account_name": account, "account_host": f"{azurite_endpoint}/{account}"}
    storage_at(f"az://{processes.BUCKET}/keyed", options).put("a", b"1")
    assert storage_at(f"az://{processes.BUCKET}", processes.azure_options(azurite_endpoint)).get("keyed/a").data == b"1"


def zipped(members, compression=zipfile.ZIP_STORED):
    with io.BytesIO() as file:
        with zipfile.ZipFile(file, "w", compression) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return file.getvalue()


def test_a_zip_file_on_s3_is_read_by_range(s3_url, s3_proxy):
    storage_at(s3_url).put("a.zip", zipped({"one/x": bytes(10**6), "two/x": b"abcdef"}))
    assert storage_at(f"zip://two::{s3_url}/a.zip").get("x", 2, 4).data == b"cd"
    assert sum(request.fetched for request in s3_proxy.requests) < 1000


def test_a_zip_of_one_folder_opens_at_that_folder_unless_a_folder_is_named(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"set/": b"", "set/x": b"1", "set\\y": b"2", "__MACOSX/set/._x": b""}))
    assert sorted(storage_at(tmp_path / "a.zip").list()) == ["x", "y"]
    assert sorted(storage_at(f"zip://::{tmp_path}/a.zip").list()) == ["set/x", "set/y"]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_damaged_zip_file_is_named(tmp_path, compression):
    whole = bytearray(zipped({"x": bytes(range(200))}, compression))
    (tmp_path / "short.zip").write_bytes(whole[:100])
    with pytest.raises(FormatError, match=r"short\.zip is not a zip file, or is cut short"):
        storage_at(tmp_path / "short.zip").get("x")
    whole[60] ^= 1
    (tmp_path / "flipped.zip").write_bytes(whole)
    with pytest.raises(CorruptionError, match=r"x in .*flipped\.zip is damaged"):
        storage_at(tmp_path / "flipped.zip").get("x")
