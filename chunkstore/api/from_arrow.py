"""Making a dataset from a table that a program holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from chunkstore.api.convert import request_of, write_source
from chunkstore.api.dataset import Dataset
from chunkstore.importers.arrow_streams import opened
from chunkstore.importers.fitting import Storing, fitted
from chunkstore.importers.limits import Limits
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
    """A new dataset from anything with `__arrow_c_stream__` (pyarrow, pandas, Polars, DuckDB) or from Hugging Face.

    Nothing is changed: `to_arrow()` gives back the schema and the values. Memory is bounded, and a stream that can be
    read only once passes through a temporary file. A failure leaves nothing behind. The options are `convert`'s.
    """
    limits = Limits.of(max_columns=max_columns, max_row_bytes=max_row_bytes, max_depth=max_depth)
    request, storage = request_of(fields, select, True, limits), storage_at(url, storage_options)
    check_destination(Folder(storage), overwrite)
    with limits.room_to_recurse(), opened(data, request) as source:
        ready = fitted(source, request, Storing(compress, compresslevel))
        ready = replace(ready, attrs={**ready.attrs, **(attrs or {})})
        return write_source(storage, ready, overwrite, history, progress)
