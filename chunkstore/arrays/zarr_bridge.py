"""Other writers' arrays, through zarr's public API. Importing this imports zarr, which is slow."""

import asyncio
import copy
import warnings
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.storage import StorePath

from chunkstore.arrays.chunks import ChunkReader, ChunkWriter, Into, Located, Patch, ShardDamageError, Task, Use
from chunkstore.arrays.documents import Document
from chunkstore.arrays.layout import check_chunk_size
from chunkstore.arrays.types import Ints, Shape, Values
from chunkstore.arrays.zarr_codecs import LOSSY, codec_names
from chunkstore.errors import ChunkstoreError
from chunkstore.kernel.memory import address_of
from chunkstore.storage.base import Storage
from chunkstore.support.threads import Lock
from chunkstore.support.warn import warn

_PARSING = Lock()  # zarr's settings, and the filters of warnings, are shared by all threads


class StorageStore(Store):
    """Adapts a Storage to zarr's Store interface."""

    supports_writes = supports_deletes = supports_listing = True

    def __init__(self, storage: Storage, read_only: bool = False) -> None:
        super().__init__(read_only=read_only)
        self.storage = storage

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StorageStore) and other.storage is self.storage

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        start, stop = 0, None
        if isinstance(byte_range, RangeByteRequest):
            start, stop = byte_range.start, byte_range.end
        elif byte_range is not None:
            start = byte_range.offset if isinstance(byte_range, OffsetByteRequest) else -byte_range.suffix
        try:
            return prototype.buffer.from_bytes((await asyncio.to_thread(self.storage.get, key, start, stop)).data)
        except FileNotFoundError:
            return None

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self.storage.exists, key)

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self.storage.put, key, value.to_bytes())

    async def delete(self, key: str) -> None:
        await asyncio.to_thread(self.storage.delete, [key])

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self.storage.list(prefix.rstrip("/")):
            yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in self.storage.children(prefix.rstrip("/")):
            yield name


class ZarrChunks(ChunkReader, ChunkWriter):
    """An array in any form that zarr knows. Writers in different processes may overwrite each other's chunks."""

    def __init__(self, storage: Storage, path: str, document: Document) -> None:
        self._storage, self._path, self._document = storage, path, document
        with _PARSING, warnings.catch_warnings(), zarr.config.set({"array.rectilinear_chunks": True}):
            warnings.simplefilter("ignore")  # warnings about the array's metadata, which only its writer can act on
            self.array = zarr.Array.from_dict(StorePath(StorageStore(storage), path), copy.deepcopy(document))
        self.chunk, self.shard = _regular_grid(self.array, document)
        stored = self.array.dtype
        dtype = np.dtype(object) if stored.kind == "T" else stored.newbyteorder("=")
        check_chunk_size(self.chunk, dtype)
        fill: Any = self.array.fill_value
        fill = "NaT" if fill is None and dtype.kind in "mM" else fill
        self.fill = np.zeros((), stored).astype(dtype) if fill is None else np.array(fill, dtype)
        self._is_lossy = bool(codec_names(document) & LOSSY)
        self.remote = storage.remote
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ZarrChunks, (self._storage, self._path, self._document)

    def tasks(self, chunks: Ints, use: Use, into: Into | None = None) -> list[Task]:
        def read(place: int, chunk: Shape) -> None:
            with self._decoding(chunk):
                values = np.asarray(self.array[self._region(chunk)], self.fill.dtype)
            if values.shape != self.chunk:
                values = np.pad(values, self._overhang(values.shape), "empty")
            values = np.require(values, requirements="C")
            use(np.array([place]), Located(np.array([address_of(values)]), [values]))

        return [partial(read, place, tuple(chunk)) for place, chunk in enumerate(chunks.tolist())]

    def patch(self, shard: Shape, patches: dict[Shape, Patch], guard: Task, appended: range | None = None) -> None:
        guard()
        with self._lock:
            for chunk, patch in patches.items():
                with self._decoding(chunk):
                    old = np.array(self.array[self._region(chunk)], self.fill.dtype)
                inside: Any = (*map(slice, old.shape), ...)
                np.copyto(old, patch.values[inside], where=True if patch.mask is None else patch.mask[inside])
                self.array[self._region(chunk)] = old
                if self._is_lossy:
                    self._name_changes(old, np.asarray(self.array[self._region(chunk)]))

    def _name_changes(self, given: Values, stored: Values) -> None:
        if ((given != stored) & (given == given)).any():
            warn(
                f"The codecs of {self._storage.url(self._path)} round or wrap what they cannot hold, and have changed "
                "some of the values assigned. To keep them all, save() it as a dataset and assign to that."
            )

    def _region(self, chunk: Shape) -> tuple[slice, ...]:
        return tuple(slice(n * size, (n + 1) * size) for n, size in zip(chunk, self.chunk, strict=True))

    def _overhang(self, shape: Shape) -> list[tuple[int, int]]:
        return [(0, size - n) for n, size in zip(shape, self.chunk, strict=True)]

    @contextmanager
    def _decoding(self, chunk: Shape) -> Iterator[None]:
        try:
            yield
        except (ChunkstoreError, MemoryError, PermissionError, ConnectionError, TimeoutError):
            raise
        except Exception as error:  # each codec has errors of its own
            rows = range(chunk[0] * self.chunk[0], (chunk[0] + 1) * self.chunk[0]) if chunk else range(1)
            problem = f"zarr cannot read its chunk {chunk} ({type(error).__name__}: {error})"
            raise ShardDamageError(self._storage.url(self._path), problem, rows) from error


def _regular_grid(array: Any, document: Document) -> tuple[Shape, Shape]:
    """The shapes of chunks and shards. Where those vary, regions as large as the largest are read and written."""
    grid = document.get("chunk_grid", {})
    if grid.get("name") != "rectilinear":
        chunk, shard = array.chunks, array.shards or array.chunks
    elif "sharding_indexed" in codec_names(document):
        chunk = shard = array.chunks
    else:  # each axis is one length, or a list of lengths and of pairs of a length and its count
        axes = [axis if isinstance(axis, list) else [axis] for axis in grid["configuration"]["chunk_shapes"]]
        chunk = shard = [max((run[0] if isinstance(run, list) else run for run in axis), default=1) for axis in axes]
    return tuple(max(n, 1) for n in chunk), tuple(max(n, 1) for n in shard)
