"""Reading by rows a sparse matrix that is stored by columns, in one pass and little memory."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from chunkstore.arrays.types import DType, Ints
from chunkstore.support.extras import require

_SLAB_ENTRIES = 2 << 20
#: Spans are read this many at a time, since there is a run for each pair of a slab and such a band.
_SPANS_IN_A_BAND = 4


def rows_of_csc(matrix: Any, indptr: Ints, spans: Sequence[slice]) -> Iterator[Any]:
    """A SciPy array for each span of rows. The spans follow one another, and `matrix` gives any slice of its columns.

    Each slab of columns is sorted by row into a temporary file. A band of rows is then one run in each slab.
    """
    width = matrix.shape[1]
    entry = np.dtype([("row", np.int32), ("column", np.int32), ("value", matrix.dtype)])
    bands = [spans[at : at + _SPANS_IN_A_BAND] for at in range(0, len(spans), _SPANS_IN_A_BAND)]
    edges = np.array([spans[0].start, *(band[-1].stop for band in bands)])
    cuts = np.unique([0, *np.searchsorted(indptr, np.arange(0, indptr[-1], _SLAB_ENTRIES), "right") - 1, width])
    with tempfile.TemporaryFile() as file:
        starts = [_spill(file, matrix[:, a:b], a, entry, edges) for a, b in itertools.pairwise(cuts.tolist())]
        for number, band in enumerate(bands):
            first, runs = band[0].start, [one[number : number + 2].tolist() for one in starts]
            rows = _read_band(file, runs, entry, first, (band[-1].stop - first, width))
            yield from (rows[span.start - first : span.stop - first] for span in band)


def _spill(file: IO[bytes], columns: Any, first: int, entry: DType, edges: Ints) -> Ints:
    """Append the entries of the columns from `first` on, by row. Return where each row in `edges` starts."""
    columns.check_format()  # SciPy trusts the indices, and would write out of bounds
    slab = columns.tocsr()
    entries = np.empty(slab.nnz, entry)
    entries["row"] = np.arange(slab.shape[0], dtype=np.int32).repeat(np.diff(slab.indptr))
    entries["column"], entries["value"] = slab.indices + first, slab.data
    starts: Ints = file.tell() + entry.itemsize * slab.indptr[edges].astype(np.int64)
    file.write(entries.view(np.uint8).data)
    return starts


def _read_band(file: IO[bytes], runs: list[list[int]], entry: DType, first: int, shape: tuple[int, int]) -> Any:
    data = bytearray()
    for start, stop in runs:
        file.seek(start)
        data += file.read(stop - start)
    entries = np.frombuffer(data, entry)
    places = entries["row"] - first, entries["column"]
    return require("scipy.sparse", "anndata").csr_array((entries["value"], places), shape=shape)
