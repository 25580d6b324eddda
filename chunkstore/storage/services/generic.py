"""Any other file system that fsspec knows."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from chunkstore.storage.base import Blob, Expect, Stat, VersionMismatchError
from chunkstore.storage.local import TEMPORARY_PREFIX
from chunkstore.storage.services.base import Page, PerProcess, Service, TransientError, check_before_put
from chunkstore.support.extras import require

# Whichever of these a file system reports make up the version.
_VERSION_KEYS = ["size", "ETag", "etag", "generation", "blob_id", "sha", "ino", "mtime", "modify", "created"]
_VERSION_KEYS += ["LastModified", "last_modified", "modificationTime", "updated"]


class GenericService(Service):
    """fsspec has no conditional requests, so versions are compared before and after each one instead."""

    conditional = False

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        fsspec = require("fsspec", "fsspec")
        scheme, _, rest = url.rpartition("::")[2].partition("://")
        if scheme not in fsspec.available_protocols():
            raise ValueError(
                f"No storage serves {scheme}:// URLs. Use a path, s3://, gs://, az://, https://, zip://, memory:// "
                "or a protocol that fsspec knows."
            )
        self._url, self._options = url, dict(options)
        self._shown = f"{scheme}://{_without_secrets(rest)}".rstrip("/")
        self._opened = PerProcess(self._open)

    def url(self, path: str) -> str:
        return f"{self._shown}/{path}".removesuffix("/")

    def get(self, path: str, start: int, stop: int | None, version: str | None) -> Blob:
        before = self.stat(path)
        if version and version != before.version:
            raise VersionMismatchError(self.url(path))
        wanted = range(before.size)[start:stop]
        with self._at(path) as (system, full):
            data = system.cat_file(full, start=wanted.start, end=wanted.stop) if wanted else b""
        if self.stat(path) != before or len(data) != len(wanted):
            raise TransientError("the file changed, or was cut short, while it was read")
        return Blob(data, *before)

    def stat(self, path: str) -> Stat:
        with self._at(path) as (system, full):
            found = system.info(full)
        if found["type"] == "directory":
            raise FileNotFoundError(f"{self.url(path)} is a folder, not a file.")
        return Stat("-".join(str(found[key]) for key in _VERSION_KEYS if key in found), found["size"])

    def put(self, path: str, data: bytes, expect: str | Expect) -> str:
        with self._at(path) as (system, full):
            folder = full.rpartition("/")[0]
            temporary = f"{folder}/{TEMPORARY_PREFIX}{secrets.token_hex(8)}"
            system.makedirs(folder, exist_ok=True)
            try:
                system.pipe_file(temporary, data)
                check_before_put(self, path, expect)
                system.mv(temporary, full)
            except BaseException:
                with suppress(OSError):
                    system.rm_file(temporary)
                raise
        return self.stat(path).version

    def page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        with suppress(FileNotFoundError), self._at(prefix) as (system, full):
            found = system.ls(full, detail=False) if shallow else system.find(full)
            return Page([prefix + name[len(full) :].rstrip("/") for name in found if name.startswith(full)])
        return Page([])

    def delete(self, paths: Sequence[str]) -> None:
        with suppress(FileNotFoundError), self._at(paths[0]) as (system, full):
            system.rm_file(full)

    def _open(self) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        system, root = url_to_fs(self._url, **self._options)
        return system, root.rstrip("/")

    @contextmanager
    def _at(self, path: str) -> Iterator[tuple[Any, str]]:
        try:
            system, root = self._opened()
            system.invalidate_cache()
            yield system, f"{root}/{path}"
        except NotADirectoryError:
            raise FileNotFoundError(f"{self.url(path)} does not exist.") from None
        except (ConnectionError, TimeoutError, EOFError) as error:
            self._opened.forget()
            raise TransientError(type(error).__name__) from None


def _without_secrets(location: str) -> str:
    host, slash, path = location.partition("?")[0].partition("/")
    return host.rpartition("@")[2] + slash + path
