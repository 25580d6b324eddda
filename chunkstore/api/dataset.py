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
        """Store these rows as a new dataset, in bounded memory, and return it open for writing.

        Attributes are kept, and encoded files are copied untouched. A failure leaves nothing behind.

        Args:
            url: Where to write the dataset: a path, a URL or a `Storage`.
            compress: A codec for all components, or a dict of codecs by name. By default each keeps its own.
            compresslevel: From 0 (fastest) to 1 (smallest) across the codec's range. For JPEG it is the quality.
            shuffle: Write the rows in the loader's shuffled order. This works on data larger than memory.
            seed: Fixes that order, and the draws of any random view.
            overwrite: Replace a dataset that is already there.
            history: Keep every later change as a version. See `Dataset.keep_history`.
            progress: True shows a bar, False shows none, and None shows one on a terminal. A function is called with
                the number of rows written and their total, which may be None.
            storage_options: Options for the URL's storage, such as credentials or an endpoint.
            executor: A `concurrent.futures.Executor` or a Dask client whose workers do the reading and writing.

        Raises:
            FileExistsError: `url` holds a dataset and `overwrite` is False, or it holds other files.
            ValueError: `url` is, holds or lies inside a dataset that these rows are read from. Only a dataset that
                keeps its history can be overwritten with its own rows.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(100)})
            >>> small = ds.take(3).save("small", compress="zstd")
            >>> small["x", :], small.compress
            (array([0, 1, 2]), {'x': 'zstd'})
        """
        options = compress, compresslevel, shuffle, seed, overwrite, history, progress, storage_options, executor
        return dataset_of(save(self.source, url, *options))


class View(DatasetOrView):
    """Rows that are derived from a dataset as they are read. Nothing is copied, and nothing can be written.

    `select`, `filter`, `map`, `concat` and their like return one. It is indexed, iterated, loaded, exported and saved
    as a `Dataset` is, and makes further views with the same calls. It keeps the rows that its dataset had when it was
    made, and reads their current values. It can be pickled if its functions can.

    Args:
        source: For the library's own use. Get a view from a call on a dataset.

    Raises:
        TypeError: It is built by hand.
        ReadOnlyError: It is assigned to.

    Examples:
        >>> ds = cs.from_arrays("data", {"x": np.arange(10), "y": np.zeros(10)})
        >>> ds.select("x").take(3)
        <View 'x': (3,) int64>
    """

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
    """Named arrays with the same number of rows, stored in one folder. Each array is a *component*.

    `open`, `create`, `from_arrays` and their like return one. Index it as you would NumPy arrays, to read or to write:

    - `ds["x"]` is the component, an `Array`.
    - `ds["x", i]` indexes one component.
    - `ds[i]` indexes all of them, and gives a dict.

    `len(ds)` is the number of rows, which changes only with this object's own writes and with `refresh`. Iterating
    gives each row as a dict. A dataset can be pickled, used after a fork and shared between threads.

    Args:
        path: The dataset's folder, below the root of `storage`. It may be empty.
        storage: The `Storage` that holds it.
        mode: `"r"` to read, or `"r+"` to read and write.
        cache: For remote data: a folder or a `Cache` to keep what is read. With None, loaders use a temporary one. With
            False, nothing is kept on disk.
        timeout: How many seconds a write waits for another writer.
        version: A version's number or tag. The dataset is then read-only, and stays at that version.

    Raises:
        FileNotFoundError: There is no dataset at `path`.
        FormatError: The metadata is damaged, unsafe, or from a newer release.
        TypeError: `storage` is not a `Storage`. For a path or a URL, use `open`.
        ValueError: `mode` is neither of the two, or `version` is not kept or is given with `"r+"`.

    Examples:
        >>> ds = cs.from_arrays("points", {"xy": np.zeros((4, 2)), "label": [0, 1, 1, 0]})
        >>> ds["xy", 1] = [3, 4]
        >>> cs.Dataset("points", cs.LocalStorage("."))[1]
        {'xy': array([3., 4.]), 'label': np.int64(1)}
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
        """Where the dataset is, with no secret in it."""
        return self._store.folder.url

    @property
    def paths(self) -> dict[str, str]:
        """Each component's folder inside the dataset's, by name."""
        return {name: self.source.info.paths[name] for name in self.keys()}

    @property
    def chunks(self) -> dict[str, tuple[int | None, ...]]:
        """The shape of each component's chunks, by name, with the row axis first."""
        return self._each(lambda array: array.chunk)

    @property
    def chunk(self) -> tuple[int, ...]:
        """The longest leading tuple that all components' chunks share."""
        return shared_prefix(list(self.chunks.values()))

    @property
    def compress(self) -> dict[str, Any]:
        """Each component's codec, or None, by name."""
        return self._each(lambda array: array.compress)

    @property
    def compresslevel(self) -> dict[str, float]:
        """Each component's compression level, from 0 to 1, by name."""
        return self._each(lambda array: array.compresslevel)

    @property
    def attrs(self) -> Attrs:
        """The dataset's attributes, as a dict of JSON values. An assignment is stored at once; a read gives a copy."""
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
