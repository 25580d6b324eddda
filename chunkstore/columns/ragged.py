"""Several arrays of differing shapes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from chunkstore.arrays.dtypes import as_array, cast_exactly
from chunkstore.arrays.runs import offsets_of, take_runs
from chunkstore.arrays.types import Ints, Values
from chunkstore.kernel.table import ChunkTable


class Ragged:
    """Rows of differing shapes in one flat array.

    Row `i` is `values[offsets[i]:offsets[i + 1]].reshape(shapes[i])`. Build one from `values` and either `offsets`
    (for rows with one axis) or `shapes`, or with `Ragged.from_rows`.
    """

    __slots__ = ("offsets", "shapes", "values")

    def __init__(self, values: ArrayLike, offsets: ArrayLike | None = None, shapes: ArrayLike | None = None) -> None:
        if shapes is None:
            if offsets is None:
                raise TypeError("A Ragged needs offsets or shapes beside its values.")
            shapes = np.diff(np.asarray(offsets))[:, None]
        self.values: Values = as_array(values).reshape(-1)
        self.shapes: Ints = np.asarray(shapes, np.int64)
        if self.shapes.ndim != 2 or not self.shapes.shape[1] or self.shapes.min(initial=0) < 0:
            raise ValueError("A Ragged needs rising offsets, or a shape of one or more lengths for each row.")
        self.offsets: Ints = offsets_of(self.shapes.prod(axis=1))
        if self.offsets[-1] != len(self.values) or not (offsets is None or np.array_equal(offsets, self.offsets)):
            raise ValueError(
                f"The rows of this Ragged hold {self.offsets[-1]} values from offset 0, "
                f"which its {len(self.values)} values and its offsets must match."
            )

    @classmethod
    def trusted(cls, values: Values, offsets: Ints, shapes: Ints) -> "Ragged":
        """Wrap parts that are known to agree."""
        ragged = cls.__new__(cls)
        ragged.values, ragged.offsets, ragged.shapes = values, offsets, shapes
        return ragged

    @classmethod
    def from_rows(cls, rows: Iterable[ArrayLike], dtype: DTypeLike | None = None) -> "Ragged":
        """Copy arrays that all have the same number of axes. No rows at all gives rows of one axis."""
        arrays = [as_array(row, dtype) for row in rows]
        if not arrays:
            return cls(np.empty(0, dtype), [0])
        if len({array.ndim for array in arrays}) > 1:
            raise ValueError("The rows of a Ragged must all have the same number of axes.")
        # An empty list has no type of its own, and must not turn integers into floats.
        flat = [array.reshape(-1) for array in arrays if array.size] or [arrays[0].reshape(-1)]
        return cls(np.concatenate(flat), shapes=[array.shape for array in arrays])

    @classmethod
    def from_array(cls, array: Values) -> "Ragged":
        """The rows of one array, which happen to agree in shape."""
        return cls(array, shapes=np.tile(array.shape[1:], (len(array), 1)))

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        shapes = np.concatenate([part.shapes for part in parts])
        return cls(np.concatenate([part.values for part in parts]), shapes=shapes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def lengths(self) -> Ints:
        """The length of each row's first axis."""
        return self.shapes[:, 0].copy()

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.shapes.nbytes

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[Values]:
        offsets = self.offsets.tolist()
        for start, stop, shape in zip(offsets, offsets[1:], self.shapes.tolist(), strict=False):
            yield self.values[start:stop].reshape(shape)

    def __getitem__(self, key: Any) -> Any:
        """One row as an array; a slice, indices or a mask as a Ragged. As in NumPy, the first two share memory."""
        if isinstance(key, int | np.integer):
            row = range(len(self))[key]
            return self.values[self.offsets[row] : self.offsets[row + 1]].reshape(self.shapes[row])
        if isinstance(key, slice) and key.step in (None, 1):
            start, stop, _ = key.indices(len(self))
            edges = self.offsets[start : max(start, stop) + 1]
            return Ragged.trusted(self.values[edges[0] : edges[-1]], edges - edges[0], self.shapes[key])
        if isinstance(key, tuple):
            raise IndexError("A Ragged takes one index, for its rows. Index inside a row with ragged[i][...].")
        shapes = self.shapes[key]
        return Ragged(take_runs(self.values, self.offsets[:-1][key], shapes.prod(axis=1)), shapes=shapes)

    def pad(self, value: Any = 0, shape: int | Sequence[int | None] | None = None) -> tuple[Values, Ints]:
        """Return the rows as one array, padded with `value`, and the length of each row's first axis.

        `shape` is that of one padded row; an axis that is None or left out fits the longest. A row that does not
        fit is a ValueError: nothing is cut off.
        """
        longest = self.shapes.max(axis=0, initial=0).tolist()
        given = [] if shape is None else [shape] if isinstance(shape, int | np.integer) else list(shape)
        target = [n if size is None else size for n, size in zip(longest, given + [None] * len(longest), strict=False)]
        if len(given) > len(longest) or any(np.less(target, longest)):
            raise ValueError(f"Cannot pad rows of up to {tuple(longest)} to {shape}. Give a shape that holds them.")
        fill = cast_exactly(value, self.dtype, "the padding")
        if (self.shapes[:, 1:] == target[1:]).all() and not self.dtype.hasobject:
            table, starts = self._runs()
            padded = table.take_padded(starts, np.diff(self.offsets), math.prod(target), fill)
            return padded.reshape(len(self), *target), self.lengths
        padded = np.full((len(self), *target), fill, self.dtype)
        for slot, row in zip(padded, self, strict=True):
            slot[tuple(map(slice, row.shape))] = row
        return padded, self.lengths

    def _runs(self) -> tuple[ChunkTable, Ints]:
        """A table that holds the values, and where each row starts in it."""
        return ChunkTable.of_array(self.values), self.offsets[:-1]

    def tolist(self) -> list[Any]:
        return [row.tolist() for row in self]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        if len(self) and (self.shapes != self.shapes[0]).any():
            raise ValueError("These rows differ in shape, so they are not one array. Use .pad() or .values.")
        return np.array(self.values.reshape(len(self), *self.shapes.max(axis=0, initial=0)), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Ragged({len(self)} rows, {len(self.values)} values of {self.dtype})"
