"""Giving rows back as a table: to Arrow, to pandas, to xarray, or in a file."""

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
    """The exporters are imported on first use, since they need pyarrow or xarray."""

    def to_arrow(self) -> Any:
        """The rows as a `pyarrow.RecordBatchReader`, which reads them as it is consumed.

        Columns that came from Arrow keep their types. DuckDB, Polars and pyarrow also take a dataset or a view
        directly.

        Raises:
            ImportError: The extra `tables` is not installed.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, None], "name": ["a", "b"]})
            >>> ds.to_arrow().read_all().to_pylist()
            [{'x': 1, 'name': 'a'}, {'x': None, 'name': 'b'}]
        """
        from chunkstore.exporters.batches import RecordBatches

        return RecordBatches(self.source).reader()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """How DuckDB, Polars and pyarrow read these rows. Each call starts from the first."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> Any:
        """All rows as a DataFrame, in memory. Classes become categories, and integers with nulls stay integers.

        Raises:
            ImportError: The extra `pandas` is not installed.

        Examples:
            >>> cs.from_arrays("data", {"x": [1, None], "name": ["a", "b"]}).to_pandas()
                  x name
            0     1    a
            1  <NA>    b
        """
        from chunkstore.exporters.frames import frame_of

        return frame_of(self.to_arrow().read_all())

    def to_xarray(self, **options: Any) -> Any:
        """The components and the constants as an `xarray.Dataset`, whose values are read only when they are used.

        Raw numbers are decoded, as from a file, and nulls become NaN. What came from xarray or NetCDF has its
        dimensions, coordinates, attributes and encodings again.

        Args:
            **options: Those of `xarray.open_dataset`, such as `chunks={}` for Dask arrays, or `decode_cf=False`.

        Raises:
            ImportError: The extra `xarray` is not installed.
            ValueError: The rows of a component vary in shape.

        Examples:
            >>> fields = {"t2m": cs.Field((3,), "float32", dims=("time", "station"))}
            >>> ds = cs.from_arrays("weather", {"t2m": np.ones((4, 3))}, fields=fields)
            >>> dict(ds.take(2).to_xarray().sizes)
            {'time': 2, 'station': 3}
        """
        from chunkstore.exporters.xarray import dataset_for_xarray

        return dataset_for_xarray(self.source, options)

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

        Args:
            path: A path or a URL that ends in `.parquet`, `.arrow`, `.feather` or `.jsonl`. After `.jsonl` may come
                `.gz`, `.zst` or `.bz2`.
            format: `"parquet"`, `"arrow"` or `"jsonl"`, where the name does not tell it.
            overwrite: Replace a file that is already there.
            progress: True shows a bar, False shows none, and None shows one on a terminal. A function is called with
                the number of rows written and their total, which may be None.
            storage_options: Options for the URL's storage, such as credentials or an endpoint.

        Raises:
            FileExistsError: The file exists and `overwrite` is False.
            ValueError: The format is unknown or cannot hold a component, or `path` lies inside the dataset.
            ImportError: The extra `tables` is not installed.

        Examples:
            >>> from pathlib import Path
            >>> cs.from_arrays("data", {"x": [1, 2]}).export("data.jsonl")
            >>> Path("data.jsonl").read_text().splitlines()
            ['{"x":1}', '{"x":2}']
        """
        from chunkstore.exporters.files import export
        from chunkstore.importers.files import storage_for

        check_apart(storage_for(path, storage_options), [self.source])
        text = os.fspath(path)
        folder, name = posixpath.split(text) if "://" in text else os.path.split(text)
        name = unquote(name) if text.startswith("file://") else name
        storage = storage_for(folder or ".", storage_options)
        export(self.source, storage, name, format, flag("overwrite", overwrite), progress)
