"""Ragged rows on their way to being padded, which are then copied only once."""

from functools import cached_property
from typing import Any

import numpy as np

from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import DType, Ints, Values
from chunkstore.columns.ragged import Ragged
from chunkstore.kernel.table import ChunkTable


class UnreadRagged(Ragged):
    """Ragged rows that are still in their chunks.

    Slicing and `pad` read them there; anything else copies them first.
    """

    def __init__(self, table: ChunkTable, starts: Ints, shapes: Ints) -> None:
        self._table, self._starts = table, starts
        self.shapes, self.offsets = shapes, offsets_of(shapes.prod(axis=1))

    @cached_property
    def values(self) -> Values:  # type: ignore[override]
        return self._table.take_runs(self._starts, np.diff(self.offsets))

    @property
    def dtype(self) -> DType:
        return self._table.dtype

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and "values" not in vars(self):
            return UnreadRagged(self._table, self._starts[key], self.shapes[key])
        return super().__getitem__(key)

    def _runs(self) -> tuple[ChunkTable, Ints]:
        return super()._runs() if "values" in vars(self) else (self._table, self._starts)
