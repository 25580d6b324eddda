"""Any other file system that fsspec knows."""

import secrets
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from chunkstore.errors import ReadOnlyError
from chunkstore.storage.base import Blob, Expect, Stat, VersionMismatchError, check_expectation
from chunkstore.storage.replacing import TEMPORARY_PREFIX
from chunkstore.storage.services.base import ListingPage, PerProcess, Service, TransientError
from chunkstore.support.extras import require
from chunkstore.support.threads import Lock

# Whichever of these a file system reports make up the version.
_VERSION_KEYS = ["size", "ETag", "etag", "generation", "blob_id", "sha", "ino", "mtime", "modify", "created"]
_VERSION_KEYS += ["LastModified", "last_modified", "modificationTime", "updated", "fileId"]
_THREAD_SAFE = {"file", "hdfs", "webhdfs"}  # and all that are asynchronous
_CLOCK_TICK_SECONDS, _PAUSE = 1.25, 0.25

# One lock for each file system, since fsspec shares an instance among all who pass the same options.
_turns: "weakref.WeakValueDictionary[int, Lock]" = weakref.WeakValueDictionary()


class _Opened(NamedTuple):
    system: Any
    root: str
    #: Held for each request. Most file systems have one connection, on which two threads' requests would mix.
    turn: AbstractContextManager[Any]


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
        self._can_replace = False

    def url(self, path: str) -> str:
        return f"{self._shown}/{path}".removesuffix("/")

    def get(self, path: str, start: int, stop: int | None, version: str | None) -> Blob:
        before = self.stat(path)
        if version and version != before.version:
            raise VersionMismatchError(self.url(path))
        wanted = range(before.size)[start:stop]
        try:
            with self._at(path) as (system, full):
                data = self._read(system, full, wanted) if wanted else b""
        except FileNotFoundError:
            if self.stat(path) == before:  # some file systems give that error whatever the cause
                raise PermissionError(f"{self.url(path)} exists, but cannot be read. Check its permissions.") from None
            raise TransientError("the file changed while it was read") from None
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
        with self._temporary(path) as temporary:
            self._check_can_replace(temporary)
            self._write(temporary, data)
            old = self._version(path)
            check_expectation(self.url(path), expect, old)
            # With times kept to the second, two files of one size can look alike, and readers would keep the old one.
            deadline = time.monotonic() + _CLOCK_TICK_SECONDS
            while self._version(temporary) == old != str(len(data)) and time.monotonic() < deadline:
                time.sleep(_PAUSE)
                self._write(temporary, data)
                check_expectation(self.url(path), expect, old := self._version(path))
            if self.stat(temporary).size != len(data):
                raise TransientError("the file was cut short while it was written")
            self._rename(temporary, path)
        return self.stat(path).version

    def page(self, prefix: str, shallow: bool, token: str | None) -> ListingPage:
        with suppress(FileNotFoundError), self._at(prefix) as (system, full):
            found = system.ls(full, detail=False) if shallow else system.find(full)
            return ListingPage([prefix + name[len(full) :].rstrip("/") for name in found if name.startswith(full)])
        return ListingPage([])

    def delete(self, paths: Sequence[str]) -> None:
        with suppress(FileNotFoundError), self._at(paths[0]) as (system, full):
            system.rm_file(full)

    def prune(self, path: str) -> None:
        with suppress(OSError, NotImplementedError), self._at(path) as (system, full):
            for folder, _, _ in reversed(list(system.walk(full))):
                if not system.ls(folder):  # some file systems' rmdir takes the files too
                    system.rmdir(folder)

    def _read(self, system: Any, full: str, wanted: range) -> bytes:
        data: bytes = system.cat_file(full, start=wanted.start, end=wanted.stop)
        return data

    def _version(self, path: str) -> str | None:
        try:
            return self.stat(path).version
        except FileNotFoundError:
            return None

    @contextmanager
    def _temporary(self, beside: str) -> Iterator[str]:
        """Yield a free path in the same folder. If the block fails, the file there is removed."""
        folder, slash, _ = beside.rpartition("/")
        path = f"{folder}{slash}{TEMPORARY_PREFIX}{secrets.token_hex(8)}"
        try:
            yield path
        except BaseException as error:
            with suppress(Exception):
                self.delete([path])
            if isinstance(error, NotImplementedError):
                raise ReadOnlyError(f"Cannot change {self.url(beside)}: its file system is read-only.") from None
            raise

    def _write(self, path: str, data: bytes) -> None:
        with self._at(path) as (system, full):
            system.makedirs(full.rpartition("/")[0], exist_ok=True)
            system.pipe_file(full, data)

    def _check_can_replace(self, target: str) -> None:
        """Try it once on spare files, since a dataset that was begun could be neither finished nor removed."""
        if not self._can_replace:
            with self._temporary(target) as source:
                self._write(target, b"1")
                self._write(source, b"2")
                self._rename(source, target)
            self._can_replace = True

    def _rename(self, old: str, new: str) -> None:
        with suppress(FileExistsError), self._at(old) as (system, full):
            target = full.removesuffix(old) + new
            if "webhdfs" in _protocols(system):  # its plain rename leaves a file that is in the way, with no error
                query = system.pars | {"op": "RENAME", "destination": target, "renameoptions": "OVERWRITE"}
                system.session.put(system.url + quote(full, safe="/="), params=query)
            else:
                system.mv(full, target)
        if self._version(old) is not None:
            raise OSError(
                f"Cannot write in {self.url(new.rpartition('/')[0])}: its file system did not rename one file onto "
                "another, which every safe write needs. Write to a local folder, and copy that there."
            )

    def _open(self) -> _Opened:
        from fsspec.core import url_to_fs

        system, root = url_to_fs(self._url, **self._options)
        if system.async_impl or _protocols(system) & _THREAD_SAFE:
            return _Opened(system, root.rstrip("/"), nullcontext())
        innermost = system
        while (inner := vars(innermost).get("fs")) is not None:
            innermost = inner
        return _Opened(system, root.rstrip("/"), _turns.setdefault(id(innermost), Lock()))

    @contextmanager
    def _at(self, path: str) -> Iterator[tuple[Any, str]]:
        with self._translated(path):
            opened = self._opened()
        with opened.turn, self._translated(path):
            if opened is not self._opened():
                raise TransientError("the connection broke in another thread")
            opened.system.invalidate_cache()
            yield opened.system, f"{opened.root}/{path}"

    @contextmanager
    def _translated(self, path: str) -> Iterator[None]:
        try:
            yield
        except NotADirectoryError:
            raise FileNotFoundError(f"{self.url(path)} does not exist.") from None
        except (ConnectionError, TimeoutError, EOFError) as error:
            self._opened.forget()
            self._options["skip_instance_cache"] = True  # or fsspec would hand back the broken connection
            raise TransientError(type(error).__name__) from None


def _protocols(system: Any) -> set[str]:
    return {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)


def _without_secrets(location: str) -> str:
    host, slash, path = location.partition("?")[0].partition("/")
    return host.rpartition("@")[2] + slash + path
