"""Any row as bytes that are equal just when the values are. A split by key hashes them, so they are frozen."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from chunkstore.arrays.dtypes import STR
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.nulls import is_masked, masked_in, split_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source
from chunkstore.views.curating.keys import has_one_value, is_float

#: Turns a flat array of numbers into another of the same length.
Convert = Callable[[Values], Values]

_COMPUTED_ROWS = 32  # decoded images may be far larger than the part that holds their files


def normalised(values: Values) -> Values:
    """The same numbers, with one zero and one NaN."""
    if not is_float(values.dtype) and values.dtype.kind != "c":
        return values
    with np.errstate(invalid="ignore"):
        values = values + np.zeros((), values.dtype)
        values[values != values] = np.nan
    return values


def rows_as_bytes(
    source: Source, name: str, rows: Ints | None = None, convert: Convert = normalised, encoded: bool = False
) -> Iterator[bytes | None]:
    """Those rows, or all, with None for each null. An image is its pixels, or with `encoded` its file."""
    field, reading = source.fields[name], ReadOptions().with_encoded([name] * encoded)
    for part in source.parts(rows):
        stage, step = source.stage(part, [name], reading), _COMPUTED_ROWS if source.computes([name]) else len(part)
        for start in range(0, len(part), step):
            column = stage.gather(np.arange(start, min(start + step, len(part))))[name]
            yield from _objects(field, column) if field.handler.holds_objects else _arrays(column, convert)


def _objects(field: Field, column: Values) -> list[bytes | None]:
    values = (column.reshape(-1) if has_one_value(field) else column).tolist()
    if field.dtype == object or not has_one_value(field):
        return [None if value is None else _as_json(value).encode() for value in values]
    if field.dtype == STR:
        return [None if value is None else value.encode(errors="surrogatepass") for value in values]
    return list(values)


def _spelt(value: Any) -> str:
    """Text for a value that JSON lacks.

    The component's type fixes where such values occur, so none passes for real text.
    """
    return value.hex() if isinstance(value, bytes) else str(value)


_as_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_spelt).encode


def _arrays(column: Any, convert: Convert) -> Iterator[bytes | None]:
    """A row's shape, or the places of its sparse entries, then its values, and then its mask if it is partly null."""
    masks: dict[int, bytes] = {}
    plain: Any
    valid: Values | None
    if is_masked(column):
        mask = np.ma.getmaskarray(column)
        wholly, partly = masked_in(mask)
        masks = {row: mask[row].tobytes() for row in np.flatnonzero(partly).tolist()}
        plain, valid = np.where(mask, np.zeros((), column.dtype), column.data), ~wholly
    else:
        plain, valid = split_nulls(column)
    if isinstance(plain, Sparse):
        kept = plain.values != np.zeros((), plain.dtype)
        offsets = offsets_of(np.bincount(plain.indices[kept, 0], minlength=len(plain)))
        heads, values = _cut(plain.indices[kept, 1:], offsets), plain.values[kept]
    else:
        if not isinstance(plain, Ragged):
            plain = Ragged.from_array(plain if plain.ndim > 1 else plain[:, None])
        heads, values, offsets = _cut(plain.shapes, np.arange(len(plain) + 1)), plain.values, plain.offsets
    for row, (head, body) in enumerate(zip(heads, _cut(convert(values), offsets), strict=True)):
        yield head + body + masks.get(row, b"") if valid is None or valid[row] else None


def _cut(items: Values, offsets: Ints) -> Iterator[bytes]:
    """The little-endian bytes of the items between each two offsets."""
    data = items.astype(items.dtype.newbyteorder("<"), copy=False).tobytes()
    edges = offsets * (len(data) // max(len(items), 1))
    return (data[start:stop] for start, stop in itertools.pairwise(edges.tolist()))
