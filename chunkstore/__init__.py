"""Keep training data as plain Zarr v3, and feed it to a model near memory speed."""

import importlib
from typing import TYPE_CHECKING, Any

from chunkstore.api.array import Array
from chunkstore.api.dataset import Dataset, View
from chunkstore.api.functions import concat, create, delete, from_arrays, from_rows, mix, open
from chunkstore.api.versions import Version
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.errors import (
    ChunkstoreError,
    ChunkstoreWarning,
    ConflictError,
    CorruptionError,
    FormatError,
    ReadOnlyError,
)
from chunkstore.kinds.field import Field
from chunkstore.loading.loader import Loader
from chunkstore.storage.base import Storage
from chunkstore.storage.local import LocalStorage
from chunkstore.storage.memory import MemoryStorage
from chunkstore.tables.history.diff import Diff

if TYPE_CHECKING:
    from chunkstore import packing, records
    from chunkstore.api.convert import convert
    from chunkstore.api.from_arrow import from_arrow
    from chunkstore.api.from_xarray import from_xarray
    from chunkstore.storage.cache import Cache
    from chunkstore.storage.s3 import S3Storage
    from chunkstore.storage.urls import FsspecStorage

__version__ = "0.2.0"

__all__ = [
    "Array",
    "Cache",
    "ChunkstoreError",
    "ChunkstoreWarning",
    "ConflictError",
    "CorruptionError",
    "Dataset",
    "Diff",
    "Field",
    "FormatError",
    "FsspecStorage",
    "Loader",
    "LocalStorage",
    "MemoryStorage",
    "Ragged",
    "ReadOnlyError",
    "S3Storage",
    "Sparse",
    "Storage",
    "Version",
    "View",
    "concat",
    "convert",
    "create",
    "delete",
    "from_arrays",
    "from_arrow",
    "from_rows",
    "from_xarray",
    "mix",
    "open",
    "packing",
    "records",
]

# Imported on first use, to keep `import chunkstore` quick.
_LAZY_MODULES = ("packing", "records")
_LAZY_NAMES = {
    "Cache": "storage.cache",
    "FsspecStorage": "storage.urls",
    "S3Storage": "storage.s3",
    "convert": "api.convert",
    "from_arrow": "api.from_arrow",
    "from_xarray": "api.from_xarray",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _LAZY_MODULES:
            return importlib.import_module(f"chunkstore.{name}")
        if name in _LAZY_NAMES:
            return getattr(importlib.import_module(f"chunkstore.{_LAZY_NAMES[name]}"), name)
        raise AttributeError(f"module 'chunkstore' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
