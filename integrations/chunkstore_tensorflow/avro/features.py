"""The kinds of feature: how each turns what its keys find into arrays, and those arrays into a tensor."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from chunkstore_tensorflow.avro.keys import TEXT_KINDS, Found, Key
from chunkstore_tensorflow.avro.schema import Type

_DTYPES = {"boolean": tf.bool, "int": tf.int32, "long": tf.int64, "float": tf.float32, "double": tf.float64}
_DTYPES |= dict.fromkeys(TEXT_KINDS, tf.string)


class VarLenFeatureWithRank(NamedTuple):
    """A `tf.io.VarLenFeature` whose number of axes is checked.

    Attributes:
        dtype: The TensorFlow type of the values.
        rank: The number of axes that the feature has within one record.

    Examples:
        >>> import tensorflow as tf
        >>> from chunkstore_tensorflow import VarLenFeatureWithRank
        >>> VarLenFeatureWithRank(tf.int32, rank=2)
        VarLenFeatureWithRank(dtype=tf.int32, rank=2)
    """

    dtype: Any
    rank: int = 1


def column_for(name: str, feature: Any, root: Type) -> "DenseColumn | VarLenColumn":
    """Raises ValueError where the feature does not fit the schema."""
    if isinstance(feature, tf.io.FixedLenFeature):
        return DenseColumn(name, feature, root)
    if isinstance(feature, tf.io.SparseFeature):
        return SparseColumn(name, feature, root)
    if isinstance(feature, tf.io.VarLenFeature | VarLenFeatureWithRank):
        return VarLenColumn(name, feature, root)
    raise ValueError(f"{feature!r} is not a FixedLenFeature, VarLenFeature, VarLenFeatureWithRank or SparseFeature")


class DenseColumn:
    def __init__(self, name: str, feature: Any, root: Type) -> None:
        self._key = _typed_key(name, feature.dtype, root)
        self.dtypes = [_DTYPES[self._key.kind]]
        shape, rank = tf.TensorShape(feature.shape).as_list(), self._key.rank
        if len(shape) == rank + 1 and shape[0] is None and rank:  # tensorflow-io lets a shape name the batch's axis
            shape = shape[1:]
        if len(shape) < rank or any(size != 1 for size in shape[rank:]):
            raise ValueError(f"its values have {rank} axes in a record, which does not fit the shape {shape}")
        self._shape: list[int | None] = shape
        self._default = None if feature.default_value is None else self._shaped_default(feature.default_value)

    def _shaped_default(self, value: Any) -> NDArray[Any]:
        """One value fills any shape; several fix the shape."""
        try:
            with tf.init_scope():
                default = np.array(tf.convert_to_tensor(value, self.dtypes[0]), self.dtypes[0].as_numpy_dtype)
        except (TypeError, ValueError):
            raise ValueError(f"default_value must be a constant of type {self.dtypes[0].name}, not {value!r}") from None
        if default.size == 1:
            return default.reshape(())
        if tf.TensorShape(self._shape).num_elements() == default.size:
            return default.reshape(tf.TensorShape(self._shape).as_list())
        if not tf.TensorShape(self._shape).is_compatible_with(default.shape):
            raise ValueError(f"default_value has the shape {list(default.shape)}, not {self._shape}")
        self._shape = list(default.shape)
        return default

    def arrays(self, records: list[Any]) -> list[NDArray[Any]]:
        found = self._key.find(records).present()
        needed = [*found.shape[1:], *[1] * (len(self._shape) - self._key.rank)]
        shape = [need if size is None else size for size, need in zip(self._shape, needed, strict=True)]
        if any(need > size for size, need in zip(shape, needed, strict=True)):
            raise ValueError(f"the batch needs the shape {needed}, which is larger than {self._shape}")
        values = _array(found, self.dtypes[0])
        if len(values) == len(records) * math.prod(shape):
            return [values.reshape(len(records), *shape)]
        if self._default is None:
            row = np.bincount(found.places[:, 0], minlength=len(records)).argmin()
            raise ValueError(
                f"record {row} of the batch has a null, or too few values for the shape {shape}. "
                "Give the feature a default_value, or make it a VarLenFeature"
            )
        dense = np.empty((len(records), *shape), values.dtype)
        dense[...] = self._default
        dense.reshape(dense.shape[: 1 + self._key.rank])[tuple(found.places.T)] = values
        return [dense]

    def tensor(self, parts: Sequence[Any], rows: int | None) -> Any:
        return tf.ensure_shape(parts[0], [rows, *self._shape])


class VarLenColumn:
    """Each value at its place in the record's arrays. Nulls are left out."""

    def __init__(self, name: str, feature: Any, root: Type) -> None:
        self._key = _typed_key(name, feature.dtype, root)
        self.dtypes = [tf.int64, _DTYPES[self._key.kind], tf.int64]
        self._axes = 1 + max(self._key.rank, 1)
        if isinstance(feature, VarLenFeatureWithRank) and feature.rank != self._axes - 1:
            raise ValueError(f"its values have the rank {self._axes - 1}, not {feature.rank}")

    def arrays(self, records: list[Any]) -> list[NDArray[Any]]:
        found = self._key.find(records).present()
        places, shape = found.places, found.shape
        if not self._key.rank:
            places, shape = np.pad(places, [(0, 0), (0, 1)]), (*shape, min(len(places), 1))
        return [places, _array(found, self.dtypes[1]), np.array(shape, np.int64)]

    def tensor(self, parts: Sequence[Any], rows: int | None) -> Any:
        shapes = [None, self._axes], [None], [self._axes]
        return tf.SparseTensor(*map(tf.ensure_shape, parts, shapes))


