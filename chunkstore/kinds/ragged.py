"""The kind "ragged": arrays of numbers whose shapes differ."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from chunkstore.arrays.tiles import in_tiles
from chunkstore.arrays.types import DType, Shape, Values
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.base import INT64, Packed
from chunkstore.kinds.field import Field
from chunkstore.kinds.numbers import ArrayKind, cast_values, checked_row, stack_arrays


class RaggedKind(ArrayKind):
    name = "ragged"
    reads_inside = True
    takes_tiles = True

    def parts(self, field: Field) -> dict[str, tuple[Shape, DType]]:
        return {"index": ((1 + len(field.shape),), INT64), "values": ((), field.dtype)}

    def pack(self, name: str, field: Field, column: Any, numbers: Sequence[int]) -> Packed:
        ragged = _ragged(name, field, column, numbers)
        return Packed(ragged.values, ragged.shapes)

    def stored_values(self, field: Field, packed: Packed) -> Iterable[Values]:
        if not field.tile:
            return [packed.values]
        return (piece for row in Ragged(packed.values, shapes=packed.shapes) for piece in in_tiles(row, field.tile))

    def read_inside(self, read: Callable[[tuple[Any, ...]], Values], key: tuple[Any, ...]) -> Any:
        part = read(key)[key]
        return part.copy() if isinstance(part, np.ndarray) else part


def _ragged(name: str, field: Field, column: Any, numbers: Sequence[int]) -> Any:
    if isinstance(column, np.ndarray) and column.dtype != object and column.ndim > 1:
        column = Ragged.from_array(column)
    if isinstance(column, Ragged) and column.shapes.shape[1] == len(field.shape):
        fixed = [axis for axis, n in enumerate(field.shape) if n is not None]
        if (column.shapes[:, fixed] == [field.shape[axis] for axis in fixed]).all():
            with suppress(ValueError):
                return Ragged(cast_values(name, field, column.values), shapes=column.shapes)
    return stack_arrays(field, [checked_row(name, field, item, row) for item, row in zip(column, numbers, strict=True)])
