"""Fixtures for every test. A server starts when it is first asked for, and each test gets a folder of its own on it."""

import secrets

import pytest

from tests.servers import processes
from tests.servers.proxy import Proxy
from tests.servers.web import serve_folder


def _server(start, program=None):
    if program and not program.exists():
        pytest.skip(f"{program.name} is absent: run scripts/install-servers")
    with start() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def moto_endpoint():
    yield from _server(processes.moto)


@pytest.fixture(scope="session")
def minio_endpoint():
    yield from _server(processes.minio, processes.MINIO)


@pytest.fixture(scope="session")
def google_endpoint():
    yield from _server(processes.google)


@pytest.fixture(scope="session")
def ftp_endpoint():
    yield from _server(lambda: processes.ftp("ftp"))


@pytest.fixture(scope="session")
def old_ftp_endpoint():
    """An FTP server with no MLSD, as vsftpd is."""
    yield from _server(lambda: processes.ftp("old_ftp"))


@pytest.fixture(scope="session")
def azurite_endpoint():
    yield from _server(processes.azurite, processes.AZURITE)


@pytest.fixture(scope="session")
def s3_endpoint(request):
    """MinIO where it is installed, and moto otherwise."""
    return request.getfixturevalue("minio_endpoint" if processes.MINIO.exists() else "moto_endpoint")


@pytest.fixture(scope="session")
def s3_options(s3_endpoint):
    """The `storage_options` for `s3_url`, for processes that do not inherit this one's environment."""
    return processes.s3_options(s3_endpoint)


@pytest.fixture
def s3_url(s3_endpoint, monkeypatch):
    """An empty folder on S3. The environment names the server and its keys, so no options are needed."""
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", processes.KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", processes.SECRET)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    return f"s3://{processes.BUCKET}/{secrets.token_hex(6)}"


@pytest.fixture
def s3_proxy(s3_url, s3_endpoint, monkeypatch):
    """A Proxy that all requests for `s3_url` go through."""
    with Proxy(s3_endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def http_url(tmp_path):
    """Where a web server serves the files of `tmp_path`."""
    with serve_folder(tmp_path) as url:
        yield url
