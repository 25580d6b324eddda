"""Giving rows back as a table: to Arrow, to pandas, or in a file."""

import os
import posixpath
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from chunkstore.api.feeding import Feeding
from chunkstore.api.saving import check_apart
from chunkstore.support.arguments import flag
from chunkstore.support.progress import Progress


class Exporting(Feeding):
    """The exporters are imported on first use, since they need pyarrow."""

    def to_arrow(self) -> Any:
        """The rows as a `pyarrow.RecordBatchReader`, read as it is. Columns that came from Arrow keep their types."""
        from chunkstore.exporters.batches import RecordBatches

        return RecordBatches(self.source).reader()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """How DuckDB, Polars and pyarrow read these rows. Each call starts from the first."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> Any:
        """All rows as a DataFrame. Classes are categories, and integers with nulls stay integers."""
        from chunkstore.exporters.frames import frame_of

        return frame_of(self.to_arrow().read_all())

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        overwrite: bool = False,
        progress: Progress = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the rows as one Parquet, Arrow or JSON Lines file, in bounded memory. A failure leaves nothing behind.

        The end of `path`, which may be a URL, gives the format, unless `format` does.
        """
        from chunkstore.exporters.files import export
        from chunkstore.importers.files import storage_for

        check_apart(storage_for(path, storage_options), [self.source])
        text = os.fspath(path)
        folder, name = posixpath.split(text) if "://" in text else os.path.split(text)
        name = unquote(name) if text.startswith("file://") else name
        storage = storage_for(folder or ".", storage_options)
        export(self.source, storage, name, format, flag("overwrite", overwrite), progress)
