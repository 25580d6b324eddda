"""Reading an array in chunks: by selection, by row or by runs of rows, as a copy or where the rows are mapped."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from chunkstore.arrays.chunks import (
    SHORT_ROW,
    TINY_CHUNK,
    ChunkReader,
    Decode,
    Into,
    LocalTasks,
    Located,
    Patch,
    Plan,
    Spread,
    Use,
    in_turn,
)
from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.mapped_rows import MappedRows, MappedRuns, copy_chunks
from chunkstore.arrays.runs import bounds_of_equal, distinct, expand, offsets_of
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.shuffled_rows import Load, ShuffledPool, ShuffledRows, suits_slabs
from chunkstore.arrays.types import Allocate, Ints, Shape, Values

#: Copies or decodes some of the rows that were asked for, by their places among them. It may find damage.
Copy: TypeAlias = Callable[[Ints, Allocate | None], Values]

_LONG_COPY = 32 << 10  # below this many bytes from a chunk, one gather by address beats a Python step for each
_LONG_RUN = 256  # rows, from which on a Python step for each run beats any work for each row
_FEW_ROWS = 4
_MANY_CHUNKS = 16


class ReadableArray:
    """Rows of `row_shape`. How many there are is the caller's to know, since each commit has its own count."""

    def __init__(self, reader: ChunkReader, row_shape: Shape) -> None:
        self.reader, self.row_shape = reader, row_shape
        self.chunk, self.shard, self.dtype = reader.chunk, reader.shard, reader.fill.dtype
        self.row_bytes = math.prod(row_shape) * self.dtype.itemsize
        self._whole_rows = bool(self.chunk) and self.chunk[1:] == row_shape
        self._held: dict[Shape, Patch] = {}  # assignments that are not yet written, which reads must see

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

        def use(_: int, values: Values) -> None:
            is_own = len(values) == 1 and values.flags.owndata  # just decoded
            found.append(values if is_own else values[inside : inside + 1].copy())

        self.reader.read_one((number, *[0] * len(self.row_shape)), use)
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
        if out.nbytes < _LONG_COPY * (len(bounds) - 1) and not self._held:
            chunks = self._coordinates(numbers[bounds[:-1]])
            located = self.reader.locate(chunks, spread or self.reader.spread) or self.reader.locate_decoded(chunks)
            if located:
                out[...] = self._rows_at(located, rows, chunks[:, 0], bounds)(slice(None))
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

        into = None
        if out.flags.c_contiguous and self.dtype.kind != "O" and len(chunks):
            firsts = np.array([group[0] if len(group) == 1 else -1 for group in groups])
            is_direct = (firsts >= 0) & (highs[firsts] - lows[firsts] == size)
            into = Into(raw_bytes(out), np.where(is_direct, offsets[firsts] * self.row_bytes, -1))
        self._visit(self._coordinates(chunks), use, into, spread)

    def _copy_mapped(self, numbers: Ints, offsets: Ints, out: Values, spread: Spread | None) -> bool:
        """Copy many small chunks whole to those rows of `out`, with no Python step for each. False if it cannot."""
        size = self.chunk[0] * self.row_bytes
        if not 0 < size < _LONG_COPY or len(numbers) < _MANY_CHUNKS or not out.flags.c_contiguous:
            return False
        if not (located := self._located(numbers, spread)):
            return False
        copy_chunks(located.addresses, located.owners, size, raw_bytes(out), offsets * self.row_bytes)
        return True

    def read_shuffled(self, rows: ShuffledRows, allocate: Allocate, spread: Spread | None) -> ShuffledPool | None:
        """Those rows, half shuffled. None unless they fill much of their chunks, and these are short and mapped."""
        is_fit = self._whole_rows and self.row_bytes and suits_slabs(self.chunk[0], self.row_bytes)
        chunks = rows.in_chunks(self.chunk[0]) if is_fit else None
        if chunks is None or not (load := self._loader(chunks.numbers, spread)):
            return None
        pool = ShuffledPool(chunks.lanes, self.row_shape, self.dtype, allocate)
        tasks = pool.tasks(chunks, load)
        is_tiny = self.chunk[0] * self.row_bytes <= TINY_CHUNK
        (spread or self.reader.spread)(LocalTasks(in_turn(tasks) if is_tiny else tasks))
        return pool

    def _loader(self, numbers: Ints, spread: Spread | None) -> Load | None:
        if located := self._located(numbers, spread):
            mapped = MappedRows(located.addresses, located.owners, self.chunk, self.dtype)
            return lambda start, stop: mapped(slice(start, stop)).reshape(-1, *self.row_shape)
        chunks = self._coordinates(numbers)
        if self._held or not self.reader.is_mapped(tuple(chunks[0].tolist())):
            return None
        if not (decode := self.reader.fetch(chunks, spread or self.reader.spread)):
            return None

        def load(start: int, stop: int) -> Values:
            whole = np.empty(((stop - start) * self.chunk[0], *self.row_shape), self.dtype)
            decode(range(start, stop), whole)
            return whole

        return load

    def rows_in_place(self, rows: Ints, spread: Spread | None = None) -> Copy | None:
        """Leave long rows as they are stored, to go straight into a batch later. None where they have to be read."""
        if not self._whole_rows or not len(rows) or self.row_bytes < SHORT_ROW or self._held:
            return None
        reader, spread, numbers = self.reader, spread or self.reader.spread, rows // self.chunk[0]
        if self.chunk[0] == 1 and self.row_bytes >= _LONG_COPY:
            chunks = self._coordinates(rows)
            if decode := reader.fetch(chunks, spread) or reader.fetch_unchecked(chunks, spread):
                return partial(self._decoded, decode)
        bounds = bounds_of_equal(numbers)
        chunks = numbers[bounds[:-1]]
        return self._rows_at(located, rows, chunks, bounds) if (located := self._located(chunks, spread)) else None

    def _decoded(self, decode: Decode, picks: Ints, allocate: Allocate | None) -> Values:
        out = (allocate or np.empty)((len(picks), *self.row_shape), self.dtype)
        decode(picks.tolist(), out)
        return out

    def locate_runs(self, starts: Ints, counts: Ints, spread: Spread | None = None) -> MappedRuns | None:
        """Check runs of consecutive rows and leave them where they are mapped. Some, but not all, may be empty."""
        met, numbers, lows, highs = _cut_at_chunks(starts, counts, self.chunk[0])
        if not (located := self._located(numbers, spread)):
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
        return distinct(expand(firsts, (starts + counts - 1) // self.chunk[0] - firsts + 1))

    def plans(self, numbers: Ints) -> list[Plan]:
        """How to fetch ahead every chunk with one of those numbers along the first axis."""
        across = [np.arange(-(-n // size)) for n, size in zip(self.row_shape, self.chunk[1:], strict=True)]
        chunks = np.stack(np.meshgrid(distinct(numbers), *across, indexing="ij"), axis=-1)
        return self.reader.plans(chunks.reshape(-1, len(self.chunk)))

    def _rows_at(self, located: Located, rows: Ints, chunks: Ints, bounds: Ints) -> MappedRows:
        """The rows between each two `bounds` lie in the next of `chunks`."""
        addresses = np.repeat(located.addresses - chunks * (self.chunk[0] * self.row_bytes), np.diff(bounds))
        addresses += rows * self.row_bytes
        return MappedRows(addresses, located.owners, self.row_shape, self.dtype)

    def _located(self, numbers: Ints, spread: Spread | None) -> Located | None:
        chunks = self._coordinates(numbers)
        return None if self._held else self.reader.locate(chunks, spread or self.reader.spread)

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
