"""The places where a mask is not zero, on which patches are centred."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chunkstore.arrays.noise import noise_below
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.support.lru import LruCache
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.design import rows_in
from chunkstore.tables.source import Source
from chunkstore.views.cutting.boxes import holders, read_boxes

# Frozen, since they set the corners.
_MOST_PLACES = 4096
_RANKS = 0xF06E

_SLAB_BYTES, _PIECE_VALUES = 64 << 20, 1 << 20
_KEPT_BYTES = 128 << 20
_ENTRY_BYTES = 512


def foreground(slabs: Iterable[Values]) -> Ints:
    """The rising flat places of the non-zero values of a row, which comes in slabs along its first axis.

    Where there are many it gives a uniform sample: those whose places hash lowest, however the row was cut.
    """
    kept, start = np.zeros(0, np.int64), 0
    flat = (slab.reshape(-1) for slab in slabs)
    for piece in (slab[at : at + _PIECE_VALUES] for slab in flat for at in range(0, len(slab), _PIECE_VALUES)):
        is_set = piece.astype(bool) & (piece == piece)  # NaN marks no value at all
        kept = np.concatenate([kept, np.flatnonzero(np.ma.filled(is_set, False)) + start])
        start += len(piece)
        if len(kept) > _MOST_PLACES:
            ranks = noise_below(_RANKS, kept, np.array(2**63 - 1))
            kept = np.sort(kept[ranks.argpartition(_MOST_PLACES)[:_MOST_PLACES]])
    return kept


class StoredForeground:
    """Finding the foreground reads a whole mask, so it is kept until this process changes the dataset."""

    def __init__(self) -> None:
        self._kept: LruCache[Values] = LruCache(_KEPT_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredForeground, ()

    def of(self, source: Source, name: str, row: int, shape: Shape) -> Ints:
        ((origin, _, own),) = holders(source, name, np.array([row]))
        key = origin, int(own[0]), shape, *(table.catalog.revision for table in origin.tables())
        if (places := self._kept.get(key)) is None:
            places = foreground(_slabs(origin, name, own, shape)).astype(np.min_scalar_type(math.prod(shape)))
            self._kept.put(key, places, places.nbytes + _ENTRY_BYTES)
        return places.astype(np.int64)


def _slabs(source: Source, name: str, row: Ints, shape: Shape) -> Iterator[Values]:
    plane_bytes = math.prod(shape[1:]) * source.fields[name].dtype.itemsize
    depth = 1 << rows_in(_SLAB_BYTES, plane_bytes).bit_length() - 1  # a power of two, as most tiles are
    for start in range(0, shape[0], depth):
        low = np.array([[start] + [0] * len(shape[1:])])
        yield read_boxes(source, name, row, low, (min(depth, shape[0] - start), *shape[1:]), ReadOptions())[0]
