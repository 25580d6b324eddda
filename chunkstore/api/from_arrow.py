"""Making a dataset from a table that a program holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from chunkstore.api.convert import request_of, write_source
from chunkstore.api.dataset import Dataset
from chunkstore.importers.fitting import Storing, fitted
from chunkstore.importers.limits import Limits
from chunkstore.importers.tabular.arrow_streams import opened
from chunkstore.kinds.field import Field
from chunkstore.storage.urls import Url, storage_at
from chunkstore.support.progress import Progress
from chunkstore.tables.folder import Folder
from chunkstore.writing.creation import check_destination


def from_arrow(
    url: Url,
    data: Any,
    *,
    fields: Mapping[str, Field] | None = None,
    select: str | Sequence[str] | None = None,
    compress: Any = None,
    compresslevel: float | None = None,
    attrs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    history: bool = False,
    progress: Progress = False,
    storage_options: Mapping[str, Any] | None = None,
    max_columns: int | None = None,
    max_row_bytes: int | str | None = None,
    max_depth: int | None = None,
) -> Dataset:
    """Store a table as a new dataset, exactly: `to_arrow()` gives back its schema and its values.

    Memory is bounded. A stream that can be read only once passes through a temporary file. A failure leaves nothing
    behind. It needs the extra `tables`.

    Args:
        url: Where to write the dataset: a path, a URL or a `Storage`.
        data: Anything with `__arrow_c_stream__` (from pyarrow, pandas, Polars or DuckDB), or a Hugging Face dataset.
        fields: The `Field` of any component, by name. The others are inferred.
        select: The names of the columns to keep.
        compress: A codec such as `"lz4"` or `"zstd"` for all components, or a dict of codecs by name.
        compresslevel: From 0 (fastest) to 1 (smallest) across the codec's range. For JPEG it is the quality.
        attrs: Attributes to store with the dataset. They must be JSON.
        overwrite: Replace a dataset that is already there.
        history: Keep every later change as a version. See `Dataset.keep_history`.
        progress: True shows a bar, False shows none, and None shows one on a terminal. A function is called with the
            number of rows written and their total, which may be None.
        storage_options: Options for the URL's storage, such as credentials or an endpoint.
        max_columns: The most components to accept. The default is 10,000.
        max_row_bytes: The largest row of arrays to accept. The default is 1 GiB.
        max_depth: The deepest nesting of lists and records to accept. The default is 128.

    Raises:
        TypeError: `data` is not a table.
        FileExistsError: `url` holds a dataset and `overwrite` is False, or it holds other files.
        FormatError: The table is past a `max_` limit.
        ValueError: A column has a type that cannot be stored, such as a union, or a value does not fit its Field.

    Examples:
        >>> import pyarrow as pa
        >>> table = pa.table({"rating": [5, None], "tags": [["new"], []]})
        >>> cs.from_arrow("reviews", table)[1]
        {'rating': None, 'tags': []}
    """
    limits = Limits.of(max_columns=max_columns, max_row_bytes=max_row_bytes, max_depth=max_depth)
    request, storage = request_of(fields, select, True, limits), storage_at(url, storage_options)
    check_destination(Folder(storage), overwrite)
    with limits.room_to_recurse(), opened(data, request) as source:
        ready = fitted(source, request, Storing(compress, compresslevel))
        ready = replace(ready, attrs={**ready.attrs, **(attrs or {})})
        return write_source(storage, ready, overwrite, history, progress)
