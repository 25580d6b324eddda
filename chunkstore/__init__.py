"""Keep training data as plain Zarr v3, and feed it to a model near memory speed."""
