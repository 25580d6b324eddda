"""Arrays that are mostly zero."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chunkstore.arrays.dtypes import as_array, cast_exactly
from chunkstore.arrays.runs import expand, offsets_of
from chunkstore.arrays.types import Ints, Shape, Values


class Sparse:
    """An array that is mostly zero, held as its entries. One or several rows of a sparse component read as one.

    `values[k]` stands at `indices[k]`. Entries are kept in row-major order, and those at one place are summed, as in
    SciPy. It has `len`, and is iterated and indexed along its first axis.

    Args:
        indices: A row for each entry, with a column for each axis. With one axis, a flat list will do.
        values: A value for each entry.
        shape: The shape of the whole array.

    Raises:
        ValueError: `indices` does not match `values` and `shape`, or an index lies outside `shape`.

    Examples:
        >>> cs.Sparse([3, 1], [7, 5], shape=5).to_dense()
        array([0, 5, 0, 7, 0])
    """

    __slots__ = ("indices", "shape", "values")

    def __init__(self, indices: ArrayLike, values: ArrayLike, shape: int | Sequence[int]) -> None:
        self.shape: Shape = tuple(int(n) for n in np.atleast_1d(shape))
        self.values: Values = as_array(values)
        places = cast_exactly(indices, np.dtype(np.int64), "a Sparse's indices")
        if places.ndim == 1 and (len(self.shape) == 1 or not places.size):
            places = places.reshape(-1, len(self.shape))
        if self.values.ndim != 1 or places.shape != (len(self.values), len(self.shape)):
            raise ValueError(
                f"A Sparse of shape {self.shape} needs flat values and {len(self.shape)} indices for each, "
                f"but the values have shape {self.values.shape} and the indices {places.shape}."
            )
        outside = ((places < 0) | (places >= self.shape)).any(axis=1)
        if outside.any():
            raise ValueError(f"The index {places[outside][0].tolist()} lies outside a Sparse of shape {self.shape}.")
        self.indices: Ints = places
        self._put_in_order()

    @classmethod
    def trusted(cls, indices: Ints, values: Values, shape: Shape) -> "Sparse":
        """Wrap entries that are known to be inside `shape`, distinct and in order."""
        sparse = cls.__new__(cls)
        sparse.indices, sparse.values, sparse.shape = indices, values, shape
        return sparse

    @classmethod
    def of(cls, value: Any) -> "Sparse":
        """Convert an array to a Sparse.

        Args:
            value: A dense array, a SciPy sparse array or matrix, or a Sparse, which is returned as it is.

        Examples:
            >>> cs.Sparse.of([[0, 4], [0, 0]]).indices
            array([[0, 1]])
        """
        if isinstance(value, Sparse):
            return value
        if hasattr(value, "tocoo"):
            entries = value.tocoo()
            return cls(np.stack(entries.coords, axis=1), entries.data, entries.shape)
        dense = as_array(value)
        return cls(np.argwhere(dense), dense[dense.astype(bool)], dense.shape)  # every date differs from the number 0

    @classmethod
    def from_rows(cls, counts: Ints, indices: Ints, values: Values, row_shape: Shape) -> "Sparse":
        """Rows of which each has the next `counts[i]` of the entries, whose indices lie within a row."""
        stacked = np.empty((len(values), 1 + len(row_shape)), np.int64)
        stacked[:, 0] = np.repeat(np.arange(len(counts)), counts)
        stacked[:, 1:] = indices
        return cls.trusted(stacked, values, (len(counts), *row_shape))

    @classmethod
    def concatenate(cls, parts: Sequence["Sparse"]) -> "Sparse":
        """The rows of several Sparses, one after another.

        Args:
            parts: At least one Sparse. Their shapes must be the same after the first axis.

        Raises:
            ValueError: There are none.

        Examples:
            >>> cs.Sparse.concatenate([cs.Sparse.of([[0, 4]]), cs.Sparse.of([[5, 0]])]).to_dense().tolist()
            [[0, 4], [5, 0]]
        """
        return cls.from_rows(
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.indices[:, 1:] for part in parts]),
            np.concatenate([part.values for part in parts]),
            parts[0].shape[1:],
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the values."""
        return self.values.dtype

    @property
    def counts(self) -> Ints:
        """The number of entries at each place along the first axis."""
        return np.bincount(self.indices[:, 0], minlength=len(self))

    @property
    def nbytes(self) -> int:
        """The memory that the values and the indices take."""
        return self.values.nbytes + self.indices.nbytes

    def to_dense(self) -> Values:
        """A NumPy array of the whole shape, with zeros where there is no entry.

        Examples:
            >>> cs.Sparse([[0, 1]], [4], shape=(2, 2)).to_dense().tolist()
            [[0, 4], [0, 0]]
        """
        dense = np.zeros(self.shape, self.dtype)
        dense[tuple(self.indices.T)] = self.values
        return dense

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if len(self.shape) == 1:
            return iter(self.to_dense())
        return itertools.starmap(self._row, itertools.pairwise(offsets_of(self.counts).tolist()))

    def __getitem__(self, key: Any) -> Any:
        """Index the first axis, by a number, a slice, indices or a mask."""
        leading = self.indices[:, 0]
        if isinstance(key, int | np.integer):
            row = range(len(self))[key]
            start, stop = leading.searchsorted([row, row + 1]).tolist()
            if len(self.shape) == 1:
                return self.values[start] if stop > start else self.dtype.type(0)
            return self._row(start, stop)
        if isinstance(key, tuple):
            raise IndexError("A Sparse takes one index, for its first axis. Use .to_dense() for more.")
        rows = np.arange(*key.indices(len(self))) if isinstance(key, slice) else np.arange(len(self))[key]
        starts = leading.searchsorted(rows)
        counts = leading.searchsorted(rows, side="right") - starts
        entries = expand(starts, counts)
        return Sparse.from_rows(counts, self.indices[entries, 1:], self.values[entries], self.shape[1:])

    def __repr__(self) -> str:
        return f"Sparse(shape {self.shape}, {len(self.values)} values of {self.dtype})"

    def _row(self, start: int, stop: int) -> "Sparse":
        return Sparse.trusted(self.indices[start:stop, 1:].copy(), self.values[start:stop], self.shape[1:])

    def _put_in_order(self) -> None:
        steps = np.diff(self.indices, axis=0)
        if not len(steps) or (steps[np.arange(len(steps)), (steps != 0).argmax(axis=1)] > 0).all():
            return
        order = np.lexsort(self.indices.T[::-1])
        indices = self.indices[order]
        firsts = np.flatnonzero(np.concatenate([[True], (indices[1:] != indices[:-1]).any(axis=1)]))
        self.indices, self.values = indices[firsts], np.add.reduceat(self.values[order], firsts, dtype=self.dtype)
