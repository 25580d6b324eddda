"""Where a dataset lives, and the newest commit that has been seen there."""

import numpy as np

from chunkstore.arrays.documents import Document, document_bytes, read_document
from chunkstore.errors import ConflictError, CorruptionError, FormatError
from chunkstore.storage.base import Expect, Storage, checked_key, join
from chunkstore.tables.info import INFO, Info

TIMEOUT = 120.0
METADATA = "zarr.json"
_MANY_COMPONENTS = 64  # from here on, asking for info.json's version costs a server less than sending it


class Folder:
    """A dataset's place on a storage. `timeout` is how many seconds its writers wait for the lease."""

    def __init__(self, storage: Storage, path: str = "", timeout: float = TIMEOUT) -> None:
        if not isinstance(timeout, int | float | np.number) or not timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, not {timeout!r}.")
        self.storage, self.timeout = storage, timeout
        self.path = "/".join(part for part in checked_key(path).split("/") if part not in ("", "."))
        self._seen: tuple[Info, str] | None = None

    @property
    def url(self) -> str:
        return self.storage.url(self.path)

    @property
    def seen(self) -> Info | None:
        """The commit that was last read or written through this object. Asking costs no request."""
        return self._seen and self._seen[0]

    def without_cache(self) -> "Folder":
        return Folder(self.storage.with_cache(False), self.path, self.timeout) if self.storage.cache else self

    def key(self, *parts: str) -> str:
        return join(self.path, *parts)

    def read_info(self) -> tuple[Info, str]:
        """The current commit and the version of its file."""
        key, seen = self.key(INFO), self._seen
        asks = not self.storage.remote or (self.storage.conditional and seen and len(seen[0].paths) >= _MANY_COMPONENTS)
        if seen and asks and self.storage.stat(key).version == seen[1]:
            return seen
        document, version = read_document(self.storage, key)
        return self._note(seen, Info.from_document(document, self.storage.url(key)), version)

    def accept(self, document: Document, version: str) -> tuple[Info, str]:
        return self._note(self._seen, Info.from_document(document, self.storage.url(self.key(INFO))), version)

    def put_info(self, info: Info, expect: str | Expect) -> str:
        seen = self._seen
        version = self.storage.put(self.key(INFO), document_bytes(info.to_document()), expect=expect)
        return self._note(seen, info, version)[1]

    def _note(self, before: tuple[Info, str] | None, info: Info, version: str) -> tuple[Info, str]:
        """Remember a commit, unless another thread has seen a later one since this thread saw `before`."""
        if self._seen is before or self._seen is None or self._seen[0].commit <= info.commit:
            self._seen = info, version
        return info, version

    def current(self) -> Info:
        """The current commit of a dataset that is already open."""
        try:
            return self.read_info()[0]
        except FileNotFoundError:
            raise ConflictError(f"The dataset at {self.url} was deleted or moved after it was opened.") from None

    def problems(self) -> list[str]:
        """Read info.json anew, and describe its damage."""
        try:
            self.check_sound(Folder(self.storage, self.path).current())
        except (CorruptionError, FormatError) as error:
            return [str(error)]
        return []

    def check_sound(self, info: Info) -> None:
        if info.fails_checksum():
            raise CorruptionError(
                f"{self.storage.url(self.key(INFO))} fails its checksum, so its counts may be wrong. Restore it from "
                'a copy, or if it was edited on purpose, remove its "checksum".'
            )

    def changed(self, what: str = "shrunk or overwritten") -> ConflictError:
        return ConflictError(
            f"The dataset at {self.url} was {what} after it was opened. "
            "Call refresh() or open it again, and rebuild its views and loaders."
        )
