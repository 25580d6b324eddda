"""Opening, making, joining and deleting datasets."""

from collections.abc import Iterable, Mapping, Sized
from contextlib import closing
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from chunkstore.api.array import ViewArray
from chunkstore.api.dataset import Dataset, View, dataset_of
from chunkstore.api.given_rows import GivenRows
from chunkstore.api.rows import Rows
from chunkstore.api.saving import batches_to_save, check_apart, saved_fields
from chunkstore.kinds.field import Field
from chunkstore.storage.base import CacheOption
from chunkstore.storage.urls import Url, storage_at
from chunkstore.support.arguments import whole_number
from chunkstore.support.extras import require
from chunkstore.support.progress import Progress
from chunkstore.tables.description import check_fields
from chunkstore.tables.folder import TIMEOUT, Folder
from chunkstore.tables.inference import compressed, field_of_column
from chunkstore.tables.source import Source
from chunkstore.views.concat import Concat
from chunkstore.views.mixed import Mix
from chunkstore.writing.appender import common_length
from chunkstore.writing.creation import delete_table, write_table
from chunkstore.writing.widening import Widening, is_blank, with_late_nulls

StorageOptions = Mapping[str, Any] | None


def open(
    url: Url,
    mode: str = "r",
    *,
    version: int | str | None = None,
    cache: CacheOption = None,
    timeout: float = TIMEOUT,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open a dataset, or in place any Zarr v2 or v3 group or array. `"r+"` allows writes.

    `cache` is a folder or a Cache for remote data. With None, loaders use a temporary one; False keeps to memory.
    With `version`, a number or a tag, the dataset is pinned to that version of its history.
    """
    return Dataset("", storage_at(url, storage_options), mode, cache=cache, timeout=timeout, version=version)


def create(
    url: Url,
    fields: Mapping[str, Field],
    *,
    rows: int = 0,
    attrs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    history: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """A new dataset, open for writing. With `rows`, it starts that long and reads as `fill` until written."""
    storage, rows = storage_at(url, storage_options), whole_number("rows", rows)
    return dataset_of(
        write_table(storage, fields, [], overwrite=overwrite, history=history, attrs=attrs, unwritten_rows=rows)
    )


def from_arrays(
    url: Url,
    arrays: Mapping[str, Any],
    *,
    fields: Mapping[str, Field] | None = None,
    compress: Any = None,
    compresslevel: float | None = None,
    attrs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    history: bool = False,
    progress: Progress = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """A new dataset from a dict of arrays, memory maps, Dask arrays or lists, in bounded memory.

    Lists of unequal arrays become ragged. `fields` fixes the Field of any component. `compress` is one codec, or a
    dict by name.
    """
    if not isinstance(arrays, Mapping) or not arrays:
        raise ValueError(
            'from_arrays() takes a path and then a dict with at least one array, such as {"x": x}, '
            f"not this {type(arrays).__name__}. "
            "For a DataFrame, pass dict(frame); for a list of dicts, use from_rows()."
        )
    storage = storage_at(url, storage_options)
    lazy = {name: column for name, column in arrays.items() if hasattr(column, "numblocks")}
    if on_dask := lazy and require("chunkstore_dask.writing", "dask"):
        lazy = on_dask.samples_of(storage, lazy)
    total = common_length(arrays)
    check_apart(storage, [array.source for array in arrays.values() if isinstance(array, ViewArray)])
    given = _given_fields(fields, arrays)
    found = {name: given.get(name) or field_of_column(name, column) for name, column in {**arrays, **lazy}.items()}
    found = compressed(found, compress, compresslevel)
    options: dict[str, Any] = {
        "overwrite": overwrite,
        "history": history,
        "attrs": attrs,
        "total": total,
        "progress": progress,
    }
    loose = found.keys() - given
    if on_dask:
        return dataset_of(
            with_late_nulls(partial(on_dask.write_arrays, storage, columns=arrays, **options), found, loose)
        )
    return dataset_of(write_table(storage, found, [arrays], widening=Widening(found, loose), **options))


def from_rows(
    url: Url,
    rows: Iterable[Mapping[str, Any]],
    *,
    fields: Mapping[str, Field] | None = None,
    compress: Any = None,
    compresslevel: float | None = None,
    attrs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    history: bool = False,
    progress: Progress = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """A new dataset from any iterable of dicts, in bounded memory.

    A component that is not in `fields` takes its shape and type from the first 1,024 rows, or the first 32 MiB.
    It becomes nullable at its first None or missing key, however late that is. Nested dicts become components named
    `a.b`, and lists that are no arrays of numbers become JSON. A Hugging Face dataset keeps its types and classes.
    """
    storage = storage_at(url, storage_options)
    if isinstance(rows, Rows):
        check_apart(storage, [rows.source])
        known = _given_fields(fields, rows.fields)
        found = compressed(saved_fields(rows.source, None, None) | known, compress, compresslevel)
        batches, widening = batches_to_save(rows.source, found), Widening(found, found.keys() - known)
    else:
        known = check_fields(fields) if fields else {}
        given = GivenRows(rows, known)
        if not given.first and not fields:
            raise ValueError("There are no rows to learn the components from. Pass fields=, or use create().")
        _given_fields({name: one for name, one in known.items() if not one.nullable}, given.first or known)
        found = {name: known.get(name) or given.field(name, column) for name, column in given.first.items()} | known
        found = compressed(found, compress, compresslevel)
        batches, loose = given.batches(found), found.keys() - known
        blank = [name for name in loose if is_blank(given.first[name])]
        widening = Widening(found, loose, partial(_late_field, given, compress, compresslevel), blank)
    options: dict[str, Any] = {
        "overwrite": overwrite,
        "history": history,
        "attrs": attrs,
        "progress": progress,
        "widening": widening,
    }
    total = len(rows) if isinstance(rows, Sized) else None
    with closing(batches):
        store = write_table(storage, found, batches, total=total, **options)
    return dataset_of(store)


def _late_field(given: GivenRows, compress: Any, level: float | None, name: str, rows: Any, first_row: int) -> Field:
    """For a component whose first value comes after the first batch. A codec that does not suit it is not for it."""
    field = given.field(name, rows, first_row)
    try:
        return compressed({name: field}, {name: compress[name]} if isinstance(compress, Mapping) else compress, level)[
            name
        ]
    except (KeyError, ValueError):
        return field


def delete(url: Url, *, storage_options: StorageOptions = None) -> None:
    """Remove a dataset. A folder that is not one is refused, and files that are not the dataset's own are kept."""
    delete_table(Folder(storage_at(url, storage_options)))


def concat(datasets: Iterable[Rows]) -> View:
    """Datasets or views with the same components, one after another."""
    return View(Concat(sources_of(datasets), splices=True))


def mix(datasets: Iterable[Rows], weights: ArrayLike, *, rows: int | None = None, seed: int = 0) -> View:
    """`rows` rows, by default the sum of the lengths, shared by weight among datasets with the same components.

    Each dataset is used up, in a random order, before any of its rows repeats. An epoch goes on from the one before.
    """
    return View(Mix(sources_of(datasets), weights, rows, seed))


def sources_of(datasets: Iterable[Rows]) -> list[Source]:
    given = [] if isinstance(datasets, Rows) else list(datasets)
    if not given or not all(isinstance(one, Rows) for one in given):
        raise TypeError(f"Expected a list of at least one dataset or view, not {datasets!r:.80}.")
    return [one.source for one in given]


def _given_fields(fields: Mapping[str, Field] | None, names: Mapping[str, Any]) -> dict[str, Field]:
    given = check_fields(fields) if fields else {}
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"fields names {unknown}, but the data has only {list(names)}.")
    return given
