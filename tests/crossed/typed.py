"""A dataset with each type of value as a fixed, a ragged and a sparse component."""

import ml_dtypes
import numpy as np

import chunkstore as cs

EXTREMES = {
    "uint16": np.uint16(2**16 - 1),
    "uint32": np.uint32(2**32 - 1),
    "uint64": np.uint64(2**64 - 1),
    "float64": np.float64(1 + 2**-52),
    "float16": np.float16(65504),
    "bfloat16": ml_dtypes.bfloat16(3e38),
    "complex64": np.complex64(1 + 2j),
    "complex128": np.complex128(1 + 2**-52 + 2j),
    "bool": np.True_,
    "datetime64": np.datetime64(2**62 + 1, "ns"),
    "timedelta64": np.timedelta64(-5, "D"),
}


def dense_rows(dtype, numbers):
    """Row `n` has `1 + n % 3` extreme values, and then zeros."""
    rows = np.zeros((len(numbers), 3), EXTREMES[dtype].dtype)
    rows[np.arange(3) <= np.asarray(numbers)[:, None] % 3] = EXTREMES[dtype]
    return rows


def write(url, count):
    columns, fields = {"id": np.arange(count), "text": [f"é {n}" for n in range(count)]}, {}
    for dtype in EXTREMES:
        rows = dense_rows(dtype, range(count))
        columns |= {f"{dtype} fixed": rows, f"{dtype} ragged": [row[: 1 + n % 3] for n, row in enumerate(rows)]}
        columns[f"{dtype} sparse"], fields[f"{dtype} sparse"] = rows, cs.Field((3,), rows.dtype, sparse=True)
    return cs.from_arrays(url, columns, fields=fields, compress="lz4")


def check(batch, dense):
    """`dense` gives a framework's column as a NumPy array. Returns the rows' numbers."""
    numbers = dense(batch["id"]).tolist()
    for dtype in EXTREMES:
        wanted = dense_rows(dtype, numbers)
        wanted = wanted.view(np.int64) if wanted.dtype.kind in "mM" else wanted
        for kind in ("fixed", "ragged", "sparse"):
            found = dense(batch[f"{dtype} {kind}"])
            width = 1 + max(n % 3 for n in numbers) if kind == "ragged" else 3
            assert (found.dtype, found.tobytes()) == (wanted.dtype, wanted[:, :width].tobytes()), (dtype, kind)
    return numbers


def padded(rows):
    rows = [np.asarray(row) for row in rows]
    result = np.zeros((len(rows), max(map(len, rows))), rows[0].dtype)
    for slot, row in zip(result, rows, strict=True):
        slot[: len(row)] = row
    return result


def scattered(indices, values, shape):
    result = np.zeros(shape, values.dtype)
    result[tuple(indices.T)] = values
    return result
