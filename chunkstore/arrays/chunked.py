"""Writing to a chunked array. Reading is inherited from `ReadableArray`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from chunkstore.arrays.chunks import ChunkReader, ChunkWriter, Patch, Task
from chunkstore.arrays.reading import ReadableArray
from chunkstore.arrays.selection import ChunkSlice, Selection
from chunkstore.arrays.types import Shape, Values
from chunkstore.support.threads import Lock, run_all

_SHARDS_WRITTEN_AT_ONCE = 4


class ChunkedArray(ReadableArray):
    def __init__(self, reader: ChunkReader, writer: ChunkWriter, row_shape: Shape) -> None:
        super().__init__(reader, row_shape)
        self.writer, self._lock = writer, Lock()

    def assign(self, selection: Selection, block: Values, guard: Task) -> None:
        """Write a block, one shard at a time. Only the selected values change, whoever else is writing."""

        def write(shard: Shape, pieces: list[ChunkSlice]) -> None:
            patches = {piece.chunk: self._patched(None, selection, piece, block) for piece in pieces}
            self.writer.patch(shard, patches, guard)

        by_shard = defaultdict(list)
        for piece in selection.pieces(self.chunk):
            by_shard[self._shard_of(piece.chunk)].append(piece)
        run_all([partial(write, *item) for item in by_shard.items()], _SHARDS_WRITTEN_AT_ONCE)

    def hold(self, selection: Selection, block: Values) -> None:
        """Keep an assignment in memory, where reads see it, until `drop_held`. `flush` writes it."""
        with self._lock:
            for piece in selection.pieces(self.chunk):
                patch = self._held.get(piece.chunk) or self._blank_patch()
                self._held[piece.chunk] = self._patched(patch, selection, piece, block)

    @property
    def held_bytes(self) -> int:
        return len(self._held) * math.prod(self.chunk) * (self.dtype.itemsize + 1)

    def flush(self, guard: Task, writer: ChunkWriter | None = None) -> None:
        with self._lock:
            by_shard: dict[Shape, dict[Shape, Patch]] = defaultdict(dict)
            for chunk, patch in self._held.items():
                is_whole = patch.mask is None or patch.mask.all()
                by_shard[self._shard_of(chunk)][chunk] = Patch(patch.values) if is_whole else patch
            writes = [
                partial((writer or self.writer).patch, shard, patches, guard) for shard, patches in by_shard.items()
            ]
            run_all(writes, _SHARDS_WRITTEN_AT_ONCE)

    def drop_held(self) -> None:
        self._held = {}

    def shards(self, start: int, stop: int) -> Iterator[Shape]:
        """The shards that hold any of the rows from `start` to `stop`."""
        across = [-(-n // size) for n, size in zip(self.row_shape, self.shard[1:], strict=True)]
        for number in range(start // self.shard[0], -(-stop // self.shard[0]) if stop > start else 0):
            yield from ((number, *others) for others in np.ndindex(*across))

    def _shard_of(self, chunk: Shape) -> Shape:
        return tuple(n * size // whole for n, size, whole in zip(chunk, self.chunk, self.shard, strict=True))

    def _blank_patch(self) -> Patch:
        return Patch(np.full(self.chunk, self.reader.fill), np.zeros(self.chunk, bool))

    def _patched(self, patch: Patch | None, selection: Selection, piece: ChunkSlice, block: Values) -> Patch:
        values = block[piece.outside]
        if patch is None and not selection.points and values.shape == self.chunk:
            return Patch(values[piece.inside])  # which only reverses the axes that were selected backwards
        patch = patch or self._blank_patch()
        patch.values.transpose(selection.axes)[piece.inside] = values
        if patch.mask is not None:
            patch.mask.transpose(selection.axes)[piece.inside] = True
        return patch
