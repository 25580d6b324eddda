"""Whole documents packed into rows of one length. The packing is frozen."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from chunkstore.api.rows import Rows, View, source_of
from chunkstore.arrays.dtypes import cast_exactly
from chunkstore.arrays.runs import bounds_of_equal, expand, offsets_of, take_runs
from chunkstore.arrays.types import Ints
from chunkstore.columns.batches import Batch
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import whole_number
from chunkstore.tables.blocks import Blocks, ListedBlocks
from chunkstore.tables.design import BLOCK_BYTES, rows_in
from chunkstore.tables.source import BlockRows, Reading, Stage
from chunkstore.views.derived import digest
from chunkstore.views.flattened import Flatten
from chunkstore.views.regrouped import Regrouped, StageOf

#: Documents are packed with their neighbours, this many rows' worth at a time, so that a block of rows is one read.
_GROUP_ROWS = 128
_MOST_BLOCK_BYTES = 4 << 20
_GROUPS_TOGETHER = 1024
_PIECES_TOGETHER = 1 << 21
_MARKS = ("segment_ids", "positions")


def pack_sequences(ds: Rows, name: str, length: int, *, pad: Any = 0) -> View:
    """Rows of `length` items of the component `name`, filled with whole documents and then with `pad`.

    Only a document longer than a row is cut: into full rows and a rest. `segment_ids` numbers a row's documents from
    1, and `positions` counts from 0 in each; both are 0 on padding. Empty documents and other components are left out.
    """
    length = whole_number("length", length, 1)
    if name in _MARKS:
        raise ValueError(f"Packing adds a component called {name!r}. Rename the one to pack with map().")
    return View(PackedSequences(Flatten(source_of(ds), name), length, pad))


class PackedSequences(Regrouped):
    """A *piece* is a document, or a part of a long one. Row `r` holds the pieces from `_firsts[r]` to `_firsts[r + 1]`.

    `_starts` and `_sizes` place each piece in the stream of items.
    """

    parent: Flatten

    def __init__(self, stream: Flatten, length: int, pad: Any) -> None:
        super().__init__(stream)
        item, self._length = stream.fields[stream.name], length
        self._pad = cast_exactly(pad, item.dtype, f"padding {stream.name!r}")
        if self._pad.ndim:
            raise ValueError(f"pad must be one value, not {pad!r:.80}.")
        self._fields = {stream.name: item.replace(shape=(length, *item.shape))}
        self._fields |= dict.fromkeys(_MARKS, Field((length,), np.int32))
        cuts = -(-np.diff(stream.offsets) // length)
        starts = stream.offsets[:-1].repeat(cuts) + expand(np.zeros_like(cuts), cuts) * length
        sizes = np.diff(starts, append=len(stream)).astype(np.min_scalar_type(-length - 1))
        groups = bounds_of_equal(starts // (_GROUP_ROWS * length))
        leaders = _leaders(sizes, groups, length)
        order = leaders.argsort(kind="stable")
        self._starts, self._sizes, self._firsts = starts[order], sizes[order], bounds_of_equal(leaders[order])
        self._groups = self._firsts.searchsorted(groups)

    def __len__(self) -> int:
        return len(self._firsts) - 1

    @property
    def row_bytes(self) -> float:
        return self.parent.row_bytes * self._length

    @property
    def gathered_bytes(self) -> float:
        return super().row_bytes

    def block_span(self, block_rows: int) -> int:
        return min(_GROUP_ROWS, rows_in(_MOST_BLOCK_BYTES, self.row_bytes))

    def blocks(self, block_rows: BlockRows) -> Blocks:
        """Whole groups, unless they are very large."""
        if self.block_span(1) < _GROUP_ROWS:
            return ListedBlocks(np.append(np.arange(0, len(self), self.block_span(1)), len(self)))
        together = rows_in(BLOCK_BYTES, _GROUP_ROWS * self.row_bytes)
        return ListedBlocks(np.append(self._groups[:-1:together], len(self)))

    def fingerprint(self, rows: int) -> str:
        starts = self._starts[: self._firsts[rows]]
        below = self.parent.fingerprint(int(starts.max(initial=-1)) + 1)
        return digest("packed", below, self._length, starts, self._firsts[:rows])

    def stage(self, rows: Ints, names: Sequence[str], reading: Reading) -> Stage:
        name, length, counts = self.parent.name, self._length, self._firsts[rows + 1] - self._firsts[rows]
        pieces, firsts = expand(self._firsts[rows], counts), offsets_of(counts)
        starts, sizes = self._starts[pieces], self._sizes[pieces].astype(np.int64)
        order = starts.argsort() if name in names else pieces[:0]
        if reading.note:
            return self.parent.note_runs(starts[order], sizes[order], reading)
        items, places = self.parent.read_runs(starts[order], sizes[order], reading), np.empty_like(starts)
        places[order] = offsets_of(sizes[order])[:-1]

        def gather(picks: Ints) -> Batch:
            held = counts[picks]
            mine, ends = expand(firsts[picks], held), held.cumsum()
            # Each row ends with one more segment, its padding.
            spans = np.insert(sizes[mine], ends, length - np.diff(offsets_of(sizes[mine])[offsets_of(held)]))
            segments = np.insert(expand(np.ones_like(held), held), ends, 0).astype(np.int32).repeat(spans)
            is_item = segments > 0
            made = {"segment_ids": segments}
            if "positions" in names:
                begins = (offsets_of(spans)[:-1] % length).astype(np.int32).repeat(spans).reshape(-1, length)
                made["positions"] = np.subtract(np.arange(length, dtype=np.int32), begins, out=begins).reshape(-1)
                made["positions"] *= is_item
            if name in names:
                made[name] = np.full((len(segments), *items.shape[1:]), self._pad)
                made[name][is_item] = take_runs(items, places[mine], sizes[mine])
            return {one: made[one].reshape(len(picks), *self._fields[one].least_shape) for one in names}

        return StageOf(gather)


def _leaders(sizes: Ints, groups: Ints, length: int) -> Ints:
    """For each piece, the number of the first piece in its row."""
    leaders = np.empty(len(sizes), np.int64)
    slabs = groups[:-1] // _PIECES_TOGETHER + np.arange(len(groups) - 1) // _GROUPS_TOGETHER
    for low, high in pairwise(bounds_of_equal(slabs).tolist()):
        start, stop = groups[low], groups[high]
        rows = _first_fit(sizes[start:stop], np.diff(groups[low : high + 1]), length)
        firsts = np.full(rows.max() + 1, stop)
        np.minimum.at(firsts, rows, np.arange(start, stop))
        leaders[start:stop] = firsts[rows]
    return leaders


def _first_fit(sizes: Ints, counts: Ints, length: int) -> Ints:
    """Put each group's pieces, longest first, into the first row with room, and return a number for each one's row.

    The groups are worked on side by side, so Python takes a step for each piece of only the fullest.
    """
    ranked = np.lexsort((-sizes, np.arange(len(counts), dtype=np.int16).repeat(counts)))
    fullest = np.argsort(-counts, kind="stable")
    firsts, width = offsets_of(counts)[fullest], 2 * _GROUP_ROWS + 4  # at most one row stays half empty
    room, rows = np.full((len(counts), width), length, sizes.dtype), np.empty(len(sizes), np.int64)
    bases = np.arange(len(counts)) * width
    for turn, busy in enumerate((-counts[fullest]).searchsorted(-np.arange(counts.max())).tolist()):
        pieces = ranked[firsts[:busy] + turn]
        wanted = sizes[pieces]
        rows[pieces] = found = (room[:busy] >= wanted[:, None]).argmax(axis=1) + bases[:busy]
        room.reshape(-1)[found] -= wanted
    return rows
