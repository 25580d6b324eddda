"""Arrays that are mostly zero."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from chunkstore.arrays.dtypes import as_array, cast_exactly
from chunkstore.arrays.runs import expand, offsets_of
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.support.extras import require


class _ByRow(NamedTuple):
    """Where entries stand, as they are stored and as CSR has it: each row's first entry, and their places in rows."""

    offsets: Ints
    inside: Ints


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

    __slots__ = ("_places", "shape", "values")
    _places: Ints | _ByRow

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
        self.indices = places
        self._put_in_order()

    @property
    def indices(self) -> Ints:
        """The place of each entry, with a column for each axis."""
        if isinstance(places := self._places, _ByRow):  # worked out only now, since it triples the bytes of a batch
            stacked = np.empty((len(self.values), len(self.shape)), np.int64)
            stacked[:, 0] = np.repeat(np.arange(len(self)), np.diff(places.offsets))
            stacked[:, 1:] = places.inside
            self._places = places = stacked
        return places

    @indices.setter
    def indices(self, places: Ints) -> None:
        self._places = places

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
        if getattr(value, "format", None) == "csr" and value.ndim == 2 and _is_canonical(value):
            inside = value.indices[: value.nnz, None].astype(np.int64)
            return cls.from_rows(np.diff(value.indptr), inside, value.data[: value.nnz].copy(), value.shape[1:])
        if hasattr(value, "tocoo"):
            entries = value.tocoo()
            return cls(np.stack(entries.coords, axis=1), entries.data, entries.shape)
        dense = as_array(value)
        return cls(np.argwhere(dense), dense[dense.astype(bool)], dense.shape)  # every date differs from the number 0

    @classmethod
    def from_rows(cls, counts: Ints, indices: Ints, values: Values, row_shape: Shape) -> "Sparse":
        """Rows of which each has the next `counts[i]` of the entries, whose indices lie within a row."""
        sparse = cls.__new__(cls)
        sparse._places = _ByRow(offsets_of(counts), indices)
        sparse.values, sparse.shape = values, (len(counts), *row_shape)
        return sparse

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
            np.concatenate([part.by_row().inside for part in parts]),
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
        return np.diff(self.by_row().offsets)

    @property
    def nbytes(self) -> int:
        """The memory that the values and the indices take."""
        return self.values.nbytes + len(self.values) * len(self.shape) * np.dtype(np.int64).itemsize

    def to_dense(self) -> Values:
        """A NumPy array of the whole shape, with zeros where there is no entry.

        Examples:
            >>> cs.Sparse([[0, 1]], [4], shape=(2, 2)).to_dense().tolist()
            [[0, 4], [0, 0]]
        """
        dense = np.zeros(self.shape, self.dtype)
        dense[tuple(self.indices.T)] = self.values
        return dense

    def to_scipy(self) -> Any:
        """A SciPy sparse array: a `csr_array` if there are two axes, and otherwise a `coo_array`. It may share memory.

        Raises:
            ImportError: SciPy is not installed.
            ValueError: Some rows are null.

        Examples:
            >>> matrix = cs.Sparse([[0, 1]], [4], shape=(2, 3)).to_scipy()
            >>> matrix.format, matrix.toarray().tolist()
            ('csr', [[0, 4, 0], [0, 0, 0]])
        """
        sparse = require("scipy.sparse", "anndata")
        if len(self.shape) != 2:
            return sparse.coo_array((self.values, tuple(self.indices.T)), shape=self.shape)
        offsets, inside = self.by_row()
        return sparse.csr_array((self.values, np.ascontiguousarray(inside[:, 0]), offsets), shape=self.shape)

    def by_row(self) -> _ByRow:
        """The pair of where each row's entries start, with their total last, and of their indices within the rows.

        Examples:
            >>> offsets, inside = cs.Sparse([[1, 2]], [4], shape=(2, 3)).by_row()
            >>> offsets.tolist(), inside.tolist()
            ([0, 0, 1], [[2]])
        """
        if isinstance(places := self._places, _ByRow):
            return places
        return _ByRow(offsets_of(np.bincount(places[:, 0], minlength=len(self))), places[:, 1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if len(self.shape) == 1:
            return iter(self.to_dense())
        offsets, inside = self.by_row()
        return (self._row(inside, start, stop) for start, stop in itertools.pairwise(offsets.tolist()))

    def __getitem__(self, key: Any) -> Any:
        """Index the first axis, by a number, a slice, indices or a mask."""
        if isinstance(key, tuple):
            raise IndexError("A Sparse takes one index, for its first axis. Use .to_dense() for more.")
        rows: Any
        if is_single := isinstance(key, int | np.integer):
            rows = range(len(self))[key]
        else:
            rows = np.arange(*key.indices(len(self))) if isinstance(key, slice) else np.arange(len(self))[key]
        if isinstance(places := self._places, _ByRow):
            starts, stops, inside = places.offsets[rows], places.offsets[rows + 1], places.inside
        else:
            starts, stops, inside = places[:, 0].searchsorted(rows), places[:, 0].searchsorted(rows + 1), places[:, 1:]
        if not is_single:
            entries = expand(starts, stops - starts)
            return Sparse.from_rows(stops - starts, inside[entries], self.values[entries], self.shape[1:])
        if len(self.shape) == 1:
            return self.values[starts] if stops > starts else self.dtype.type(0)
        return self._row(inside, starts, stops)

    def __repr__(self) -> str:
        return f"Sparse(shape {self.shape}, {len(self.values)} values of {self.dtype})"

    def _row(self, inside: Ints, start: Any, stop: Any) -> "Sparse":
        return Sparse.trusted(inside[start:stop].copy(), self.values[start:stop], self.shape[1:])

    def _put_in_order(self) -> None:
        steps = np.diff(self.indices, axis=0)
        if not len(steps) or (steps[np.arange(len(steps)), (steps != 0).argmax(axis=1)] > 0).all():
            return
        order = np.lexsort(self.indices.T[::-1])
        indices = self.indices[order]
        firsts = np.flatnonzero(np.concatenate([[True], (indices[1:] != indices[:-1]).any(axis=1)]))
        self.indices, self.values = indices[firsts], np.add.reduceat(self.values[order], firsts, dtype=self.dtype)


def cut_rows(column: Sparse, start: int, stop: int) -> Sparse:
    """Some consecutive rows in the same memory, whereas a slice is a copy."""
    offsets, inside = column.by_row()
    entries = slice(offsets[start], offsets[stop])
    return Sparse.from_rows(
        np.diff(offsets[start : stop + 1]), inside[entries], column.values[entries], column.shape[1:]
    )


def _is_canonical(matrix: Any) -> bool:
    """Whether the entries of a SciPy CSR matrix are inside its shape, distinct and in order."""
    places = matrix.indices[: matrix.nnz]
    is_inside = places.min(initial=0) >= 0 and places.max(initial=-1) < matrix.shape[1]
    return bool(is_inside and (np.diff(matrix.indptr) >= 0).all() and matrix.has_canonical_format)
