"""Reading by rows a sparse matrix that is stored by columns, in one pass and little memory."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.types import Ints
from chunkstore.support.extras import require

_SLAB_ENTRIES = 4 << 20


def rows_of_csc(matrix: Any, indptr: Ints, spans: Sequence[slice]) -> Iterator[Any]:
    """A SciPy array for each span of rows. The spans follow one another, and `matrix` gives any slice of its columns.

    Each slab of columns is sorted by row into a temporary file. A span's entries are then one run in each slab.
    """
    sparse = require("scipy.sparse", "anndata")
    width = matrix.shape[1]
    entry = np.dtype([("row", np.int32), ("column", np.min_scalar_type(-width - 1)), ("value", matrix.dtype)])
    edges = np.array([spans[0].start, *(span.stop for span in spans)])
    cuts = np.unique([0, *np.searchsorted(indptr, np.arange(0, indptr[-1], _SLAB_ENTRIES), "right") - 1, width])
    with tempfile.TemporaryFile() as file:
        starts, written = [], 0
        for first, last in itertools.pairwise(cuts.tolist()):
            columns = matrix[:, first:last]
            columns.check_format()  # SciPy trusts the indices, and would write out of bounds
            slab = columns.tocsr()
            entries = np.empty(slab.nnz, entry)
            entries["row"] = np.arange(slab.shape[0]).repeat(np.diff(slab.indptr))
            entries["column"], entries["value"] = slab.indices + first, slab.data
            file.write(entries.view(np.uint8).data)
            starts.append(written + slab.indptr[edges].astype(np.int64))
            written += len(entries)
        for number, span in enumerate(spans):
            runs = []
            for start, stop in (one[number : number + 2].tolist() for one in starts):
                file.seek(start * entry.itemsize)
                runs.append(file.read((stop - start) * entry.itemsize))
            entries = np.frombuffer(b"".join(runs), entry)
            places = entries["row"] - span.start, entries["column"]
            yield sparse.csr_array((entries["value"], places), shape=(span.stop - span.start, width))
