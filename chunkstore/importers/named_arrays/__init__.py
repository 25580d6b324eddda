"""Files of named arrays: HDF5, npy, npz and Zarr."""
