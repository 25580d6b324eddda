"""Describing, indexing and iterating a dataset or a view."""

import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from chunkstore.api.array import ViewArray
from chunkstore.api.constant_values import ConstantValues
from chunkstore.arrays.types import DType, Values
from chunkstore.columns.batches import Row, rows_of
from chunkstore.columns.nulls import each_row
from chunkstore.kinds.field import Field
from chunkstore.support.extras import require
from chunkstore.tables.row_index import split_key
from chunkstore.tables.source import Source

T = TypeVar("T")


class Indexing(ABC):
    """Named components with the same rows."""

    @property
    @abstractmethod
    def source(self) -> Source:
        """These rows as they are now, in the form that loaders and integrations work on."""

    def _array(self, name: str) -> ViewArray:
        return ViewArray(self.source, name)

    @property
    def fields(self) -> dict[str, Field]:
        """Each component's `Field`, by name."""
        return dict(self.source.fields)

    @property
    def shapes(self) -> dict[str, tuple[int | None, ...]]:
        """Each component's shape, by name, with the number of rows first and None for an axis that varies."""
        return self._each(lambda array: array.shape)

    @property
    def dtype(self) -> dict[str, DType]:
        """Each component's NumPy type, by name."""
        return self._each(lambda array: array.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The longest leading tuple that all components' shapes share."""
        return shared_prefix(list(self.shapes.values()))

    @property
    def constants(self) -> Mapping[str, Values]:
        """The arrays that hold for all rows, by name, such as latitudes or the names of genes. They are read-only.

        A view has those whose axes it leaves whole.
        """
        return ConstantValues(self.source.constants())

    def _each(self, get: Callable[[Any], T]) -> dict[str, T]:
        return {name: get(self._array(name)) for name in self.source.fields}

    def keys(self) -> list[str]:
        """The names of the components, in their order.

        Examples:
            >>> cs.from_arrays("data", {"x": [1], "y": [2]}).keys()
            ['x', 'y']
        """
        return self.source.names

    def items(self) -> list[tuple[str, Any]]:
        """Each component's name and array. No values are read.

        Examples:
            >>> cs.from_arrays("data", {"x": [1, 2]}).items()
            [('x', <Array 'x': (2,) int64>)]
        """
        return [(name, self._array(name)) for name in self.keys()]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.keys()

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[Row]:
        return self.source.iterate()

    def __getitem__(self, key: Any) -> Any:
        """`["x"]` is an array, `["x", i]` indexes it, and `[i]` indexes every component into a dict."""
        name, index = self._split(key)
        if name is not None:
            return self._array(name) if index is None else self._array(name)[index]
        source = self.source
        if len(index) == 1 and self._reads_together(index[0]):
            rows, is_single, _ = split_key(index, len(source), 1)
            batch = source.read(rows)
            return next(rows_of(batch)) if is_single else batch
        return {name: source.index(name, index) for name in source.names}

    def __getitems__(self, rows: Sequence[int]) -> list[Row]:
        """Several rows in one read, which is how PyTorch's DataLoader asks a map-style dataset for a batch."""
        source = self.source
        batch = source.read(split_key((rows,), len(source), 1).rows)
        values = {name: list(each_row(column)) for name, column in batch.items()}
        found: list[Row] = [{} for _ in next(iter(values.values()), ())]
        for name, column in values.items():  # by columns, which takes a third of the time that `rows_of` does
            for row, value in zip(found, column, strict=True):
                row[name] = value
        if "torch.utils.data" in sys.modules:
            found = require("chunkstore_torch.sampled", "torch").linked_rows(batch, values, found)
        return found

    def _reads_together(self, item: Any) -> bool:
        """Whether all components must be read in one go, so that a map is called once and not for each component."""
        return item is not None and np.ndim(item) <= 1

    def _has_rows(self) -> bool:
        """Whether all components are known to have the same rows."""
        return True

    def _split(self, key: Any) -> tuple[str | None, Any]:
        """The component that a key names, if any, and the rest of it."""
        if isinstance(key, str):
            return key, None
        if (type(key) is int or getattr(key, "ndim", None) in (0, 1)) and self._has_rows():
            return None, (key,)
        if isinstance(key, tuple | list) and key and isinstance(key[0], str):
            if any(isinstance(item, str) for item in key[1:]):
                raise IndexError(f"An index names one component, not {key!r}. For several, use select().")
            return key[0], tuple(key[1:]) or None
        index = key if isinstance(key, tuple) else (key,)
        used = sum(
            np.ndim(i) if getattr(i, "dtype", None) == np.bool_ else i is not None and i is not ... for i in index
        )
        if (used > 1 or not self._has_rows()) and used > len(self.shape):
            raise IndexError(
                f"Too many indices: {used} were given, but the components share only the shape {self.shape}. "
                f"Their shapes are {self.shapes}; index one by name."
            )
        return None, index

    def _summary(self) -> str:
        return ", ".join(repr(array)[1:-1].partition(" ")[2] for _, array in self.items())


def shared_prefix(tuples: Sequence[tuple[int | None, ...]]) -> tuple[int, ...]:
    columns = itertools.takewhile(
        lambda sizes: len(set(sizes)) == 1 and sizes[0] is not None, zip(*tuples, strict=False)
    )
    return tuple(sizes[0] for sizes in columns)
