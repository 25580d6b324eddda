"""From a path or a URL to a storage, through a registry of URL schemes."""

import os
import platform
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote, urlsplit

from chunkstore.storage.base import Storage
from chunkstore.storage.local import LocalStorage
from chunkstore.storage.memory import MemoryStorage
from chunkstore.storage.remote import TIMEOUT, RemoteStorage, patience_for
from chunkstore.storage.s3 import S3Storage
from chunkstore.storage.services.base import Service
from chunkstore.storage.services.by_scheme import SCHEMES, service_at
from chunkstore.support.registry import Registry

Url: TypeAlias = str | os.PathLike[str] | Storage
StorageOptions: TypeAlias = Mapping[str, Any] | None

_in_memory: dict[str, MemoryStorage] = {}


class FsspecStorage(RemoteStorage):
    """The objects under a URL: `gs://`, `az://`, `http(s)://`, a zip file, or any other protocol that fsspec knows.

    Only `gs://` and `az://` take several writers at once. Web servers and zip files are read-only.

    Args:
        url: The URL of the root folder, or the path of a zip file.
        timeout: How many seconds to keep trying a server that is down.
        **options: Named as in gcsfs, adlfs or that protocol's file system. Those of a zip file are for the storage that
            it lies on.

    Raises:
        ImportError: The protocol needs an extra that is not installed.
        ValueError: The protocol is unknown.
        ConnectionError: On a request: the server stays down for `timeout` seconds.
        PermissionError: On a request: the credentials are missing or refused.

    Examples:
        >>> import shutil
        >>> _ = cs.from_arrays("data", {"x": [1, 2]})
        >>> archive = shutil.make_archive("data", "zip", base_dir="data")
        >>> cs.open(cs.FsspecStorage(archive))["x", :]
        array([1, 2])
    """

    def __init__(self, url: str | os.PathLike[str], *, timeout: float = TIMEOUT, **options: Any) -> None:
        text, patience = os.fspath(url), patience_for(timeout)
        service, root = _archive_at(text, timeout, options) if is_zip(text) else service_at(text, patience, options)
        super().__init__(service, root, timeout)

    def key_of(self, name: str) -> str:
        """The key of the file directly below the root whose name in a URL is `name`."""
        return self._service.key_of(name)


def storage_at(url: Url, options: StorageOptions = None) -> Storage:
    """Return a storage rooted at `url`, with `options` passed to its constructor. Makes no request."""
    if isinstance(url, Storage):
        return url
    if not isinstance(url, str | os.PathLike):
        raise TypeError(f"Expected a path or a URL, not {type(url).__name__}.")
    text, options = os.fspath(url), dict(options or {})
    if not text:
        raise ValueError('The path is empty. Name a folder, or "." for the current one.')
    scheme, separator, _ = text.partition("://")
    if is_zip(text):
        return FsspecStorage(text, **options)
    make = STORAGES.get(scheme, FsspecStorage) if separator else LocalStorage
    return make(text, **options)


def is_zip(url: str) -> bool:
    """Whether `url` is zip://folder::archive, or ends in ".zip" and is not a local folder."""
    path = urlsplit(url).path if url.startswith(("http://", "https://")) else url
    named = path.lower().endswith(".zip") and "::" not in url and not os.path.isdir(os.path.expanduser(url))
    return named or url.startswith("zip://")


def key_in(storage: Storage, url: str, name: str) -> str:
    """The key of the file at `url`, whose last part is `name`, in the storage of the folder that holds it."""
    if isinstance(storage, FsspecStorage):
        return storage.key_of(name)
    return unquote(name) if url.startswith("file://") else name


def _archive_at(url: str, timeout: float, options: dict[str, Any]) -> tuple[Service, str]:
    """A zip file, which lies on some other storage, and the folder that `url` names inside it."""
    from chunkstore.storage.services.zip import ZipService

    names_folder = url.startswith("zip://") and "::" in url
    inside, _, archive = url.removeprefix("zip://").partition("::") if names_folder else ("", "", url)
    archive = archive.removeprefix("zip://")
    path, mark, query = archive.partition("?") if archive.startswith(("http://", "https://")) else (archive, "", "")
    folder, slash, name = path.rpartition("/")
    if "://" in archive and not archive.startswith(("file://", "memory://")):
        options = options | {"timeout": timeout}
    storage = storage_at((folder + slash or ".") + mark + query, options)
    return ZipService(storage, key_in(storage, archive, name), unwrap=not names_folder), inside.strip("/")


def _file(url: str, /, **options: Any) -> Storage:
    from urllib.request import url2pathname  # which imports ssl, and that is slow

    parts = urlsplit(url)
    if parts.netloc.lower() not in ("", "localhost", platform.node().lower()):
        raise ValueError(
            f"In {url}, {parts.netloc!r} stands where a host would. Write file:///absolute/path, or a plain path."
        )
    return LocalStorage(url2pathname("/" + parts.path.lstrip("/")), **options)


def _memory(url: str, /, **options: Any) -> Storage:
    name = url.partition("://")[2].strip("/")
    return _in_memory.setdefault(name, MemoryStorage(name, **options))


def _s3(url: str, /, **options: Any) -> Storage:
    bucket, _, prefix = url.partition("://")[2].partition("/")
    return S3Storage(bucket, prefix, **options)


#: For each URL scheme, what makes a storage from a URL and the user's options. Other schemes go to fsspec.
STORAGES: Registry[Callable[..., Storage]] = Registry(
    "chunkstore.storages",
    lambda scheme, make: make,
    {"file": _file, "memory": _memory, "s3": _s3, "s3a": _s3} | dict.fromkeys(SCHEMES, FsspecStorage),
)
