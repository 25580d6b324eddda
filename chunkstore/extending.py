"""What another package needs to add a kind, an importer or a storage. docs/extending.md shows each."""

from chunkstore.importers.base import Contents, Part, Request
from chunkstore.importers.files import File
from chunkstore.kinds.encoded import MediaKind
from chunkstore.kinds.numbers import checked_row
from chunkstore.kinds.value import ValueKind
from chunkstore.storage.base import Blob, Expect, Stat, Storage, VersionMismatchError, check_expectation

__all__ = [
    "Blob",
    "Contents",
    "Expect",
    "File",
    "MediaKind",
    "Part",
    "Request",
    "Stat",
    "Storage",
    "ValueKind",
    "VersionMismatchError",
    "check_expectation",
    "checked_row",
]
