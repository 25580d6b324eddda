"""Making a dataset from an xarray Dataset or DataArray."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from chunkstore.api.convert import request_of, write_source
from chunkstore.api.dataset import Dataset
from chunkstore.api.saving import overlap
from chunkstore.importers.fitting import Storing, fitted
from chunkstore.importers.limits import Limits
from chunkstore.importers.science.labelled import Origin, contents_of
from chunkstore.kinds.field import Field
from chunkstore.storage.urls import Url, storage_at
from chunkstore.support.extras import require
from chunkstore.support.progress import Progress
from chunkstore.tables.folder import Folder
from chunkstore.tables.foreign import LONE_ARRAY
from chunkstore.tables.xarray_metadata import READ_FROM
from chunkstore.writing.creation import check_destination


def from_xarray(
    url: Url,
    data: Any,
    dim: str,
    *,
    fields: Mapping[str, Field] | None = None,
    select: str | Sequence[str] | None = None,
    compress: Any = None,
    compresslevel: float | None = None,
    chunks: int | Mapping[str, int | Sequence[int]] | None = None,
    shards: int | Mapping[str, int | Sequence[int]] | None = None,
    overwrite: bool = False,
    history: bool = False,
    progress: Progress = False,
    storage_options: Mapping[str, Any] | None = None,
    max_columns: int | None = None,
    max_row_bytes: int | str | None = None,
) -> Dataset:
    """Stream an xarray Dataset or DataArray into a new dataset, with a row for each place along `dim`.

    Variables and coordinates along `dim` become components, with the values that xarray shows. The others, such as
    latitudes, become `constants`. `to_xarray()` gives back all of them, with their attributes and encodings.

    Args:
        url: Where the new dataset goes: a path, a URL or a Storage.
        data: The Dataset or DataArray, which may be lazy. A DataArray with no name is called `data`.
        dim: The dimension of the rows. It becomes the first axis of each component.
        fields: The Field of any component, by name.
        select: The variables along `dim` to keep. By default, all.
        compress: One codec, or a dict by name.
        compresslevel: From 0, the fastest, to 1, the smallest.
        chunks: The rows in a chunk, or a dict from names to rows or to whole shapes, such as `(1, 32, 32)`.
        shards: The same for each file.
        overwrite: Whether to replace a dataset at `url`.
        history: Whether to keep the new dataset's versions.
        progress: True for a bar, or a function of the rows written and their total.
        storage_options: Options for a remote URL.
        max_columns: Raises the limit on the number of variables.
        max_row_bytes: Raises the limit on the size of a row, and of a constant.

    Returns:
        The new dataset, open for writing.

    Raises:
        TypeError: If `data` is not an xarray Dataset or DataArray.
        FileExistsError: If `url` holds a dataset and `overwrite` is False, or holds other files.
        ValueError: If there is no dimension `dim`, or `url` overlaps the files that `data` is read from.
        FormatError: If a variable cannot be stored, as with times in a calendar of 360 days. Nothing is written.

    Examples:
        >>> import xarray as xr
        >>> weather = xr.Dataset({"t2m": (("time", "lat"), np.ones((4, 2)))}, {"lat": [50.0, 51.0]})
        >>> ds = cs.from_xarray("weather", weather, "time")
        >>> len(ds), ds.constants["lat"].tolist()
        (4, [50.0, 51.0])
    """
    xr = require("xarray", "xarray")
    if not isinstance(data, xr.Dataset | xr.DataArray):
        raise TypeError(
            f"from_xarray() takes a place and then an xarray Dataset or DataArray, not a {type(data).__name__}. "
            "For files, use convert(); for a DataTree, pass one node's to_dataset()."
        )
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=LONE_ARRAY if data.name is None or data.name in data.coords else data.name)
    request = request_of(fields, select, True, Limits.of(max_columns=max_columns, max_row_bytes=max_row_bytes))
    storage = storage_at(url, storage_options)
    encodings = [data.encoding, *(one.encoding for one in data.variables.values())]
    for source in (one.get(READ_FROM) for one in encodings):
        if isinstance(source, str) and overlap(storage.url(), source):
            raise ValueError(f"Cannot write to {storage.url()}: the data is read from {source}. Choose a new place.")
    check_destination(Folder(storage), overwrite)
    found = contents_of([Origin("the xarray Dataset", partial(nullcontext, data))], dim, request, [])
    ready = fitted(found, request, Storing(compress, compresslevel, chunks, shards))
    return write_source(storage, ready, overwrite, history, progress)
