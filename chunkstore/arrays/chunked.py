"""An array in chunks: the one read path and the one write path."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from chunkstore.arrays.chunks import ChunkReader, ChunkWriter, Decode, Into, Patch, Plan, Spread, Task, Use
from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.mapped_rows import MappedRows, MappedRuns
from chunkstore.arrays.runs import bounds_of_equal, expand, offsets_of
from chunkstore.arrays.selection import Piece, Selection
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.support.threads import Lock, run_all

_LONG_COPY = 32 << 10  # below this many bytes from a chunk, one gather by address beats a Python step for each
_LONG_RUN = 256  # rows, from which on a Python step for each run beats any work for each row
_DECODED_BYTES = 16 << 20
_FEW_ROWS = 4
_MANY_CHUNKS = 16
_CACHED_BYTES = 512 << 10
_SHARDS_WRITTEN_AT_ONCE = 4


class ChunkedArray:
    """Rows of `row_shape`. How many there are is the caller's to know, since each commit has its own count."""

    def __init__(self, reader: ChunkReader, writer: ChunkWriter, row_shape: Shape) -> None:
        self.reader, self.writer, self.row_shape = reader, writer, row_shape
        self.chunk, self.shard, self.dtype = reader.chunk, reader.shard, reader.fill.dtype
        self.row_bytes = math.prod(row_shape) * self.dtype.itemsize
        self._whole_rows = bool(self.chunk) and self.chunk[1:] == row_shape
        self._held: dict[Shape, Patch] = {}
        self._lock = Lock()

    def read(self, selection: Selection) -> Values:
        """The selection's block."""
        block = np.empty(selection.block_shape, self.dtype)
        others_whole = all(selection.ranges.get(axis) == range(n) for axis, n in enumerate(self.row_shape, 1))
        if self._whole_rows and others_whole and block.size > _FEW_ROWS * math.prod(self.row_shape):
            out, span = block.reshape(-1, *self.row_shape), selection.ranges.get(0)
            if span and span.step == 1:
                self.read_runs(np.array([span.start]), np.array([len(span)]), out)
            else:
                self.read_rows(selection.along(0), out)
        else:
            self._read_pieces(selection, block, None)
        return block

    def read_row(self, row: int) -> Any:
        """One row, with none of the planning that costs as much as reading it. None where it needs that."""
        if not self._whole_rows or self._held or not self.row_bytes or self.dtype.kind == "O":
            return None
        number, inside = divmod(row, self.chunk[0])
        found = []
        self.reader.read_one(
            (number, *[0] * len(self.row_shape)), lambda _, values: found.append(values[inside : inside + 1].copy())
        )
        return found[0][0]

    def read_rows(self, rows: Ints, out: Values, spread: Spread | None = None) -> None:
        """Fill `out` with those rows, reading each chunk once."""
        if not out.size:
            return
        if not self._whole_rows:
            self._read_pieces(Selection(rows, (int(rows.max()) + 1, *self.row_shape)), out, spread)
            return
        size = self.chunk[0]
        is_break = rows[1:] - rows[:-1] != 1
        if (np.count_nonzero(is_break) + 1) * min(size // 2, _LONG_RUN) <= len(rows):
            firsts = np.concatenate([[0], np.flatnonzero(is_break) + 1])
            self.read_runs(rows[firsts], np.diff(firsts, append=len(rows)), out, spread)
            return
        numbers = rows // size
        bounds = bounds_of_equal(numbers)
        if out.nbytes < _LONG_COPY * (len(bounds) - 1) and (mapped := self._locate(rows, numbers, bounds, spread)):
            out[...] = mapped(slice(None))
            return
        if size * self.row_bytes < _LONG_COPY and len(bounds) * size * self.row_bytes <= _DECODED_BYTES:
            # Short chunks are cheaper to decode whole, side by side, and then pick from in one call.
            chunks, which = np.unique(numbers[bounds[:-1]], return_inverse=True)
            whole = np.empty((len(chunks) * size, *self.row_shape), self.dtype)
            self.read_runs(chunks * size, np.full(len(chunks), size), whole, spread)
            whole.take(rows + (np.repeat(which, np.diff(bounds)) - numbers) * size, axis=0, out=out, mode="clip")
            return
        chunks, stretches = _grouped(numbers[bounds[:-1]])
        starts, counts, edges, inside = bounds[:-1], np.diff(bounds), bounds.tolist(), rows - numbers * size

        def use(place: int, values: Values) -> None:
            mine = stretches[place]
            if len(mine) == 1:
                part = slice(edges[mine[0]], edges[mine[0] + 1])
                values.take(inside[part], axis=0, out=out[part], mode="clip")
            else:
                places = expand(starts[mine], counts[mine])
                out[places] = values.take(inside[places], axis=0)

        self._visit(self._coordinates(chunks), use, None, spread)

    def read_runs(self, starts: Ints, counts: Ints, out: Values, spread: Spread | None = None) -> None:
        """Fill `out` with runs of consecutive rows, none empty, end to end. Chunks must hold whole rows."""
        size = self.chunk[0]
        _, numbers, lows, highs = _cut_at_chunks(starts, counts, size)
        offsets, is_whole = offsets_of(highs - lows)[:-1], highs - lows == size
        if self._copy_mapped(numbers[is_whole], offsets[is_whole], out, spread):
            numbers, lows, highs, offsets = (each[~is_whole] for each in (numbers, lows, highs, offsets))
        cuts = list(
            zip(lows.tolist(), highs.tolist(), offsets.tolist(), (offsets + highs - lows).tolist(), strict=True)
        )
        chunks, groups = _grouped(numbers)

        def use(place: int, values: Values) -> None:
            for low, high, start, stop in map(cuts.__getitem__, groups[place]):
                out[start:stop] = values[low:high]

        def into(place: int) -> Values | None:
            _, _, start, stop = cuts[groups[place][0]]
            return out[start:stop] if stop - start == size and len(groups[place]) == 1 else None

        self._visit(self._coordinates(chunks), use, into, spread)

    def _copy_mapped(self, numbers: Ints, offsets: Ints, out: Values, spread: Spread | None) -> bool:
        """Copy many small chunks whole to those rows of `out`, with no Python step for each. False if it cannot."""
        size = self.chunk[0] * self.row_bytes
        if not 0 < size < _LONG_COPY or len(numbers) < _MANY_CHUNKS or self._held or not out.flags.c_contiguous:
            return False
        located = self.reader.locate(self._coordinates(numbers), spread or self.reader.spread)
        if located is None:
            return False
        chunk = np.dtype((np.void, size))
        mapped = MappedRows(located.addresses, located.owners, (), chunk)
        places = np.ndarray((len(out) - self.chunk[0] + 1,), chunk, raw_bytes(out), strides=(self.row_bytes,))
        for at in range(0, len(numbers), step := _CACHED_BYTES // size):
            places[offsets[at : at + step]] = mapped(slice(at, at + step))
        return True

    def locate_rows(self, rows: Ints, spread: Spread | None = None) -> MappedRows | None:
        """Check those rows and leave them where they are mapped. None where they have to be read instead."""
        if not self._whole_rows or not len(rows):
            return None
        numbers = rows // self.chunk[0]
        return self._locate(rows, numbers, bounds_of_equal(numbers), spread)

    def fetch_rows(self, rows: Ints, spread: Spread | None = None) -> Decode | None:
        """Fetch rows that are each one long, compressed chunk, to be decoded later straight into a batch."""
        if not self._whole_rows or self.chunk[0] > 1 or self.row_bytes < _LONG_COPY or self._held:
            return None
        return self.reader.fetch(self._coordinates(rows), spread or self.reader.spread)

    def locate_runs(self, starts: Ints, counts: Ints, spread: Spread | None = None) -> MappedRuns | None:
        """The same for runs of consecutive rows, of which some, but not all, may be empty."""
        met, numbers, lows, highs = _cut_at_chunks(starts, counts, self.chunk[0])
        located = None if self._held else self.reader.locate(self._coordinates(numbers), spread or self.reader.spread)
        if located is None:
            return None
        addresses = located.addresses + lows * self.row_bytes
        return MappedRuns(met, addresses, (highs - lows) * self.row_bytes, located.owners)

    def chunks_of_rows(self, rows: Ints) -> Ints:
        """The numbers, along the first axis, of the chunks that hold those rows. Some may repeat."""
        numbers = rows // self.chunk[0]
        return numbers[bounds_of_equal(numbers)[:-1]]

    def chunks_of_runs(self, starts: Ints, counts: Ints) -> Ints:
        starts, counts = starts[counts > 0], counts[counts > 0]
        firsts = starts // self.chunk[0]
        return np.unique(expand(firsts, (starts + counts - 1) // self.chunk[0] - firsts + 1))

    def plans(self, numbers: Ints) -> list[Plan]:
        """How to fetch ahead every chunk with one of those numbers along the first axis."""
        across = [np.arange(-(-n // size)) for n, size in zip(self.row_shape, self.chunk[1:], strict=True)]
        chunks = np.stack(np.meshgrid(np.unique(numbers), *across, indexing="ij"), axis=-1)
        return self.reader.plans(chunks.reshape(-1, len(self.chunk)))

    def _locate(self, rows: Ints, numbers: Ints, bounds: Ints, spread: Spread | None) -> MappedRows | None:
        chunks = numbers[bounds[:-1]]
        located = None if self._held else self.reader.locate(self._coordinates(chunks), spread or self.reader.spread)
        if located is None:
            return None
        addresses = np.repeat(located.addresses - chunks * (self.chunk[0] * self.row_bytes), np.diff(bounds))
        addresses += rows * self.row_bytes
        return MappedRows(addresses, located.owners, self.row_shape, self.dtype)

    def _coordinates(self, numbers: Ints) -> Ints:
        chunks = np.zeros((len(numbers), len(self.chunk)), np.int64)
        chunks[:, 0] = numbers
        return chunks

    def _read_pieces(self, selection: Selection, block: Values, spread: Spread | None) -> None:
        pieces = list(selection.pieces(self.chunk))

        def use(place: int, values: Values) -> None:
            block[pieces[place].outside] = values.transpose(selection.axes)[pieces[place].inside]

        chunks = np.array([piece.chunk for piece in pieces], np.int64).reshape(len(pieces), len(self.chunk))
        self._visit(chunks, use, None, spread)

    def _visit(self, chunks: Ints, use: Use, into: Into | None, spread: Spread | None) -> None:
        held = self._held

        def use_patched(place: int, values: Values) -> None:
            patch = held.get(tuple(chunks[place].tolist()))
            use(place, patch.over(values) if patch else values)

        tasks = self.reader.tasks(chunks, use_patched) if held else self.reader.tasks(chunks, use, into)
        (spread or self.reader.spread)(tasks)

    def assign(self, selection: Selection, block: Values, guard: Task) -> None:
        """Write a block, one shard at a time. Only the selected values change, whoever else is writing."""

        def write(shard: Shape, pieces: list[Piece]) -> None:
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

    def flush(self, guard: Task) -> None:
        with self._lock:
            by_shard: dict[Shape, dict[Shape, Patch]] = defaultdict(dict)
            for chunk, patch in self._held.items():
                is_whole = patch.mask is None or patch.mask.all()
                by_shard[self._shard_of(chunk)][chunk] = Patch(patch.values) if is_whole else patch
            writes = [partial(self.writer.patch, shard, patches, guard) for shard, patches in by_shard.items()]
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

    def _patched(self, patch: Patch | None, selection: Selection, piece: Piece, block: Values) -> Patch:
        values = block[piece.outside]
        if patch is None and not selection.points and values.shape == self.chunk:
            return Patch(values[piece.inside])  # which only reverses the axes that were selected backwards
        patch = patch or self._blank_patch()
        patch.values.transpose(selection.axes)[piece.inside] = values
        if patch.mask is not None:
            patch.mask.transpose(selection.axes)[piece.inside] = True
        return patch


def _cut_at_chunks(starts: Ints, counts: Ints, size: int) -> tuple[Ints, Ints, Ints, Ints]:
    """How many pieces each run has, then each piece's chunk, and where it starts and stops there."""
    firsts = starts // size
    met = np.where(counts, (starts + counts - 1) // size - firsts + 1, 0)
    numbers = expand(firsts, met)
    lows = np.maximum(np.repeat(starts, met) - numbers * size, 0)
    return met, numbers, lows, np.minimum(np.repeat(starts + counts, met) - numbers * size, size)


def _grouped(keys: Ints) -> tuple[Ints, list[list[int]]]:
    """The distinct keys, and for each the places where it stands."""
    order = np.argsort(keys, kind="stable")
    bounds, places = bounds_of_equal(keys[order]), order.tolist()
    return keys[order[bounds[:-1]]], [places[start:stop] for start, stop in pairwise(bounds.tolist())]
