"""Columns in the types and forms that JAX can hold."""

from typing import Any, NamedTuple

import jax
import numpy as np

from chunkstore.arrays.dtypes import cast_exactly
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.columns.batches import Batch
from chunkstore.columns.sparse import Sparse
from chunkstore.loading.adapting import times_as_counts
from chunkstore.support.warn import warn

_KEEP_64_BITS = 'To keep 64 bits, call jax.config.update("jax_enable_x64", True).'


class BcooArrays(NamedTuple):
    """The arrays of a BCOO, and the shape of one of its rows."""

    values: Values
    indices: Values
    row_shape: Shape


def device_dtype(dtype: DType) -> DType:
    """The type that values of this one have on a device."""
    return jax.dtypes.canonicalize_dtype(times_as_counts(np.empty(0, dtype)).dtype)


class Converter:
    """Unless JAX has 64-bit types enabled, integers are narrowed if none changes, and floats with one warning."""

    def __init__(self, is_batched: bool) -> None:
        self._is_batched = is_batched
        self._warned: set[str] = set()

    def __call__(self, step: Batch) -> Batch:
        """Arrays and `BcooArrays` are for a device. Python values and `Ragged` columns stay on the host."""
        return {name: self._converted(name, column) for name, column in step.items()}

    def _converted(self, name: str, column: Any) -> Any:
        if not isinstance(column, np.ndarray | np.generic | Sparse):
            return column
        if isinstance(column, Sparse):
            values, indices = self._narrowed(name, column.values), self._narrowed(name, column.indices)
            if self._is_batched:
                return _in_rows(column, values, indices)
            return BcooArrays(values, indices, column.shape)
        return column.tolist() if column.dtype == object else self._narrowed(name, np.asarray(column))

    def _narrowed(self, name: str, column: Values) -> Values:
        values: Values = times_as_counts(column)
        dtype = jax.dtypes.canonicalize_dtype(values.dtype)
        if dtype == values.dtype:
            return values
        if dtype.kind in "fc" and name not in self._warned:
            warn(
                f"JAX rounds {name!r} from {values.dtype} to {dtype}. {_KEEP_64_BITS} "
                f"If {dtype} will do, store it so or convert it in a map."
            )
            self._warned.add(name)
        try:
            return cast_exactly(values, dtype, f"{name!r} in JAX")
        except ValueError as error:
            raise ValueError(f"{error} {_KEEP_64_BITS}") from None


def _in_rows(column: Sparse, values: Values, indices: Values) -> BcooArrays:
    """Lay out sparse entries with equal room for each row, so that rows can be sharded.

    The room is a power of two, so that jit sees few shapes. Unused entries point outside the row, where JAX ignores
    them.
    """
    counts, rows, row_shape = column.counts, column.indices[:, 0], column.shape[1:]
    room = 1 << max(0, int(counts.max()) - 1).bit_length()
    places = rows, np.arange(len(rows)) - offsets_of(counts)[rows]
    padded = np.zeros((len(column), room), values.dtype)
    padded_indices = np.full((len(column), room, len(row_shape)), row_shape, indices.dtype)
    padded[places], padded_indices[places] = values, indices[:, 1:]
    return BcooArrays(padded, padded_indices, row_shape)
