"""Finding the groups and arrays of another writer's Zarr store."""

from collections.abc import Iterator

from chunkstore.arrays.documents import Document, read_document
from chunkstore.errors import FormatError
from chunkstore.storage.base import Storage, checked_key, join
from chunkstore.tables.folder import METADATA

_MAX_DEPTH = 32


def is_array(document: Document) -> bool:
    return "shape" in document


class ZarrNodes:
    """Reads a store's metadata.

    A bucket that cannot be listed denies access to missing objects, as to forbidden ones.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._hides_missing = False

    def at(self, path: str) -> Document | None:
        """The metadata of the array or the group at `path`."""
        refusal = None
        for name in (METADATA, ".zarray", ".zgroup"):
            try:
                document = read_document(self.storage, join(path, name))[0]
            except FileNotFoundError:
                continue
            except PermissionError as error:
                if not self.storage.remote:
                    raise
                refusal = refusal or error
            else:
                self._hides_missing |= refusal is not None
                return document
        if refusal:
            raise refusal
        return None

    def attributes(self, path: str, document: Document) -> Document:
        found = (
            self._optional(join(path, ".zattrs")) if document.get("zarr_format") == 2 else document.get("attributes")
        )
        return dict(found) if isinstance(found, dict) else {}

    def arrays(self, path: str, root: Document) -> list[str]:
        """The paths of the arrays below a group. Consolidated metadata serves where the storage cannot list."""
        url = self.storage.url(path)
        if self.storage.remote:
            is_v2 = root.get("zarr_format") == 2
            consolidated = self._optional(join(path, ".zmetadata")) if is_v2 else root.get("consolidated_metadata")
            try:
                members = consolidated["metadata"] if consolidated else {}
                names = [
                    checked_key(key.removesuffix("/.zarray"))
                    for key, node in members.items()
                    if (key.endswith("/.zarray") if is_v2 else is_array(node))
                ]
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                raise FormatError(f"The consolidated metadata of {url} is damaged: {error}") from None
            if names:
                return sorted(names)
        return list(self.walk(path))

    def walk(self, root: str, below: str = "") -> Iterator[str]:
        """The paths of the arrays below a group, by listing it."""
        url = self.storage.url(root)
        if below.count("/") > _MAX_DEPTH:
            raise FormatError(f"The groups in {url} are nested over {_MAX_DEPTH} deep. Does a link loop?")
        try:
            children = sorted(self.storage.children(join(root, below)))
        except PermissionError as error:
            raise PermissionError(
                f"The Zarr group at {url} may be read but not listed, so its arrays cannot be found. Open each by its "
                "own URL, or have its owner run zarr.consolidate_metadata."
            ) from error
        for child in children:
            name = join(below, child)
            node = None if child.startswith(".") or child == METADATA else self.at(join(root, name))
            if node is not None:
                yield from [name] if is_array(node) else self.walk(root, name)

    def _optional(self, key: str) -> Document | None:
        try:
            return read_document(self.storage, key)[0]
        except FileNotFoundError:
            return None
        except PermissionError:
            if self._hides_missing:
                return None
            raise
