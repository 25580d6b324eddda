"""From each user's items to each item's users, by a sort on disk."""

import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np

from chunkstore.api.dataset import Dataset, dataset_of
from chunkstore.api.rows import Rows, source_of
from chunkstore.api.saving import check_apart
from chunkstore.arrays.dtypes import raw_bytes
from chunkstore.arrays.runs import bounds_of_equal
from chunkstore.arrays.types import DType, Ints, Values
from chunkstore.columns.batches import Batch
from chunkstore.columns.ragged import Ragged
from chunkstore.kinds.field import Field
from chunkstore.packing.histories import Names, id_dtype, read_ids, read_lists
from chunkstore.packing.temporary import temporary_dataset
from chunkstore.storage.urls import Url, storage_at
from chunkstore.support.arguments import buffer_bytes
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source
from chunkstore.views.derived import digest
from chunkstore.writing.creation import write_table

BUFFER = 256 << 20
_BYTES_FOR_A_PAIR = 64  # its two ids, several times over while they are sorted
_SAMPLES_IN_A_RUN = 4096


class Pairs(NamedTuple):
    """Pairs of a row id and an item. `slabs` holds them as arrays of equal length, and `identity` names the set."""

    slabs: Iterable[tuple[Values, Values]]
    row_dtype: DType
    item_dtype: DType
    identity: str


def transpose(
    ds: Rows,
    url: Url | None = None,
    *,
    row_id: str = "row_id",
    history: str = "history",
    buffer: int | str = BUFFER,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Turn each user's items into each item's users, and store those as a new dataset.

    It has a row for each item that occurs, in rising order. An item's users are in stored order, and repeats are kept.
    The pairs are sorted in the temporary folder.

    Args:
        ds: A dataset or a view with an id and a list of item ids in each row.
        url: Where to write the dataset. With None it lies in the temporary folder until the process ends.
        row_id: The component that holds the ids, in `ds` and in the result.
        history: The component that holds the lists, in `ds` and in the result.
        buffer: The memory to use, beside the longest new list, in bytes or as text such as `"1GiB"`.
        overwrite: Replace a dataset that is already there.
        storage_options: Options for the URL's storage, such as credentials or an endpoint.

    Raises:
        KeyError: A name is not that of a component.
        ValueError: A component does not hold integers, or `url` overlaps `ds`.
        FileExistsError: `url` holds a dataset and `overwrite` is False, or it holds other files.

    Examples:
        >>> users = cs.from_arrays("users", {"row_id": [7, 8], "history": [[1, 2], [2]]})
        >>> items = cs.packing.transpose(users, "items")
        >>> items["row_id", :].tolist(), items["history", :].tolist()
        ([1, 2], [[7], [7, 8]])
    """
    source, names, buffer = source_of(ds), Names(row_id, history), buffer_bytes(buffer)
    pairs = pairs_of(source, names)
    if url is None:
        return transposed(pairs, names, buffer)
    storage = storage_at(url, storage_options)
    check_apart(storage, [source])
    return _write(pairs, names, buffer, storage, overwrite)


def pairs_of(source: Source, names: Names) -> Pairs:
    def slabs() -> Iterator[tuple[Values, Values]]:
        for rows in source.parts():
            items, lengths = read_lists(source, names.history, rows, ReadOptions())
            yield read_ids(source, names.row_id, rows, ReadOptions()).repeat(lengths), items

    dtypes = id_dtype(source, names.row_id, False), id_dtype(source, names.history, True)
    return Pairs(slabs(), *dtypes, digest(source.fingerprint(len(source)), len(source), *names[:2]))


def transposed(pairs: Pairs, names: Names, buffer: int = BUFFER) -> Dataset:
    return temporary_dataset(digest("transpose", pairs.identity), lambda path: _write(pairs, names, buffer, path))


def _write(pairs: Pairs, names: Names, buffer: int, url: Url, overwrite: bool = False) -> Dataset:
    def batches() -> Generator[Batch, None, None]:
        with tempfile.TemporaryFile() as file:
            runs = _SortedRuns(file, pairs, max(1, buffer // _BYTES_FOR_A_PAIR))
            for owners, items in runs.merged():
                bounds = bounds_of_equal(items)
                yield {names.row_id: items[bounds[:-1]], names.history: Ragged(owners, bounds)}

    fields = {names.row_id: Field((), pairs.item_dtype), names.history: Field((None,), pairs.row_dtype)}
    with closing(batches()) as rows:
        return dataset_of(write_table(storage_at(url), fields, rows, overwrite=overwrite))


class _SortedRuns:
    """All the pairs in a file, as runs of at most `size` that are each sorted by item."""

    def __init__(self, file: IO[bytes], pairs: Pairs, size: int) -> None:
        self._file, self._size, self._step = file, size, max(1, size // _SAMPLES_IN_A_RUN)
        self._dtype = np.dtype([("owner", pairs.row_dtype), ("item", pairs.item_dtype)])
        self._bounds, self._samples = [0], [np.zeros(0, pairs.item_dtype)]
        run, filled = np.empty(size, self._dtype), 0
        for owners, items in pairs.slabs:
            while count := min(size - filled, len(items)):
                part = run[filled : filled + count]
                part["owner"], part["item"] = owners[:count], items[:count]
                owners, items, filled = owners[count:], items[count:], filled + count
                if filled == size:
                    self._add(run)
                    filled = 0
        self._add(run[:filled])

    def _add(self, run: Values) -> None:
        run = _by_item(run)
        self._file.write(raw_bytes(run).data)
        self._bounds.append(self._bounds[-1] + len(run))
        self._samples.append(run["item"][:: self._step].copy())

    def _read(self, starts: Iterable[int], stops: Iterable[int]) -> Values:
        parts = []
        for start, stop in zip(starts, stops, strict=True):
            self._file.seek(start * self._dtype.itemsize)
            parts.append(self._file.read((stop - start) * self._dtype.itemsize))
        return np.frombuffer(b"".join(parts), self._dtype)

    def merged(self) -> Iterator[tuple[Values, Values]]:
        """(row ids, items) by rising item, in slabs of about half a run that never divide an item."""
        dividers = np.unique(np.sort(np.concatenate(self._samples))[:: max(1, self._size // self._step // 2)])
        cuts: Ints = np.empty((len(dividers) + 2, len(self._bounds) - 1), np.int64)
        cuts[0], cuts[-1] = self._bounds[:-1], self._bounds[1:]
        for run, (start, stop) in enumerate(pairwise(self._bounds)):
            cuts[1:-1, run] = start + self._read([start], [stop])["item"].searchsorted(dividers)
        for starts, stops in pairwise(cuts):
            if len(slab := _by_item(self._read(starts.tolist(), stops.tolist()))):
                yield slab["owner"].copy(), slab["item"]


def _by_item(pairs: Values) -> Values:
    """A stable sort. Where an item and its place fit in one number, NumPy sorts those several times faster."""
    items, bits = pairs["item"], len(pairs).bit_length()
    if not len(pairs) or (int(items.max()) - int(items.min())).bit_length() + bits > 63:
        return pairs.take(items.argsort(kind="stable"))
    keys: Ints = np.subtract(items, items.min(), dtype=np.int64)
    keys <<= bits
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= (1 << bits) - 1
    return pairs.take(keys)
