"""One component, indexed as a NumPy array is."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from chunkstore.api.attrs import Attrs
from chunkstore.arrays.dtypes import dtype_name
from chunkstore.arrays.types import DType, Values
from chunkstore.columns.batches import object_array
from chunkstore.columns.nulls import is_masked
from chunkstore.errors import ReadOnlyError
from chunkstore.kinds.field import Field
from chunkstore.storage.base import Storage
from chunkstore.support.extras import require
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.folder import Folder
from chunkstore.tables.row_index import split_key
from chunkstore.tables.source import Source
from chunkstore.views.derived import Select
from chunkstore.writing.assigner import Assigner
from chunkstore.writing.store import Store, open_array

VIEW_IS_READ_ONLY = "A view is read-only. Assign to the dataset, at the rows that with_index() gives."


class ViewArray:
    """One component of a view. It reads nothing until it is indexed."""

    def __init__(self, source: Source, name: str) -> None:
        source.check_names([name])
        self._view, self.name = source, name

    @property
    def source(self) -> Source:
        """The rows behind this array, with it as their only component."""
        return Select(self._view, [self.name])

    @property
    def field(self) -> Field:
        return self._view.fields[self.name]

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The rows, then a row's shape, with None for each axis that varies."""
        return (len(self._view), *self.field.shape)

    @property
    def ndim(self) -> int:
        """The number of axes, the row axis included."""
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        """For text and bytes it is `np.dtype(str)` and `np.dtype(bytes)`, which equal `str` and `bytes`."""
        return self.field.dtype

    @property
    def classes(self) -> list[str] | None:
        """The names of the numbers 0, 1, 2 and so on, or None if the component has no classes."""
        return self.field.classes and list(self.field.classes)

    @property
    def dims(self) -> tuple[str | None, ...] | None:
        """A name for each axis, the rows' included."""
        return self._view.dims_of(self.name)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """A read-only copy. Of joined datasets, it has what none of them contradicts."""
        return MappingProxyType(copy.deepcopy(self._view.attrs_of(self.name)))

    @property
    def encoded(self) -> "Encoded":
        """The stored files of images, audio or video: `array.encoded[i]`."""
        if not self.field.handler.is_media:
            raise AttributeError(
                f"Only jpeg, png, audio and video have encoded bytes, and {self.name!r} is {self.field}."
            )
        return Encoded(self.source, self.name)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name!r} has no axes, and so no length. Read it with [()].")
        return self.shape[0] or 0

    def __getitem__(self, key: Any) -> Any:
        return self._view.index(self.name, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ReadOnlyError(VIEW_IS_READ_ONLY)

    def __iter__(self) -> Iterator[Any]:
        return (row[self.name] for row in self.source.iterate())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        if copy is False:
            raise ValueError(f"{self.name!r} is stored, so it cannot become an array without a copy.")
        values = self[...].to_dense() if self.field.sparse else self[...]
        if is_masked(values) and values.mask.any():
            raise ValueError(
                f"{self.name!r} has nulls, which a plain array cannot hold. Read it with [:] for a masked array."
            )
        return np.asarray(values, dtype)

    def __eq__(self, other: object) -> bool:
        """A plain False would pass for a mask, and `ds["x", ds["y"] != 3] = 0` would write every row."""
        if other is not self and (isinstance(other, ViewArray | list | tuple) or np.isscalar(other)):
            raise TypeError(
                f"{self.name!r} is stored, so its values must be read to be compared: use ds[{self.name!r}][:]. "
                "To choose rows in bounded memory, use filter()."
            )
        return NotImplemented

    __hash__ = object.__hash__

    def to_dask(self, chunks: Any = None) -> Any:
        """A lazy Dask array of this component. Text and bytes become objects, and sparse rows dense.

        Args:
            chunks: The Dask array's chunks, in any form that Dask takes. By default each is several whole stored
                chunks.

        Raises:
            ValueError: The rows vary in shape.
            ImportError: The extra `dask` is not installed.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": np.arange(10)})
            >>> int(ds["x"].to_dask().sum())
            45
        """
        return require("chunkstore_dask", "dask").to_dask(self, chunks)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}: {self.shape} {self._type_text()}>"

    def _type_text(self) -> str:
        field = self.field
        named = dtype_name(self.dtype) if field.handler.dtype is None else field.type_name
        return named + " or None" * field.nullable


