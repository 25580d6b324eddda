"""Choosing a new component's folder, chunks and shards, and a dataset's block."""

import hashlib
import math
import operator
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from chunkstore.arrays.types import Shape
from chunkstore.kinds.field import Field

BLOCK_BYTES = 128 << 10
SHARD_BYTES = 64 << 20
VALUES_CHUNK_BYTES = 16 << 10
NARROW_ROWS = 1024
_NARROW_BYTES = 4 << 10  # what all narrow components together may add to the reading of one block
_CHUNKS_IN_A_SHARD = 4096  # which keeps its index to 64 KiB
# The indexes of one shard from every array may always take this much, however few rows there are.
_FREE_INDEX_BYTES = 1536 << 10
_LEAST_CHUNKS_IN_A_SHARD = 64
_INDEX_ENTRY_BYTES = 16
# with a history, chunks this small get shards this small, so that an edit rewrites little
_EDITED_CHUNK_BYTES, _EDITED_SHARD_BYTES = 8 << 10, 1 << 20
_TILE_BYTES = 2 << 20
_FEW_COMPONENTS = 4
_MOST_SHARES = 32  # which keeps shards from falling below 1 MiB

_PLAIN_NAME = re.compile(r"(?!__)[A-Za-z0-9_]([A-Za-z0-9_.-]{0,62}[A-Za-z0-9_-])?")
_RESERVED = re.compile(r"(zarr|info)\.json|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def folder_for(name: str, taken: Iterable[str]) -> str:
    """The name itself where every file system can take it, and otherwise its plain letters and a hash."""
    used = {path.lower() for path in taken}
    if _PLAIN_NAME.fullmatch(name) and not _RESERVED.fullmatch(name) and name.lower() not in used:
        return name
    stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40] or "component"
    path = f"{stem}-{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:8]}"
    while path.lower() in used:
        path += "_"
    return path


