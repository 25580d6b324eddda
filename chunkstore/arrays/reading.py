"""Reading an array in chunks: find the chunks in memory, then gather rows from a table of their addresses."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.arrays.boxes import pieces_of_boxes
from chunkstore.arrays.chunks import ChunkReader, Decode, DownloadPlanner, Fetching, Into, Located, Patch, Spread, Use
from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.runs import bounds_of_equal, distinct, expand
from chunkstore.arrays.selection import Selection
from chunkstore.arrays.types import Allocate, Ints, Shape, Values
from chunkstore.arrays.wanted import Wanted
from chunkstore.kernel.memory import address_of
from chunkstore.kernel.table import ChunkTable, row_at
from chunkstore.support import tally

_LONG_ROW = 32 << 10  # from this size on, the bookkeeping for each compressed row is negligible
_SHARED_COPY = 16 << 20  # bytes from which a slice is copied by several threads
_SLACK = 1.125  # whole chunks are staged if they are at most this many times the size of the wanted rows


@dataclass(slots=True)
class StagedRows:
    """Runs of rows, checked and in memory. Run `i` begins at row `starts[i]` of `table`, or with no `starts` at `i`."""

    table: ChunkTable
    starts: Ints | None

    def __call__(self, picks: Ints, allocate: Allocate | None = None) -> Values:
        """Copy the picked rows into a new array. Each run must be a single row."""
        if self.starts is None:
            return self.table.take(picks, None, allocate)
        return self.table.take(self.starts, picks, allocate)


class ReadableArray:
    """Rows of `row_shape`. How many there are is the caller's to know, since each commit has its own count.

    A read with no `spread` may keep its chunks in memory for the next. One with a `spread` is a loader's, which plans
    its own reading.
    """

    def __init__(self, reader: ChunkReader, row_shape: Shape) -> None:
        self.reader, self.row_shape = reader, row_shape
        self.chunk, self.shard, self.dtype = reader.chunk, reader.shard, reader.fill.dtype
        self.row_bytes = math.prod(row_shape) * self.dtype.itemsize
        # Whether each row is contiguous in one chunk. Tiled rows are put together by NumPy instead of the kernel.
        self._whole_rows = bool(self.chunk) and self.chunk[1:] == row_shape and not self.dtype.hasobject
        self._held: dict[Shape, Patch] = {}  # assignments that are not yet written, which reads must see

    def stage(self, wanted: Wanted, spread: Spread | None = None, allocate: Allocate = np.empty) -> StagedRows:
        """Check the rows and leave them where they are mapped, or else decode them into memory from `allocate`."""
        tally.count("bytes_read", wanted.total * self.row_bytes)
        table = self._locate(wanted, spread) or self._whole_chunks(wanted, spread, allocate)
        if table is None:
            pool = self._copied(wanted, spread, allocate)
            return StagedRows(ChunkTable.of_array(pool), None if wanted.counts is None else wanted.offsets)
        if wanted.has_long_runs:  # looking up a row's number would cost as much as copying a short row
            cuts = wanted.cuts(self.chunk[0])
            return StagedRows(table.end_to_end(cuts.starts, cuts.counts), None)
        return StagedRows(table, wanted.starts)

    def stage_compressed(self, rows: Ints, spread: Spread | None = None) -> Decode | None:
        """Check long rows that are each a compressed chunk, to be decoded later straight into a batch."""
        if not (self._whole_rows and self.chunk[0] == 1 and self.row_bytes >= _LONG_ROW) or self._held:
            return None
        if decode := self.reader.checked(self._coordinates(rows), spread or self.reader.spread):
            tally.count("bytes_read", len(rows) * self.row_bytes)
        return decode

    def read_rows(self, wanted: Wanted, spread: Spread | None = None, allocate: Allocate = np.empty) -> Values:
        """A copy of the rows, end to end, reading each chunk once."""
        tally.count("bytes_read", wanted.total * self.row_bytes)
        is_one_run = len(wanted.starts) == 1 and wanted.total > 0
        if is_one_run and (found := self._in_one_chunk(wanted.starts.item(0), wanted.total)):
            return row_at(found[0], (wanted.total, *self.row_shape), self.dtype)  # type: ignore[no-any-return]
        is_long_slice = is_one_run and wanted.total * self.row_bytes > _SHARED_COPY
        if is_long_slice or not (table := self._locate(wanted, spread)):
            return self._copied(wanted, spread, allocate)
        if wanted.counts is None:
            return table.take(wanted.starts, None, allocate)
        return table.take_runs(wanted.starts, wanted.counts, allocate)

    def read_row(self, row: int) -> Any:
        """As `read_rows` of one row, with none of the planning if its chunk is in memory."""
        if found := self._in_one_chunk(row, 1):
            return row_at(found[0], self.row_shape, self.dtype)
        return self.read_rows(Wanted(np.array([row])))[0]

    def read(self, selection: Selection) -> Values:
        """The selection's block."""
        others_whole = all(selection.ranges.get(axis) == range(n) for axis, n in enumerate(self.row_shape, 1))
        if not (self._whole_rows and others_whole and all(selection.block_shape)):
            return self._read_pieces(selection, np.empty(selection.block_shape, self.dtype), None)
        span = selection.ranges.get(0)
        is_run = span is not None and span.step == 1
        wanted = Wanted(np.array([span[0]]), np.array([len(span)])) if span and is_run else Wanted(selection.along(0))
        return self.read_rows(wanted).reshape(selection.block_shape)

    def read_boxes(self, lows: Ints, highs: Ints, out: Values, spread: Spread | None = None) -> None:
        """Copy the box from `lows[i]` to `highs[i]`, rows first, to the start of `out[i]`. Boxes share their reads."""
        for pieces in pieces_of_boxes(lows, highs, self.chunk, out):
            self._visit(pieces.chunks, pieces.copy, None, spread)

    def plans(self, numbers: Ints, fetching: Fetching) -> list[DownloadPlanner]:
        """Plan the downloads of all chunks that have one of those numbers along the first axis."""
        across = [np.arange(-(-n // size)) for n, size in zip(self.row_shape, self.chunk[1:], strict=True)]
        chunks = np.stack(np.meshgrid(distinct(numbers), *across, indexing="ij"), axis=-1)
        return self.reader.plans(chunks.reshape(-1, len(self.chunk)), fetching)

    def _in_one_chunk(self, start: int, count: int) -> tuple[int, object] | None:
        """The address of consecutive rows that lie in one chunk in memory, and what keeps them alive."""
        number, inside = divmod(start, self.chunk[0])
        if not self._whole_rows or self._held or inside + count > self.chunk[0]:
            return None
        found = self.reader.locate_one(number)
        return found and (found[0] + inside * self.row_bytes, found[1])

    def _locate(self, wanted: Wanted, spread: Spread | None) -> ChunkTable | None:
        """The rows' chunks where they are mapped, or else among the recent ones."""
        if not self._whole_rows or self._held or not wanted.total or (spread and not self.reader.is_raw):
            return None
        numbers = wanted.chunks(self.chunk[0])
        located = self.reader.locate(numbers, spread or self.reader.spread) if self.reader.is_raw else None
        if not (located or spread):
            is_sparse = 2 * wanted.total <= len(numbers) * self.chunk[0]
            located = self.reader.locate_recent(self._coordinates(numbers), is_sparse)
        return located and ChunkTable.of_chunks(numbers, *located, self.chunk, self.dtype)

    def _whole_chunks(self, wanted: Wanted, spread: Spread | None, allocate: Allocate) -> ChunkTable | None:
        """Copy or decode the rows' whole chunks into a pool. None if too little of them is wanted."""
        size = self.chunk[0]
        if not self._whole_rows or len(numbers := wanted.chunks(size)) * size > wanted.total * _SLACK:
            return None
        pool = self._copied(Wanted(numbers * size, np.full(len(numbers), size)), spread, allocate)
        addresses = address_of(pool) + np.arange(len(numbers)) * (size * self.row_bytes)
        return ChunkTable.of_chunks(numbers, addresses, pool, self.chunk, self.dtype)

    def _copied(self, wanted: Wanted, spread: Spread | None, allocate: Allocate) -> Values:
        """Copy out just the rows, a few chunks at a time.

        A chunk that is wanted whole is decoded straight into place.
        """
        out, size = allocate((wanted.total, *self.row_shape), self.dtype), self.chunk[0]
        if not out.size:
            return out
        if not self._whole_rows:
            rows = wanted.rows
            return self._read_pieces(Selection(rows, (int(rows.max()) + 1, *self.row_shape)), out, spread)
        cuts = wanted.cuts(size).by_chunk()
        bounds = bounds_of_equal(cuts.numbers)
        firsts, sizes = bounds[:-1], np.diff(bounds)
        numbers = cuts.numbers[firsts]

        def use(places: Ints, located: Located) -> None:
            table = ChunkTable.of_chunks(numbers[places], *located, self.chunk, self.dtype)
            mine = expand(firsts[places], sizes[places])
            table.copy_runs(cuts.starts[mine], cuts.counts[mine], cuts.targets[mine], out)

        is_whole = (sizes == 1) & (cuts.counts[firsts] == size)
        into = Into(raw_bytes(out), np.where(is_whole, cuts.targets[firsts] * self.row_bytes, -1))
        self._visit(self._coordinates(numbers), use, into, spread)
        return out

    def _coordinates(self, numbers: Ints) -> Ints:
        chunks = np.zeros((len(numbers), len(self.chunk)), np.int64)
        chunks[:, 0] = numbers
        return chunks

    def _read_pieces(self, selection: Selection, block: Values, spread: Spread | None) -> Values:
        pieces = list(selection.pieces(self.chunk))

        def use(places: Ints, located: Located) -> None:
            for at, place in enumerate(places.tolist()):
                values = located.values(at, self.chunk, self.dtype)
                block[pieces[place].outside] = values.transpose(selection.axes)[pieces[place].inside]

        chunks = np.array([piece.chunk for piece in pieces], np.int64).reshape(len(pieces), len(self.chunk))
        self._visit(chunks, use, None, spread)
        return block

    def _visit(self, chunks: Ints, use: Use, into: Into | None, spread: Spread | None) -> None:
        held = self._held

        def use_patched(places: Ints, located: Located) -> None:
            for at, chunk in enumerate(chunks[places].tolist()):
                values = located.values(at, self.chunk, self.dtype)
                if patch := held.get(tuple(chunk)):
                    values = np.require(patch.over(values), requirements="C")
                use(places[at : at + 1], Located(np.array([address_of(values)]), [values]))

        if not (spread or into) and len(chunks) and (located := self.reader.locate_recent(chunks, False)):
            (use_patched if held else use)(np.arange(len(chunks)), located)
            return
        tasks = self.reader.tasks(chunks, use_patched) if held else self.reader.tasks(chunks, use, into)
        (spread or self.reader.spread)(tasks)
