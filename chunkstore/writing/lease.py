"""The lease: one writer at a time changes counts and components."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from types import TracebackType

from chunkstore.arrays.documents import Document, document_bytes, read_document
from chunkstore.errors import ChunkstoreError, ConflictError
from chunkstore.storage.base import Expect, VersionMismatchError
from chunkstore.storage.retries import PutRetries, back_off
from chunkstore.tables.folder import Folder
from chunkstore.tables.info import INFO, Info

EXPIRY_SECONDS = 30.0
LOCK_PREFIX = ".lease-"
_EVICTIONS_KEPT = 16


@dataclass(frozen=True)
class Fence:
    """A check that raises ConflictError unless the lease is still held. It can be sent to other processes."""

    folder: Folder
    token: str

    def __call__(self) -> None:
        if self.folder.current().lease != self.token:
            raise self.lost()

    def lost(self) -> ConflictError:
        return ConflictError(
            f"This writer lost its lease on {self.folder.url}: it stalled for over {EXPIRY_SECONDS:g} s and another "
            "took over. Nothing since its last commit was stored; write it again."
        )

    def delete(self, keys: list[str]) -> list[str]:
        """Delete files under the lease.

        They must have been listed before this call, so that none is a later holder's.
        """
        if keys:
            self()
            self.folder.storage.delete(keys)
        return keys

    def put(self, key: str, document: Document) -> None:
        """Replace a metadata file as shards are replaced: read, check the lease, then put if unchanged."""
        self.put_bytes(key, document_bytes(document))

    def put_bytes(self, key: str, data: bytes) -> None:
        """Replace a file, unless the lease has been lost."""
        storage = self.folder.storage
        retries = PutRetries(storage, key)
        while True:
            try:
                expect: str | Expect = storage.stat(key).version
            except FileNotFoundError:
                expect = Expect.ABSENT
            self()
            with suppress(VersionMismatchError):
                storage.put(key, data, expect=expect)
                return
            retries.refused(expect)

    def update(self, key: str, change: Callable[[Document], Document]) -> Document:
        """Replace a metadata file with `change` of it, losing no put that a stalled writer makes in between."""
        storage, tried = self.folder.storage, None
        retries = PutRetries(storage, key)
        while True:
            found, version = read_document(storage, key)
            if found == tried:  # the reply to that try was lost
                return found
            tried = change(found)
            self()
            with suppress(VersionMismatchError):
                storage.put(key, document_bytes(tried), expect=version)
                return tried
            retries.refused(version)


class Lease:
    """Held from `__enter__` until `commit` or `__exit__`, and renewed by a thread meanwhile.

    `info` is the commit that the holder builds on. With `absent`, that stands in for an info.json that is not
    there. `accept` sees each commit before the lease is taken on it, and may raise.
    """

    def __init__(
        self, folder: Folder, absent: Info | None = None, accept: Callable[[Info], None] | None = None
    ) -> None:
        self.folder, self._absent, self._accept = folder, absent, accept
        self._token = secrets.token_hex(16)
        self.fence = Fence(folder, self._token)
        self._mutex = threading.Lock()
        self._ended = threading.Event()
        self._cleanup = ExitStack()
        self.is_held = False

    def __enter__(self) -> "Lease":
        with ExitStack() as cleanup:
            cleanup.enter_context(self.folder.storage.hold(self._lock_key(self._token)))
            self._acquire()
            self.is_held = True
            renewer = threading.Thread(target=self._renew, name="chunkstore-lease", daemon=True)
            renewer.start()
            cleanup.callback(renewer.join)
            cleanup.callback(self._ended.set)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._cleanup, suppress(OSError, ChunkstoreError):  # a lease that cannot be released expires
            if self.is_held:
                self.commit(None)

    def commit(self, info: Info | None, keep: bool = False) -> Info:
        """Make `info` the dataset's state (None leaves it as it is), and release the lease unless `keep` is set."""
        with self._mutex:
            self._put(info, self._token if keep else "")
            self.is_held = keep
            return self.info

    def delete_info(self) -> None:
        """End the lease by removing the file that records it."""
        with self._mutex:
            self.fence()
            self.is_held = False
            self.folder.storage.delete([self._lock_key(self._token), self.folder.key(INFO)])

    def in_doubt(self) -> ConflictError:
        return ConflictError(
            f"{self.folder.url} changed too much during this commit to tell whether it was stored. "
            "Open the dataset again and look at its last rows."
        )

    def _lock_key(self, token: str) -> str:
        return self.folder.key(LOCK_PREFIX + token)

    def _read(self) -> tuple[Info, str | Expect]:
        try:
            return self.folder.read_info()
        except FileNotFoundError:
            if self._absent is None:
                raise self.folder.changed("deleted") from None
            return self._absent, Expect.ABSENT

    def _acquire(self) -> None:
        folder = self.folder
        began = since = time.monotonic()
        watched, attempt = None, 0
        retries = PutRetries(folder.storage, folder.key(INFO), max(folder.timeout, EXPIRY_SECONDS))
        while True:
            info, version = self._read()
            if info.lease == self._token:  # the reply to an earlier put was lost
                self.info, self._version = info, version
                return
            if self._accept:
                self._accept(info)
            # Each renewal is a new version, and only this machine's clock is trusted.
            if version != watched:
                watched, since = version, time.monotonic()
            holder = info.lease
            if holder and (
                time.monotonic() - since >= EXPIRY_SECONDS or folder.storage.is_held(self._lock_key(holder)) is False
            ):
                evicted = [*info.evicted, holder][-_EVICTIONS_KEPT:]
                info = info.replace(lease="", takeovers=info.takeovers + 1, evicted=evicted)
            if not info.lease:
                with suppress(VersionMismatchError):
                    self.info = info.replace(lease=self._token, commit=info.commit + 1)
                    self._version = folder.put_info(self.info, version)
                    return
                retries.refused(version)
            elif time.monotonic() - began >= folder.timeout:
                raise ConflictError(
                    f"Another writer has held {folder.url} for the whole timeout of {folder.timeout:g} s. "
                    "Let it commit, or open the dataset with a longer `timeout`."
                )
            else:
                back_off(attempt := attempt + 1)

    def _put(self, info: Info | None, lease: str) -> None:
        retries = PutRetries(self.folder.storage, self.folder.key(INFO))
        while True:
            base = self.info
            new = (info or base).replace(
                lease=lease, commit=base.commit + 1, takeovers=base.takeovers, evicted=base.evicted
            )
            with suppress(VersionMismatchError):
                self._version = self.folder.put_info(new, self._version)
                self.info = new
                return
            found, version = self._read()
            if found.lease == self._token:
                refused, self.info, self._version = self._version, found, version
                retries.refused(refused)
                continue
            # The token is gone. Either this put landed and its reply was lost, or a rival took over and said so.
            self.is_held = False
            if lease or self._token in found.evicted or found.commit < new.commit:
                raise self.fence.lost()
            if found.takeovers - base.takeovers > len(found.evicted) or found.id != new.id:
                raise self.in_doubt()
            self.info = new
            return

    def _renew(self) -> None:
        while not self._ended.wait(EXPIRY_SECONDS / 3):
            # Errors are ignored: if one has cost the lease, the writer's next fence check reports it.
            with self._mutex, suppress(OSError, ChunkstoreError):
                if self.is_held:
                    self._put(None, self._token)
