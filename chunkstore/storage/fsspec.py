"""Storage at any URL in fsspec's style."""

import os
from typing import Any
from urllib.parse import unquote, urlsplit

from chunkstore.storage.base import Storage
from chunkstore.storage.remote import TIMEOUT, RemoteStorage, patience_for
from chunkstore.storage.services.base import Service, check_options


class FsspecStorage(RemoteStorage):
    """The objects under `url`: gs://, az://, http(s)://, a zip file, or any other protocol that fsspec knows.

    `options` are named as in gcsfs, adlfs or that protocol's file system; those of a zip file are for the storage
    that it lies on. Only gs:// and az:// have conditional puts, and web servers and zip files are read-only.
    A server that stays down raises ConnectionError within `timeout` seconds.
    """

    def __init__(self, url: str | os.PathLike[str], *, timeout: float = TIMEOUT, **options: Any) -> None:
        super().__init__(*_service_at(os.fspath(url), timeout, options), timeout)

    def key_of(self, name: str) -> str:
        """The key of the file directly below the root whose name in a URL is `name`."""
        return self._service.key_of(name)


def is_zip(url: str) -> bool:
    """Whether `url` is zip://folder::archive, or ends in ".zip" and is not a local folder."""
    path = urlsplit(url).path if url.startswith(("http://", "https://")) else url
    named = path.lower().endswith(".zip") and "::" not in url and not os.path.isdir(os.path.expanduser(url))
    return named or url.startswith("zip://")


def _service_at(url: str, timeout: float, options: dict[str, Any]) -> tuple[Service, str]:
    patience = patience_for(timeout)
    scheme, _, rest = url.partition("://")
    bucket, _, root = rest.partition("/")
    if is_zip(url):
        from chunkstore.storage.services.zip import ZipService

        folder, _, archive = rest.partition("::") if scheme == "zip" and "::" in rest else ("", "", url)
        storage, key = _beside(archive.removeprefix("zip://"), timeout, options)
        return ZipService(storage, key, unwrap=scheme != "zip" or "::" not in rest), folder.strip("/")
    if scheme in ("http", "https"):
        from chunkstore.storage.services.web import WebService

        check_options(WebService, options)
        return WebService(url, patience, **options), ""
    if scheme in ("gs", "gcs", "az", "abfs", "abfss") and not bucket:
        raise ValueError(f"{url!r} names no bucket. Write it as {scheme}://bucket/folder.")
    if scheme in ("gs", "gcs"):
        from chunkstore.storage.services.google import GoogleService

        check_options(GoogleService, options)
        return GoogleService(bucket, patience, **options), root.strip("/")
    if scheme in ("az", "abfs", "abfss"):
        from chunkstore.storage.services.azure import AzureService

        check_options(AzureService, options)
        return AzureService(bucket, patience, **options), root.strip("/")
    if scheme == "ftp":
        from chunkstore.storage.services.ftp import FtpService

        return FtpService(url, options | {"timeout": patience}), ""
    from chunkstore.storage.services.generic import GenericService

    return GenericService(url if rest else f"file://{os.path.abspath(url)}", options), ""


def _beside(url: str, timeout: float, options: dict[str, Any]) -> tuple[Storage, str]:
    """The storage of the folder that holds the file at `url`, and the file's key in it."""
    from chunkstore.storage.urls import storage_at

    on_web = url.startswith(("http://", "https://"))
    path, mark, query = url.partition("?") if on_web else (url, "", "")
    folder, slash, name = path.rpartition("/")
    if "://" in url and not url.startswith(("file://", "memory://")):
        options = options | {"timeout": timeout}
    storage = storage_at((folder + slash or ".") + mark + query, options)
    return storage, key_in(storage, url, name)


def key_in(storage: Storage, url: str, name: str) -> str:
    """The key of the file at `url`, whose last part is `name`, in the storage of the folder that holds it."""
    if isinstance(storage, FsspecStorage):
        return storage.key_of(name)
    return unquote(name) if url.startswith("file://") else name
