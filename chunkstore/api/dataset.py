"""View and Dataset. They share a module because each makes the other."""

import copy
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from chunkstore.api.array import VIEW_IS_READ_ONLY, Array, checked_storage, is_writable
from chunkstore.api.attrs import Attrs
from chunkstore.api.changing import Changing
from chunkstore.api.choosing import Choosing
from chunkstore.api.cutting import Cutting
from chunkstore.api.indexing import shared_prefix
from chunkstore.api.saving import save
from chunkstore.api.transforming import Transforming
from chunkstore.api.versions import Versioned
from chunkstore.errors import ReadOnlyError
from chunkstore.storage.base import CacheOption, Storage
from chunkstore.storage.urls import Url
from chunkstore.support.progress import Progress
from chunkstore.tables.folder import TIMEOUT, Folder
from chunkstore.tables.history.pinning import pinned
from chunkstore.tables.source import Source
from chunkstore.writing.store import Store


class DatasetOrView(Choosing["View"], Transforming["View"], Cutting["View"]):
    """Every call that works on both a dataset and a view."""

    def _view(self, source: Source) -> "View":
        return View(source)

    def save(
        self,
        url: Url,
        *,
        compress: Any = None,
        compresslevel: float | None = None,
        shuffle: bool = False,
        seed: int = 0,
        overwrite: bool = False,
        history: bool = False,
        progress: Progress = None,
        storage_options: Mapping[str, Any] | None = None,
        executor: Any = None,
    ) -> "Dataset":
        """Write these rows as a new dataset, in bounded memory. A failure leaves nothing behind.

        Components keep their compression unless `compress` (one codec, or a dict by name) says otherwise. With
        an `executor` (any concurrent.futures.Executor, or a Dask client), its workers read, transform and write.
        """
        options = compress, compresslevel, shuffle, seed, overwrite, history, progress, storage_options, executor
        return dataset_of(save(self.source, url, *options))


class View(DatasetOrView):
    """Rows that are derived from a dataset as they are read. Nothing is copied, and nothing can be written."""

    def __init__(self, source: Source) -> None:
        if not isinstance(source, Source):
            raise TypeError("A View is not built by hand. Call select(), take() or another method of a dataset.")
        self._source = source

    @property
    def source(self) -> Source:
        return self._source

    @property
    def attrs(self) -> Mapping[str, Any]:
        """A read-only copy of the dataset's. Of joined datasets, it has what none of them contradicts."""
        return MappingProxyType(copy.deepcopy(self._source.attrs_of(None)))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ReadOnlyError(VIEW_IS_READ_ONLY)

    def __repr__(self) -> str:
        return f"<View {self._summary()}>"


class Dataset(DatasetOrView, Changing, Versioned):
    """Named, chunked arrays, described by `path/info.json` on a storage.

    Its length changes only with its own writes and with `refresh`. `timeout` is how many seconds a write waits for
    another writer. It can be pickled, used after a fork, and shared between threads.
    """

    def __init__(
        self,
        path: str,
        storage: Storage,
        mode: str = "r+",
        *,
        cache: CacheOption = None,
        timeout: float = TIMEOUT,
        version: int | str | None = None,
    ) -> None:
        folder = Folder(checked_storage(storage, "Dataset").with_cache(cache), path, timeout)
        if version is not None and is_writable(mode):
            raise ValueError('A version can only be read. Open it with mode="r", or restore() it to write to it.')
        store = Store(folder, is_writable(mode))
        if version is not None:
            table = pinned(store.table.catalog, store.table.info, version)
            store = Store(folder, False, (table.catalog, table.info))
        self._attach(store)

    @property
    def url(self) -> str:
        return self._store.folder.url

    @property
    def paths(self) -> dict[str, str]:
        """Each component's folder."""
        return {name: self.source.info.paths[name] for name in self.keys()}

    @property
    def chunks(self) -> dict[str, tuple[int | None, ...]]:
        return self._each(lambda array: array.chunk)

    @property
    def chunk(self) -> tuple[int, ...]:
        """The longest leading tuple that all components' chunks share."""
        return shared_prefix(list(self.chunks.values()))

    @property
    def compress(self) -> dict[str, Any]:
        return self._each(lambda array: array.compress)

    @property
    def compresslevel(self) -> dict[str, float]:
        return self._each(lambda array: array.compresslevel)

    @property
    def attrs(self) -> Attrs:
        return Attrs(self._store)

    def _array(self, name: str) -> Array:
        return Array._of(self._store, self._assigner, name)

    def _reads_together(self, item: Any) -> bool:
        return isinstance(item, list | np.ndarray) and np.ndim(item) == 1 and self._has_rows()

    def _has_rows(self) -> bool:
        return not self._store.table.catalog.is_foreign

    def _selectable(self, names: Sequence[str]) -> Source:
        return self.source.aligned_with(names)

    def __repr__(self) -> str:
        version = "" if self.version is None else f" version {self.version},"
        return f"<Dataset {self.url!r}{version} {self._summary()}>"


def dataset_of(store: Store) -> Dataset:
    return Dataset.__new__(Dataset)._attach(store)
