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
from chunkstore.storage.urls import StorageOptions, Url, storage_at
from chunkstore.support.arguments import whole_number
from chunkstore.support.extras import require
from chunkstore.support.progress import Progress
from chunkstore.tables.description import check_fields
from chunkstore.tables.folder import TIMEOUT, Folder
from chunkstore.tables.inference import compressed, field_of_column
from chunkstore.tables.source import Source
from chunkstore.views.concat import Concat
from chunkstore.views.sampling.mixed import Mix
from chunkstore.writing.appender import common_length
from chunkstore.writing.creation import delete_table, write_table
from chunkstore.writing.widening import Widening, is_blank, with_late_nulls


def open(
    url: Url,
    mode: str = "r",
    *,
    version: int | str | None = None,
    cache: CacheOption = None,
    timeout: float = TIMEOUT,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open a dataset, or any Zarr v2 or v3 group or array, where it lies. Only metadata is read.

    Args:
        url: A path, a URL or a `Storage`.
        mode: `"r"` to read, or `"r+"` to read and write.
        version: A version's number or tag. The dataset is then read-only, and stays at that version.
        cache: For remote data: a folder or a `Cache` to keep what is read. With None, loaders use a temporary one. With
            False, nothing is kept on disk.
        timeout: How many seconds a write waits for another writer.
        storage_options: Options for the URL's storage, such as credentials or an endpoint.

    Raises:
        FileNotFoundError: There is no dataset at `url`.
        FormatError: The metadata is damaged, unsafe, or from a newer release.
        ValueError: `mode` is neither of the two, or `version` is not kept or is given with `"r+"`.

    Examples:
        >>> _ = cs.from_arrays("squares", {"x": np.arange(10) ** 2})
        >>> cs.open("squares")["x", 2:5]
        array([ 4,  9, 16])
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
    """Make a new dataset from the description of its components, and return it open for writing.

    Args:
        url: Where to write the dataset: a path, a URL or a `Storage`.
        fields: The `Field` of each component, by name.
        rows: How many rows it starts with. Until they are written, they read as the Field's `fill`, or as empty or
            null.
        attrs: Attributes to store with the dataset. They must be JSON.
        overwrite: Replace a dataset that is already there.
        history: Keep every later change as a version. See `Dataset.keep_history`.
        storage_options: Options for the URL's storage, such as credentials or an endpoint.

    Raises:
        FileExistsError: `url` holds a dataset and `overwrite` is False, or it holds other files.
        TypeError: A value in `fields` is not a `Field`.
        ValueError: `fields` is empty, or `attrs` is not JSON.

    Examples:
        >>> ds = cs.create("points", {"xy": cs.Field((2,), "float32")})
        >>> ds.append({"xy": [1, 2]})
        >>> ds[0]
        {'xy': array([1., 2.], dtype=float32)}
    """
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
    """Store a dict of arrays as a new dataset, and return it open for writing.

    The arrays are copied a part at a time, so they may be larger than memory. A failure leaves nothing behind.

    Args:
        url: Where to write the dataset: a path, a URL or a `Storage`.
        arrays: A column for each component, all of one length: NumPy arrays, memory maps, Dask arrays or lists. A list
            of arrays that differ in shape becomes a ragged component.
        fields: The `Field` of any component, by name. The others are inferred.
        compress: A codec such as `"lz4"` or `"zstd"` for all components, or a dict of codecs by name.
        compresslevel: From 0 (fastest) to 1 (smallest) across the codec's range. For JPEG it is the quality. Given
            without `compress`, it applies to the codecs in `fields`, except JPEG and PNG.
        attrs: Attributes to store with the dataset. They must be JSON.
        overwrite: Replace a dataset that is already there.
        history: Keep every later change as a version. See `Dataset.keep_history`.
        progress: True shows a bar, False shows none, and None shows one on a terminal. A function is called with the
            number of rows written and their total, which may be None.
        storage_options: Options for the URL's storage, such as credentials or an endpoint.

    Raises:
        FileExistsError: `url` holds a dataset and `overwrite` is False, or it holds other files.
        ValueError: `arrays` is not a dict of columns of one length, or a value does not fit its Field.

    Examples:
        >>> images = np.zeros((3, 8, 8), "uint8")
        >>> ds = cs.from_arrays("digits", {"image": images, "tokens": [[1, 2], [3], []]}, compress="lz4")
        >>> ds.shapes
        {'image': (3, 8, 8), 'tokens': (3, None)}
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
    """Store any iterable of dicts as a new dataset, in bounded memory, and return it open for writing.

    A component that is not in `fields` takes its shape and type from the first 1,024 rows, or the first 32 MiB. It
    becomes nullable at its first None or missing key, however late that is. Nested dicts become components named `a.b`,
    and lists that are not arrays of numbers become JSON. A failure leaves nothing behind.

    Args:
        url: Where to write the dataset: a path, a URL or a `Storage`.
        rows: The rows, each a dict. A Hugging Face dataset keeps its types and classes, as does a dataset or a view.
        fields: The `Field` of any component, by name. The others are inferred.
        compress: A codec such as `"lz4"` or `"zstd"` for all components, or a dict of codecs by name.
        compresslevel: From 0 (fastest) to 1 (smallest) across the codec's range. For JPEG it is the quality. Given
            without `compress`, it applies to the codecs in `fields`, except JPEG and PNG.
        attrs: Attributes to store with the dataset. They must be JSON.
        overwrite: Replace a dataset that is already there.
        history: Keep every later change as a version. See `Dataset.keep_history`.
        progress: True shows a bar, False shows none, and None shows one on a terminal. A function is called with the
            number of rows written and their total, which may be None.
        storage_options: Options for the URL's storage, such as credentials or an endpoint.

    Raises:
        FileExistsError: `url` holds a dataset and `overwrite` is False, or it holds other files.
        ValueError: A row does not fit the Fields, or there are neither rows nor `fields`.

    Examples:
        >>> rows = ({"n": n, "meta": {"name": f"item {n}"}} for n in range(3))
        >>> cs.from_rows("items", rows)[2]
        {'n': np.int64(2), 'meta.name': 'item 2'}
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
    """Infer the Field of a component that first appears after the first batch, with `compress` only if it applies."""
    field = given.field(name, rows, first_row)
    try:
        return compressed({name: field}, {name: compress[name]} if isinstance(compress, Mapping) else compress, level)[
            name
        ]
    except (KeyError, ValueError):
        return field


def delete(url: Url, *, storage_options: StorageOptions = None) -> None:
    """Remove a dataset, with its history. Other files in its folder stay. Stop all other writers first.

    Args:
        url: A path, a URL or a `Storage`.
        storage_options: Options for the URL's storage, such as credentials or an endpoint.

    Raises:
        FileNotFoundError: There is nothing at `url`.
        FileExistsError: `url` holds files, but no dataset.

    Examples:
        >>> _ = cs.from_arrays("scratch", {"x": [1, 2]})
        >>> cs.delete("scratch")
    """
    delete_table(Folder(storage_at(url, storage_options)))


def concat(datasets: Iterable[Rows]) -> View:
    """A view of several datasets or views, one after another.

    Args:
        datasets: Datasets or views whose components agree in name, type and classes. Shapes must agree too, except
            along axes that vary.

    Raises:
        TypeError: `datasets` is not a list of at least one dataset or view.
        ValueError: The components do not agree. The message names the one that differs.

    Examples:
        >>> first, second = cs.from_arrays("first", {"x": [1, 2]}), cs.from_arrays("second", {"x": [3]})
        >>> cs.concat([first, second])["x", :]
        array([1, 2, 3])
    """
    return View(Concat(sources_of(datasets), splices=True))


def mix(datasets: Iterable[Rows], weights: ArrayLike, *, rows: int | None = None, seed: int = 0) -> View:
    """A view that draws a set share of its rows from each of several datasets.

    Each dataset is used up, in a random order, before any of its rows repeats. Each epoch goes on where the one before
    stopped. Indexing and `save` give the rows of epoch 0.

    Args:
        datasets: Datasets or views with the same components, as for `concat`.
        weights: Each dataset's share of the rows. They need not sum to 1.
        rows: The rows in an epoch. The default is the sum of the lengths.
        seed: Fixes the draws.

    Raises:
        TypeError: `datasets` is not a list of at least one dataset or view.
        ValueError: The components do not agree, the weights are not one for each dataset, a weight is negative, all are
            0, or a dataset with a weight has no rows.

    Examples:
        >>> web, code = cs.from_arrays("web", {"x": [0] * 50}), cs.from_arrays("code", {"x": [1] * 5})
        >>> np.bincount(cs.mix([web, code], [0.7, 0.3], rows=20)["x", :])
        array([14,  6])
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