class Array(ViewArray):
    """One stored component, as `ds["x"]` gives it. It reads nothing until it is indexed.

    Indexing, to read or to write, means what it means in NumPy, and a read returns your own copy. It has no arithmetic,
    so read it first, as in `ds["x"][:] == 3`. A view's components are the same, but read-only and without `chunk`,
    `compress`, `compresslevel`, `fill` and `add_classes`.

    Args:
        path: The folder of a dataset's component, or of any Zarr array, below the root of `storage`.
        storage: The `Storage` that holds it.
        mode: `"r"` to read, or `"r+"` to read and write.

    Raises:
        FileNotFoundError: There is no array at `path`.
        TypeError: `storage` is not a `Storage`.
        ValueError: `mode` is neither of the two.

    Examples:
        >>> ds = cs.from_arrays("data", {"x": np.arange(6).reshape(3, 2)})
        >>> ds["x"][1:, 0]
        array([2, 4])
        >>> cs.Array("data/x", cs.LocalStorage(".")).shape
        (3, 2)
    """

    def __init__(self, path: str, storage: Storage, mode: str = "r+") -> None:
        store, self.name = open_array(Folder(checked_storage(storage, "Array"), path), is_writable(mode))
        self._store, self._assigner = store, Assigner(store)

    @classmethod
    def _of(cls, store: Store, assigner: Assigner, name: str) -> "Array":
        store.table.check_names([name])
        array = cls.__new__(cls)
        array._store, array._assigner, array.name = store, assigner, name
        return array

    @property
    def _view(self) -> Source:  # type: ignore[override]
        return self._store.table

    @property
    def source(self) -> Source:
        return Select(self._store.table.aligned_with([self.name]), [self.name])

    @property
    def field(self) -> Field:
        """The component's `Field`."""
        return self._store.table.component(self.name).field

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The number of rows, then a row's shape, with None for each axis that varies."""
        return self._store.table.shape_of(self.name)

    @property
    def dtype(self) -> DType:
        """The NumPy type of the values. For text and bytes it equals `str` and `bytes`."""
        return self._store.table.component(self.name).dtype

    @property
    def chunk(self) -> tuple[int | None, ...]:
        """The shape of a chunk, with the row axis first."""
        return self._store.table.component(self.name).chunk

    @property
    def compress(self) -> Any:
        """The codec, or None."""
        return self.field.compress

    @property
    def compresslevel(self) -> float:
        """The compression level, from 0 to 1 across the codec's range."""
        return self.field.compresslevel

    @property
    def fill(self) -> Any:
        """What an unwritten value reads as. None where rows vary, since an unwritten row is then empty."""
        array = self._store.table.component(self.name).arrays.get("")
        return array and array.reader.fill[()]

    @property
    def attrs(self) -> Attrs:
        """The component's attributes, a dict of JSON values. An assignment is stored at once; a read gives a copy."""
        return Attrs(self._store, self.name)

    def add_classes(self, names: Sequence[str]) -> None:
        """Name more classes. Those that are new come after the present ones, whose numbers stay.

        Args:
            names: Class names. Any that the component has already are passed over.

        Raises:
            ValueError: A name is not text, or the component's type is not an integer that can number that many classes.
            ReadOnlyError: The dataset is not open for writing.

        Examples:
            >>> ds = cs.create("pets", {"label": cs.Field((), "uint8", classes=["cat", "dog"])})
            >>> ds["label"].add_classes(["dog", "fox"])
            >>> ds["label"].classes
            ['cat', 'dog', 'fox']
        """
        self._store.add_classes(self.name, names)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._assigner.assign(key, {self.name: value})


class Encoded:
    """Encoded images: one row is `bytes`, and several are an object array of them."""

    def __init__(self, source: Source, name: str) -> None:
        self._source, self._name = source, name

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, key: Any) -> Any:
        rows, is_single, inside = split_key(key, len(self), 1)
        if inside:
            raise IndexError("encoded takes one index, for the rows.")
        column = self._source.read(rows, [self._name], ReadOptions().with_encoded([self._name]))[self._name]
        items = object_array([None if row is None else row.tobytes() for row in column])
        return items[0] if is_single else items


def checked_storage(storage: Storage, caller: str) -> Storage:
    if not isinstance(storage, Storage):
        raise TypeError(f"{caller}() needs a Storage, not {storage!r:.80}. To open a path or a URL, use open().")
    return storage


def is_writable(mode: str) -> bool:
    if mode not in ("r", "r+"):
        raise ValueError(f'mode must be "r" or "r+", not {mode!r}. Use create() or from_arrays() for a new dataset.')
    return mode == "r+"
