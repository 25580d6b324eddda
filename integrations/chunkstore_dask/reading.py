"""A component as a Dask array."""

import secrets
import weakref
from typing import Any

import numpy as np

from chunkstore.api.array import ViewArray
from chunkstore.columns.sparse import Sparse
from chunkstore.support.extras import require
from chunkstore.tables.source import Source

dask_array = require("dask.array", "dask")

_COMPUTED_ROWS = 1024
_TEXT_BYTES = 32 << 20

_readers: "weakref.WeakValueDictionary[str, _ArrayProxy]" = weakref.WeakValueDictionary()


class _ArrayProxy:
    """What Dask is given in place of the component, so that it cannot mistake that for an array to read whole."""

    def __init__(self, array: ViewArray, dtype: np.dtype[Any]) -> None:
        self.array, self.ndim, self.dtype = array, array.ndim, dtype
        self.shape = tuple(n or 0 for n in array.shape)

    def __getitem__(self, key: Any) -> Any:
        values = self.array[key]
        values = values.to_dense() if isinstance(values, Sparse) else values
        if self.dtype == object or not self.array.field.nullable:
            return values
        # Dask may pick one row, which would read as None.
        shape = np.broadcast_to(False, self.shape)[key].shape
        return np.ma.MaskedArray(np.zeros(shape, self.dtype), True) if values is None else np.ma.asarray(values)


def to_dask(array: ViewArray, chunks: Any = None) -> Any:
    """A lazy Dask array of one component. Text and bytes become objects, and sparse rows dense.

    Args:
        array: A component of a dataset or a view, such as `ds["x"]`.
        chunks: The Dask array's chunks, in any form that Dask takes. By default each is several whole stored chunks.

    Raises:
        TypeError: `array` is not a component.
        ValueError: Its rows vary in shape.

    Examples:
        >>> import chunkstore_dask
        >>> ds = cs.from_arrays("data", {"x": np.arange(10)})
        >>> chunkstore_dask.to_dask(ds["x"], chunks=5).chunks
        ((5, 5),)
    """
    if not isinstance(array, ViewArray):
        raise TypeError(f'to_dask() takes one component, such as ds["x"], not {array!r:.80}.')
    if None in array.shape:
        raise ValueError(
            f"A Dask array needs rows of one shape, but those of {array.name!r} are {array.field.shape}. "
            "Give them one with map() or resize_images(), or join them with flatten()."
        )
    is_text = array.field.handler.holds_objects or array.dtype.kind in "OUST"
    reader = _ArrayProxy(array, np.dtype(object) if is_text else array.dtype)
    # The values may be assigned to, so two arrays of one component must not share their results.
    name = f"chunkstore-{secrets.token_hex(16)}"
    _readers[name] = reader
    chunks = _default_chunks(reader) if chunks is None else chunks
    meta = np.empty((0,) * reader.ndim, reader.dtype)
    meta = np.ma.asarray(meta) if array.field.nullable and not is_text else meta
    return dask_array.from_array(reader, chunks, name=name, fancy=False, asarray=False, meta=meta)


def sources_under(array: Any) -> list[Source]:
    """The sources of the `to_dask` arrays, made in this process, that a Dask array is computed from."""
    return [reader.array.source for name in array.dask.layers if (reader := _readers.get(name))]


def _default_chunks(reader: _ArrayProxy) -> Any:
    """Dask's usual size, in whole stored chunks. Rows that are decoded or computed make smaller tasks."""
    array, others = reader.array, (-1,) * (reader.ndim - 1)
    if not reader.ndim or 0 in reader.shape:
        return -1
    source = array.source
    if reader.dtype == object:
        return (max(1, int(_TEXT_BYTES / max(source.row_bytes, 64))), *others)
    stored = getattr(array, "chunk", None) or (max(table.block_rows for table in source.tables()), *reader.shape[1:])
    if array.field.handler.is_fixed and not source.computes([array.name]):
        # Dask rounds to whole chunks only along some axes, so the multiples are worked out on the grid of chunks.
        grid = tuple(-(-n // size) for n, size in zip(reader.shape, stored, strict=True))
        chunk = np.dtype((np.void, int(np.prod(stored)) * reader.dtype.itemsize))
        counts = dask_array.core.normalize_chunks("auto", grid, dtype=chunk)
        return tuple(count[0] * size for count, size in zip(counts, stored, strict=True))
    most = dask_array.core.normalize_chunks(("auto", *others), reader.shape, dtype=reader.dtype)[0][0]
    return (min(most, _COMPUTED_ROWS), *others)
