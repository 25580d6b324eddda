"""Whole documents packed into rows of one length. The packing is frozen."""

import copy
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np

from chunkstore.api.dataset import View
from chunkstore.api.rows import Rows, source_of
from chunkstore.arrays.dtypes import cast_exactly
from chunkstore.arrays.runs import bounds_of_equal, expand, offsets_of, take_runs
from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.batches import Batch
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import whole_number
from chunkstore.tables.blocks import Blocks, ListedBlocks
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.design import BLOCK_BYTES, rows_in
from chunkstore.tables.source import BlockRows, Source, Stage
from chunkstore.views.cutting.flattened import Flatten
from chunkstore.views.derived import digest
from chunkstore.views.regrouped import Regrouped, StageOf

#: Documents are packed with their neighbours, this many rows' worth at a time, so that a block of rows is one read.
_GROUP_ROWS = 128
_MOST_BLOCK_BYTES = 4 << 20
_GROUPS_TOGETHER = 1024
_PIECES_TOGETHER = 1 << 21
_MARKS = ("segment_ids", "positions")


def pack_sequences(ds: Rows, name: str | Sequence[str], length: int, *, pad: Any = 0) -> View:
    """A view whose rows all have one length, and are filled with whole documents, for language models.

    Only a document that is longer than a row is cut: into full rows and a rest. Empty documents and other components
    are left out.

    Args:
        ds: A dataset or a view with a document in each row.
        name: The component to pack, or a list of components whose lengths are equal in each document.
        length: The items in a row.
        pad: What fills the rest of a row: one value, or a dict with one for each name.

    Returns:
        A view with the packed components and two more. `segment_ids` numbers a row's documents from 1, and `positions`
        counts from 0 in each. Both are 0 on padding.

    Raises:
        KeyError: A name is not that of a component.
        ValueError: The components' lengths differ in a document, or `pad` does not suit them.

    Examples:
        >>> corpus = cs.from_arrays("corpus", {"tokens": [[5, 6], [7]]})
        >>> row = cs.packing.pack_sequences(corpus, "tokens", 4)[0]
        >>> row["tokens"].tolist(), row["segment_ids"].tolist(), row["positions"].tolist()
        ([5, 6, 7, 0], [1, 1, 2, 0], [0, 1, 0, 0])
    """
    length = whole_number("length", length, 1)
    names = list(name) if isinstance(name, Sequence) and not isinstance(name, str) else [name]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"Name each component to pack once, not {name!r:.80}.")
    if taken := [one for one in names if one in _MARKS]:
        raise ValueError(f"Packing adds a component called {taken[0]!r}. Rename the one to pack with map().")
    pads = dict(pad) if isinstance(pad, Mapping) else dict.fromkeys(names, pad)
    if set(pads) != set(names):
        raise ValueError(f"pad must have a value for each of {names} and no other, but it names {list(pads)}.")
    streams = [Flatten(source_of(ds), one) for one in names]
    for other in streams[1:]:
        _check_lengths(streams[0], other)
        other.offsets = streams[0].offsets  # to keep one copy
    return View(PackedSequences(streams, length, pads))


def _check_lengths(first: Flatten, other: Flatten) -> None:
    if (differs := first.offsets != other.offsets).any():
        row = int(differs.argmax()) - 1
        counts = [f"{one.offsets[row + 1] - one.offsets[row]} of {one.name!r}" for one in (first, other)]
        raise ValueError(
            f"Components that are packed together need equal lengths, but row {row} has {counts[0]} and {counts[1]}. "
            "Make them equal with map(), or pack them separately."
        )


def _padding(pad: Any, name: str, item: Field) -> Values:
    value = cast_exactly(pad, item.dtype, f"padding {name!r}")
    if value.ndim:
        raise ValueError(f"pad must be one value, or a dict with one for each component, not {pad!r:.80}.")
    return value


class PackedSequences(Regrouped):
    """A *piece* is a document, or a part of a long one. Row `r` holds the pieces from `_firsts[r]` to `_firsts[r + 1]`.

    `_starts` and `_sizes` place each piece in the streams of items, one for each component. The first is `parent`.
    """

    parent: Flatten

    def __init__(self, streams: Sequence[Flatten], length: int, pads: Mapping[str, Any]) -> None:
        super().__init__(stream := streams[0])
        self._streams, self._length = {one.name: one for one in streams}, length
        items = {one.name: one.fields[one.name] for one in streams}
        self._pads = {name: _padding(pads[name], name, item) for name, item in items.items()}
        self._fields = {name: item.replace(shape=(length, *item.shape)) for name, item in items.items()}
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
        return sum(stream.row_bytes for stream in self._streams.values()) * self._length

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

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        streams = {name: cast(Flatten, one.at(seed, epoch, True)) for name, one in self._streams.items()}
        if all(streams[name] is one for name, one in self._streams.items()):
            return self
        bound = copy.copy(self)
        bound._streams, bound.parent = streams, streams[self.parent.name]
        return bound

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        length, counts = self._length, self._firsts[rows + 1] - self._firsts[rows]
        pieces, firsts = expand(self._firsts[rows], counts), offsets_of(counts)
        starts, sizes = self._starts[pieces], self._sizes[pieces].astype(np.int64)
        streams = [stream for name, stream in self._streams.items() if name in names]
        order = starts.argsort() if streams else pieces[:0]
        if reading.note:
            return [one.note_runs(starts[order], sizes[order], reading) for one in streams or [self.parent]][-1]
        read = {stream.name: stream.read_runs(starts[order], sizes[order], reading) for stream in streams}
        places = np.empty_like(starts)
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
            for name, items in read.items():
                made[name] = np.full((len(segments), *items.shape[1:]), self._pads[name])
                made[name][is_item] = take_runs(items, places[mine], sizes[mine])
            return {one: made[one].reshape(len(picks), *self._fields[one].least_shape) for one in names}

        return StageOf(gather)


def _leaders(sizes: Ints, groups: Ints, length: int) -> Ints:
    """For each piece, the index of the first piece in its packed row."""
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
    """Pack each group's pieces by first fit, longest first, and return a number for each piece's row.

    All groups are packed at once with NumPy, so Python loops only over the pieces of the largest group.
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
