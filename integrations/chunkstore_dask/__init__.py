"""Dask arrays from components, and datasets from Dask arrays. `array.to_dask()` and `from_arrays` call these."""

from chunkstore_dask.reading import to_dask

__all__ = ["to_dask"]
