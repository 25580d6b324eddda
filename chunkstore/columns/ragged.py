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
    """Several arrays that differ in shape, held in one flat array. Several rows of a ragged component read as one.

    Row `i` is `values[offsets[i]:offsets[i + 1]].reshape(shapes[i])`. It has `len`, and is iterated and indexed as a
    list of arrays is. A slice, row numbers or a mask give another Ragged.

    Args:
        values: The values of all rows, end to end.
        offsets: For rows with one axis: where each starts, and lastly where the last one ends.
        shapes: The shape of each row, in place of `offsets`.

    Raises:
        TypeError: There are neither `offsets` nor `shapes`.
        ValueError: They do not match the number of values.

    Examples:
        >>> rows = cs.Ragged([1, 2, 3, 4], offsets=[0, 3, 4])
        >>> rows[0], rows.lengths
        (array([1, 2, 3]), array([3, 1]))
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
        """Copy a list of arrays into a Ragged.

        Args:
            rows: Arrays or lists that all have the same number of axes.
            dtype: The type of the values. By default it is the one that holds them all.

        Raises:
            ValueError: The rows differ in their number of axes.

        Examples:
            >>> cs.Ragged.from_rows([[1, 2], [], [3]]).offsets
            array([0, 2, 2, 3])
        """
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
        """The rows of one array, which all have the same shape, as a Ragged.

        Args:
            array: An array with at least two axes.

        Raises:
            ValueError: It has fewer.

        Examples:
            >>> cs.Ragged.from_array(np.zeros((2, 3))).lengths
            array([3, 3])
        """
        return cls(array, shapes=np.tile(array.shape[1:], (len(array), 1)))

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """The rows of several Raggeds, one after another.

        Args:
            parts: At least one Ragged. Their rows have the same number of axes.

        Raises:
            ValueError: There are none, or the numbers of axes differ.

        Examples:
            >>> cs.Ragged.concatenate([cs.Ragged.from_rows([[1, 2]]), cs.Ragged.from_rows([[3]])]).tolist()
            [[1, 2], [3]]
        """
        shapes = np.concatenate([part.shapes for part in parts])
        return cls(np.concatenate([part.values for part in parts]), shapes=shapes)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the values."""
        return self.values.dtype

    @property
    def lengths(self) -> Ints:
        """The length of each row's first axis."""
        return self.shapes[:, 0].copy()

    @property
    def nbytes(self) -> int:
        """The memory that the values and the shapes take."""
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
        """The rows as one array, each padded at its end.

        Args:
            value: What to pad with.
            shape: The shape of one padded row. An axis that is None or left out fits the longest row.

        Returns:
            The padded array, and the length of each row's first axis.

        Raises:
            ValueError: A row is larger than `shape`, since nothing is cut off, or the rows' type cannot hold `value`.

        Examples:
            >>> padded, lengths = cs.Ragged.from_rows([[1, 2], [3]]).pad(-1)
            >>> padded.tolist(), lengths.tolist()
            ([[1, 2], [3, -1]], [2, 1])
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
        """The rows as lists of Python numbers.

        Examples:
            >>> cs.Ragged([1, 2, 3], [0, 2, 3]).tolist()
            [[1, 2], [3]]
        """
        return [row.tolist() for row in self]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        if len(self) and (self.shapes != self.shapes[0]).any():
            raise ValueError("These rows differ in shape, so they are not one array. Use .pad() or .values.")
        return np.array(self.values.reshape(len(self), *self.shapes.max(axis=0, initial=0)), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Ragged({len(self)} rows, {len(self.values)} values of {self.dtype})"
