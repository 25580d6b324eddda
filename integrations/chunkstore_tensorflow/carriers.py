"""How a column of several steps crosses from NumPy to TensorFlow: as a few plain arrays, sliced on the other side."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Values
from chunkstore.columns.batches import object_array
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field
from chunkstore.loading.adapting import times_as_counts


class Carrier(ABC):
    """`batch` is the static shape that leads a row's in each element: (), (None,) or (batch_size,).

    `lead` is the number of elements and, for batches, the rows in each.
    """

    def __init__(self, field: Field, batch: tuple[int | None, ...]) -> None:
        self._field, self._batch = field, batch
        is_text = field.handler.holds_objects
        self._dtype = tf.string if is_text else tf.as_dtype(times_as_counts(np.empty(0, field.dtype)).dtype)

    @property
    @abstractmethod
    def specs(self) -> list[Any]:
        """A TensorSpec for each array that crosses."""

    @abstractmethod
    def pack(self, column: Any, lead: tuple[int, ...]) -> list[Values]: ...

    @abstractmethod
    def unpack(self, parts: Sequence[Any], lead: Sequence[Any]) -> Any:
        """Tensors whose first axis runs over the elements."""

    def finish(self, element: Any) -> Any:
        """What the user gets for one slice of those."""
        return element


class DenseCarrier(Carrier):
    @property
    def specs(self) -> list[Any]:
        return [tf.TensorSpec((None, *self._batch, *self._field.shape), self._dtype)]

    def pack(self, column: Values, lead: tuple[int, ...]) -> list[Values]:
        return [times_as_counts(column).reshape(lead + column.shape[1:])]

    def unpack(self, parts: Sequence[Any], lead: Sequence[Any]) -> Any:
        return parts[0]


class NestedCarrier(DenseCarrier):
    """Lists and dicts, as JSON text."""

    def pack(self, column: Values, lead: tuple[int, ...]) -> list[Values]:
        field = self._field
        texts = object_array([field.handler.as_text(field, value) for value in column.flat])
        return super().pack(texts.reshape(column.shape), lead)


class SparseCarrier(Carrier):
    @property
    def specs(self) -> list[Any]:
        axes = 1 + len(self._batch) + len(self._field.shape)
        return [tf.TensorSpec((None, axes), tf.int64), tf.TensorSpec((None,), self._dtype)]

    def pack(self, column: Sparse, lead: tuple[int, ...]) -> list[Values]:
        indices = column.indices
        if self._batch:
            indices = np.column_stack([*np.divmod(indices[:, 0], lead[1]), indices[:, 1:]])
        return [indices, times_as_counts(column.values)]

    def unpack(self, parts: Sequence[Any], lead: Sequence[Any]) -> Any:
        return tf.SparseTensor(*parts, [*lead, *self._field.shape])


class RaggedCarrier(Carrier):
    """Batches as RaggedTensors, which are partitioned down to the last axis that varies."""

    @property
    def _depth(self) -> int:
        return 1 + max(axis for axis, size in enumerate(self._field.shape) if size is None)

    @property
    def specs(self) -> list[Any]:
        values = tf.TensorSpec((None, *self._field.shape[self._depth :]), self._dtype)
        return [values, *[tf.TensorSpec((None,), tf.int64)] * self._depth]

    def pack(self, column: Ragged, lead: tuple[int, ...]) -> list[Values]:
        shapes = column.shapes
        splits = [offsets_of(np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))) for axis in range(self._depth)]
        values = times_as_counts(column.values).reshape(splits[-1][-1], *self._field.least_shape[self._depth :])
        return [values, *splits]

    def unpack(self, parts: Sequence[Any], lead: Sequence[Any]) -> Any:
        tensor, *all_splits = parts
        for size, splits in reversed(list(zip(self._field.shape, all_splits, strict=False))):
            if size is None:
                tensor = tf.RaggedTensor.from_row_splits(tensor, splits, validate=False)
            else:
                tensor = _in_rows_of(tensor, size, tf.size(splits, tf.int64) - 1)
        return _in_rows_of(tensor, lead[1], lead[0])


class ReshapingCarrier(Carrier):
    """Dense elements of differing shapes: ragged rows, or padded batches. Each is one row of the Ragged it is given."""

    @property
    def specs(self) -> list[Any]:
        shapes = tf.TensorSpec((None, len(self._batch) + len(self._field.shape)), tf.int64)
        return [tf.TensorSpec((None,), self._dtype), tf.TensorSpec((None,), tf.int64), shapes]

    def pack(self, column: Ragged, lead: tuple[int, ...]) -> list[Values]:
        return [times_as_counts(column.values), column.offsets, column.shapes]

    def unpack(self, parts: Sequence[Any], lead: Sequence[Any]) -> Any:
        values, offsets, shapes = parts
        return tf.RaggedTensor.from_row_splits(values, offsets, validate=False), shapes

    def finish(self, element: Any) -> Any:
        return tf.ensure_shape(tf.reshape(*element), self._batch + self._field.shape)


def carrier_of(field: Field, batch: tuple[int | None, ...], is_padded: bool) -> Carrier:
    if field.sparse:
        return SparseCarrier(field, batch)
    if field.dtype == object:
        return NestedCarrier(field, batch)
    if not field.varies:
        return DenseCarrier(field, batch)
    return RaggedCarrier(field, batch) if batch and not is_padded else ReshapingCarrier(field, batch)


def _in_rows_of(values: Any, size: Any, rows: Any) -> Any:
    return tf.RaggedTensor.from_uniform_row_length(values, tf.cast(size, tf.int64), rows, validate=False)
