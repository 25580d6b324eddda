"""Chunks and indexing: one Zarr array on a storage, and the values that components hold."""
