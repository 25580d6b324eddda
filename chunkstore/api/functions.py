"""Opening, making, joining and deleting datasets."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from chunkstore.api.array import ViewArray
from chunkstore.api.dataset import Dataset, dataset_of
from chunkstore.api.rows import Rows, View
from chunkstore.api.saving import check_apart
from chunkstore.storage.base import CacheOption
from chunkstore.storage.urls import Url, storage_at
from chunkstore.support.arguments import whole_number
from chunkstore.support.progress import Progress
from chunkstore.tables.appender import check_names, common_length
from chunkstore.tables.creation import delete_table, write_table
from chunkstore.tables.field import Field
from chunkstore.tables.folder import TIMEOUT, Folder
from chunkstore.tables.inference import compressed, field_of_column, field_of_rows
from chunkstore.tables.source import Source
from chunkstore.views.concat import Concat

StorageOptions = Mapping[str, Any] | None

_BATCH_ROWS = 1024
_BATCH_BYTES = 32 << 20


def open(
    url: Url,
    mode: str = "r",
    *,
    cache: CacheOption = None,
    timeout: float = TIMEOUT,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open a dataset, or in place any Zarr v2 or v3 group or array. `"r+"` allows writes.

    `cache` is a folder or a Cache for remote data. With None, loaders use a temporary one; False keeps to memory.
    """
    return Dataset("", storage_at(url, storage_options), mode, cache=cache, timeout=timeout)


def create(
    url: Url,
    fields: Mapping[str, Field],
    *,
    rows: int = 0,
    attrs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """A new dataset, open for writing. With `rows`, it starts that long and reads as `fill` until written."""
    storage, rows = storage_at(url, storage_options), whole_number("rows", rows)
    return dataset_of(write_table(storage, fields, [], overwrite=overwrite, attrs=attrs, unwritten_rows=rows))


def from_arrays(
    url: Url,
    arrays: Mapping[str, Any],
    *,
    fields: Mapping[str, Field] | None = None,
    compress: Any = None,
    compresslevel: float | None = None,
    attrs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """A new dataset from a dict of arrays, memory maps or lists, in bounded memory.

    Lists of unequal arrays become ragged. `fields` fixes the Field of any component. `compress` is one codec, or a
    dict by name.
    """
    if not isinstance(arrays, Mapping) or not arrays:
        raise ValueError(f'from_arrays() needs a dict with at least one array, such as {{"x": x}}, not {arrays!r:.80}.')
    storage, total = storage_at(url, storage_options), common_length(arrays)
    check_apart(storage, [array.source for array in arrays.values() if isinstance(array, ViewArray)])
    given = _given_fields(fields, arrays)
    found = {name: given.get(name) or field_of_column(name, column) for name, column in arrays.items()}
    found = compressed(found, compress, compresslevel)
    store = write_table(storage, found, [arrays], overwrite=overwrite, attrs=attrs, total=total, progress=progress)
    return dataset_of(store)


def from_rows(
    url: Url,
    rows: Iterable[Mapping[str, Any]],
    *,
    fields: Mapping[str, Field] | None = None,
    compress: Any = None,
    compresslevel: float | None = None,
    attrs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """A new dataset from any iterable of dicts, in bounded memory.

    A component that is not in `fields` takes its shape and type from the first 1,024 rows, or the first 32 MiB.
    """
    storage = storage_at(url, storage_options)
    if isinstance(rows, Rows):
        check_apart(storage, [rows.source])
        fields = {**{name: field_of_column(name, array) for name, array in rows.items()}, **(fields or {})}
    batches = _batches_of(rows)
    first = next(batches, None)
    if first is None and not fields:
        raise ValueError("There are no rows to learn the components from. Pass fields=, or use create().")
    given = _given_fields(fields, first or fields or {})
    found = {name: given.get(name) or field_of_rows(name, values) for name, values in first.items()} if first else given
    found = compressed(found, compress, compresslevel)
    everything = itertools.chain([first] if first else [], batches)
    total = len(rows) if hasattr(rows, "__len__") else None  # type: ignore[arg-type]
    return dataset_of(
        write_table(storage, found, everything, overwrite=overwrite, attrs=attrs, total=total, progress=progress)
    )


def delete(url: Url, *, storage_options: StorageOptions = None) -> None:
    """Remove a dataset. A folder that is not one is refused, and files that are not the dataset's own are kept."""
    delete_table(Folder(storage_at(url, storage_options)))


def concat(datasets: Iterable[Rows]) -> View:
    """Datasets or views with the same components, one after another."""
    return View(Concat(sources_of(datasets)))


def sources_of(datasets: Iterable[Rows]) -> list[Source]:
    given = [] if isinstance(datasets, Rows) else list(datasets)
    if not given or not all(isinstance(one, Rows) for one in given):
        raise TypeError(f"Expected a list of at least one dataset or view, not {datasets!r:.80}.")
    return [one.source for one in given]


def _given_fields(fields: Mapping[str, Field] | None, names: Mapping[str, Any]) -> dict[str, Field]:
    if unknown := [name for name in fields or {} if name not in names]:
        raise ValueError(f"fields names {unknown}, but the data has only {list(names)}.")
    return dict(fields or {})


def _batches_of(rows: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, list[Any]]]:
    batch: dict[str, list[Any]] = {}
    count = size = 0
    for number, row in enumerate(rows):
        if not number and isinstance(row, Mapping):
            batch = {name: [] for name in row}
        check_names(batch, row, f"Row {number}")
        for name, values in batch.items():
            value = _kept(row[name])
            values.append(value)
            size += getattr(value, "nbytes", None) or (len(value) if isinstance(value, str | bytes | list) else 8)
        count += 1
        if count == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield batch
            batch, count, size = {name: [] for name in batch}, 0, 0
    if count:
        yield batch


def _kept(value: Any) -> Any:
    """A copy of whatever could change, since a generator may fill the same memory again for its next row."""
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, list):
        return copy.deepcopy(value) if value and isinstance(value[0], list | np.ndarray) else list(value)
    if getattr(value, "mode", None) == "P":  # a Pillow image of palette entries, not of colours
        value = value.convert("RGB")
    is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return np.asarray(value).copy() if is_array and not isinstance(value, np.generic) else value