class SparseColumn(VarLenColumn):
    """Each value at the place that the record's own indices give."""

    def __init__(self, name: str, feature: Any, root: Type) -> None:
        def path(key: str) -> str:
            return key[1:] if key.startswith("@") else f"{name}[*].{key}"

        super().__init__(path(feature.value_key), feature, root)
        index_keys = [feature.index_key] if isinstance(feature.index_key, str) else feature.index_key
        self._index_keys = [Key(path(key), root) for key in index_keys]
        self._sizes: list[int] = np.ravel(feature.size).tolist()
        self._is_sorted = feature.already_sorted
        self._axes += len(self._sizes) - 1
        if len(self._sizes) != len(index_keys):
            raise ValueError(f"it has {len(index_keys)} index keys but {len(self._sizes)} sizes")
        if not self._key.rank or any(
            k.kind not in ("int", "long") or k.rank != self._key.rank for k in self._index_keys
        ):
            raise ValueError("its indices must be arrays of int or long, nested as deep as its values")

    def arrays(self, records: list[Any]) -> list[NDArray[Any]]:
        found = self._key.find(records).present()
        indices = found.places[:, :-1]
        for key, size in zip(self._index_keys, self._sizes, strict=True):
            found_index = key.find(records).present()
            if not np.array_equal(found_index.places, found.places):
                raise ValueError("a record's indices and values differ in number, or one of a pair is null")
            index = _array(found_index, tf.int64)
            if len(outside := index[(index < 0) | (index >= size)]):
                raise ValueError(f"the index {outside[0]} is outside the size {size}")
            indices = np.column_stack([indices, index])
        order = slice(None) if self._is_sorted else np.lexsort(indices.T[::-1])
        shape = np.array([*found.shape[:-1], *self._sizes], np.int64)
        return [indices[order], _array(found, self.dtypes[1])[order], shape]


def _typed_key(text: str, dtype: Any, root: Type) -> Key:
    key = Key(text, root)
    if key.kind not in _DTYPES:
        raise ValueError("its values are always null")
    if dtype != _DTYPES[key.kind]:
        raise ValueError(
            f"the Avro type {key.kind} gives {_DTYPES[key.kind]!r}, not {dtype!r}. "
            "Ask for that type and cast it, or widen the field in reader_schema"
        )
    return key


def _array(found: Found, dtype: Any) -> NDArray[Any]:
    return np.fromiter(found.values, dtype.as_numpy_dtype, len(found.values))
