"""Warnings for arrays that are stored as they are, but that the program which wrote them shows otherwise."""

from collections.abc import Collection, Iterator

from chunkstore.importers.base import is_within, listed
from chunkstore.importers.named_arrays.attributes import Attributes

_SPARSE = ("csr", "csc", "coo", "bsr", "dia", "csr_matrix", "csc_matrix")


def convention_notes(arrays: Collection[str], attributes: Attributes) -> Iterator[str]:
    get = attributes.get
    scaling = {"scale_factor": 1, "add_offset": 0}
    if packed := [name for name in arrays if any(get(name, key) not in (None, n, [n]) for key, n in scaling.items())]:
        yield (
            f"The values of {listed(packed, 10)} are packed, and are stored so. Call decode_cf() on the dataset for "
            "the values that xarray shows."
        )
    if turned := [name for name in arrays if get(name, "MATLAB_class")]:
        yield (
            f"MATLAB writes axes in reverse, so the rows of {listed(turned, 10)} are along what it shows as the last "
            "axis. For its order, read each with h5py and give its transpose to from_arrays."
        )
    for (path, name), value in attributes.items():
        if path and name == "pandas_type" and any(is_within(array, path) for array in arrays):
            yield (
                f"{path!r} is a pandas table, and is stored as its inner blocks, with no names of columns. For the "
                f"table, give pandas.read_hdf(path, {path!r}) to from_arrow."
            )
        elif name in ("encoding-type", "format") and value in _SPARSE and f"{path}/data".lstrip("/") in arrays:
            yield (
                f"{repr(path) if path else 'The file'} is a sparse matrix, and the rows here are its entries. For its "
                "own rows, load it with scipy.sparse.load_npz or anndata, and give the matrix to from_arrays."
            )
