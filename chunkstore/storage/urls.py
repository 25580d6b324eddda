"""From what a user typed to a storage."""

import os
import platform
from collections.abc import Mapping
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from chunkstore.storage.base import Storage
from chunkstore.storage.fsspec import FsspecStorage, is_zip
from chunkstore.storage.local import LocalStorage
from chunkstore.storage.memory import MemoryStorage
from chunkstore.storage.s3 import S3Storage

Url: TypeAlias = str | os.PathLike[str] | Storage

_in_memory: dict[str, MemoryStorage] = {}


def storage_at(url: Url, options: Mapping[str, Any] | None = None) -> Storage:
    """Return a storage rooted at `url`, with `options` passed to its constructor. Makes no request."""
    if isinstance(url, Storage):
        return url
    if not isinstance(url, str | os.PathLike):
        raise TypeError(f"Expected a path or a URL, not {type(url).__name__}.")
    text, options = os.fspath(url), dict(options or {})
    if not text:
        raise ValueError('The path is empty. Name a folder, or "." for the current one.')
    scheme, separator, rest = text.partition("://")
    if is_zip(text):
        return FsspecStorage(text, **options)
    if not separator:
        return LocalStorage(text, **options)
    if scheme == "file":
        return LocalStorage(_path_of(text), **options)
    if scheme == "memory":
        name = rest.strip("/")
        return _in_memory.setdefault(name, MemoryStorage(name, **options))
    if scheme in ("s3", "s3a"):
        bucket, _, prefix = rest.partition("/")
        return S3Storage(bucket, prefix, **options)
    return FsspecStorage(text, **options)


def _path_of(file_url: str) -> str:
    from urllib.request import url2pathname  # which imports ssl, and that is slow

    parts = urlsplit(file_url)
    if parts.netloc.lower() not in ("", "localhost", platform.node().lower()):
        raise ValueError(
            f"In {file_url}, {parts.netloc!r} stands where a host would. Write file:///absolute/path, or a plain path."
        )
    return url2pathname("/" + parts.path.lstrip("/"))