def rows_in(size: float, row_bytes: float) -> int:
    return max(1, int(size // max(row_bytes, 1)))


def chunks_in_a_shard(chunk_bytes: int, shard_bytes: float | None = None) -> int:
    return min(_CHUNKS_IN_A_SHARD, rows_in(shard_bytes or SHARD_BYTES, chunk_bytes))


def is_wide(fields: Mapping[str, Field]) -> bool:
    """Whether these have so many arrays that the size of their shards depends on how much they will hold."""
    return _free_chunks(fields) < _CHUNKS_IN_A_SHARD


def _free_chunks(fields: Mapping[str, Field]) -> int:
    arrays = sum(1 if field.handler.is_fixed else 2 for field in fields.values())
    return max(_LEAST_CHUNKS_IN_A_SHARD, _FREE_INDEX_BYTES // _INDEX_ENTRY_BYTES // max(arrays, 1))


class Extent(NamedTuple):
    """How many rows a new dataset is expected to get, and how many values each component that varies, if known."""

    rows: int | None = None
    values: Mapping[str, int] = {}
    #: Whether it keeps its versions, and so is likely to have single rows changed.
    is_edited: bool = False


class Grids:
    """The chunks and shards of a dataset's fields, each of which depends on the widths of all."""

    def __init__(self, fields: Mapping[str, Field], extent: Extent | None = None) -> None:
        self.extent, self._free_chunks = extent or Extent(), _free_chunks(fields)
        widths = [field.row_bytes for field in fields.values() if field.handler.is_fixed]
        self._count, self._row_bytes = len(widths), sum(widths)
        self._block = rows_in(BLOCK_BYTES, self._row_bytes)
        if len(widths) < len(fields):
            self._block = min(self._block, NARROW_ROWS)  # how wide the other rows will be is not known yet
        self._narrow = sum(width * self._block < _NARROW_BYTES for width in widths)

    def of(self, field: Field) -> tuple[Shape, Shape]:
        if field.chunks:
            return field.chunks, field.shards or field.chunks
        row, rows = tuple(max(1, n) for n in field.least_shape), self._chunk_rows(field)
        if field.shards:
            inner = _tile(field.shards[1:], field.dtype.itemsize, SHARD_BYTES, exact=True)
            return (next(n for n in range(rows, 0, -1) if field.shards[0] % n == 0), *inner), field.shards
        if field.row_bytes > SHARD_BYTES:
            tile = _tile(row, field.dtype.itemsize, _TILE_BYTES)
            counts = _tile(tuple(-(-n // size) for n, size in zip(row, tile, strict=True)), _TILE_BYTES, SHARD_BYTES)
            return (1, *tile), (1, *(count * size for count, size in zip(counts, tile, strict=True)))
        return (rows, *row), (self.shard_rows(rows, field.row_bytes, self.extent.rows, self._shard_bytes(field)), *row)

    def shard_rows(self, chunk_rows: int, row_bytes: int, count: int | None, size: float | None = None) -> int:
        """The rows in a shard, for an array that is expected to get `count` rows.

        An empty shard's index is as long as a full one's. So where many arrays hold little, each gets room for twice
        its rows, or more while the index stays under half its data.
        """
        chunks = chunks_in_a_shard(chunk_rows * row_bytes, size)
        if self.extent.is_edited and chunk_rows * row_bytes <= _EDITED_CHUNK_BYTES:
            chunks = min(chunks, chunks_in_a_shard(chunk_rows * row_bytes, _EDITED_SHARD_BYTES))
        if count:
            enough = max(self._free_chunks, 2 * -(-count // chunk_rows), count * row_bytes // (2 * _INDEX_ENTRY_BYTES))
            chunks = min(chunks, enough)
        return chunk_rows * chunks

    def _shard_bytes(self, field: Field) -> float:
        """The target size of a shard.

        Many components divide one budget, since a writer holds a shard of each in memory.
        """
        if self._count <= _FEW_COMPONENTS or field.row_bytes * 2 > self._row_bytes:
            return SHARD_BYTES
        return SHARD_BYTES / 2 * max(field.row_bytes / max(self._row_bytes, 1), 1 / min(self._count, _MOST_SHARES))

    def _chunk_rows(self, field: Field) -> int:
        """One block of rows, or for a narrow component a few, so that every chunk starts where a block does."""
        rows = min(NARROW_ROWS, rows_in(_NARROW_BYTES / max(self._narrow, 1), field.row_bytes))
        return max(1, rows // self._block) * self._block


def shard_of_tiles(field: Field, tile: Shape) -> Shape:
    """For rows of a fixed shape in chunks of one tile: several rows if they fit in a shard, or else part of one."""
    tile_bytes = math.prod(tile) * field.dtype.itemsize
    most = chunks_in_a_shard(tile_bytes)
    counts = _tile(tuple(max(1, -(-n // size)) for n, size in zip(field.least_shape, tile, strict=True)), 1, most)
    is_whole = all(count * size >= n for count, size, n in zip(counts, tile, field.least_shape, strict=True))
    return (most // math.prod(counts) if is_whole else 1, *map(operator.mul, counts, tile))


def _tile(shape: Shape, item_bytes: int, most: int, exact: bool = False) -> Shape:
    """Halve the longest axis until the tile is small enough. With `exact`, only while that divides evenly."""
    tile = list(shape)
    while math.prod(tile) * item_bytes > most and (axes := [i for i, n in enumerate(tile) if not (exact and n % 2)]):
        axis = max(axes, key=tile.__getitem__)
        tile[axis] = -(-tile[axis] // 2)
    return tuple(tile)


def block_for(widths: Iterable[tuple[float, int | None]]) -> int:
    """The rows in a shuffle block, from each component's row bytes and chunk rows (None where rows vary).

    It is about 128 KiB of rows, in whole chunks of the widest component.
    """
    widths = list(widths)
    rows = rows_in(BLOCK_BYTES, sum(size for size, _ in widths))
    chunk = max(widths, key=lambda width: width[0], default=(0, 1))[1]
    return min(rows, NARROW_ROWS) if chunk is None else max(1, rows // chunk) * chunk
