"""Turning any iterable of dicts into Fields and batches of columns."""

import copy
import datetime
from collections.abc import Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.arrays.dtypes import unwrap_bfloat16
from chunkstore.kinds.field import Field
from chunkstore.kinds.images import is_picture
from chunkstore.kinds.numbers import is_sparse, row_as_array
from chunkstore.tables.inference import field_of_rows
from chunkstore.writing.appender import check_names

Columns = dict[str, list[Any]]

_BATCH_ROWS = 1024
_BATCH_BYTES = 32 << 20
_OBJECT_BYTES = 32
_NUMBERS = {"bool", *(np.dtype(code).name for code in "bhiqBHIQefd")}


class GivenRows:
    """Reads the `first` batch at once. A Hugging Face dataset's `features` add what its rows do not tell."""

    def __init__(self, rows: Iterable[Mapping[str, Any]]) -> None:
        if isinstance(rows, Mapping):
            raise TypeError("from_rows() takes an iterable of dicts, not one dict. For columns, use from_arrays().")
        self._rows: Any = rows
        self._features = _flattened(getattr(rows, "features", None) or {}) if hasattr(rows, "cast_column") else {}
        self._later = _batches_of(rows)
        self.first: Columns = next(self._later, {})

    def field(self, name: str) -> Field:
        field = field_of_rows(name, self.first[name])
        feature: Any = self._features.get(name)
        while hasattr(feature, "feature"):  # a list
            feature = feature.feature
        if field.handler.is_array and getattr(feature, "dtype", None) in _NUMBERS:
            return field.replace(dtype=feature.dtype, classes=getattr(feature, "names", None))
        return field

    def batches(self, fields: Mapping[str, Field]) -> Generator[Columns, None, None]:
        """All rows. Those of a Hugging Face image go to an image component as the bytes of their files."""
        pictures = {
            name: feature
            for name, feature in self._features.items()
            if type(feature).__name__ == "Image" and name in fields and fields[name].has_image_codec
            if feature.decode and not feature.mode and name in self._rows.features
        }
        if not pictures:
            yield from [self.first] if self.first else []
            yield from self._later
            return
        rows = self._rows.with_format(None)
        for name, feature in pictures.items():
            rows = rows.cast_column(name, type(feature)(decode=False))
        yield from _batches_of(row | {name: _file_of(row[name], pictures[name]) for name in pictures} for row in rows)


def _file_of(stored: Mapping[str, Any] | None, feature: Any) -> Any:
    if stored is None or stored["bytes"]:
        return stored and stored["bytes"]
    path = Path(stored["path"])
    return path.read_bytes() if path.is_file() else feature.decode_example(stored)


def _batches_of(rows: Iterable[Mapping[str, Any]]) -> Iterator[Columns]:
    batch: Columns = {}
    count = size = 0
    for number, given in enumerate(rows):
        if not isinstance(given, Mapping) or not given:
            raise TypeError(f"Each row must be a dict of components, but row {number} is {given!r:.80}.")
        row = _flattened(given)
        if not number:
            batch = {name: [] for name in row}
        if row.keys() != batch.keys():
            check_names(batch, row, f"Row {number}")
        for name, values in batch.items():
            values.append(_kept(row[name]))
            size += _size_of(values[-1])
        count += 1
        if count == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield batch
            batch, count, size = {name: [] for name in batch}, 0, 0
    if count:
        yield batch


def _flattened(row: Mapping[str, Any]) -> dict[str, Any]:
    """Nested dicts as components named `a.b`."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        is_nested = isinstance(value, dict) and not is_sparse(value) and value  # a SciPy DOK array is a dict
        parts = {f"{name}.{key}": item for key, item in _flattened(value).items()} if is_nested else {name: value}
        if not flat.keys().isdisjoint(parts):
            raise ValueError(f"A row names {min(flat.keys() & parts)!r} twice, once inside a dict. Rename one.")
        flat |= parts
    return flat


def _kept(value: Any) -> Any:
    """A copy of whatever could change, since a generator may fill the same memory again for its next row."""
    if isinstance(value, str | bytes | int | float | np.generic):
        return value
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    if is_picture(value):
        return value.copy()
    if isinstance(value, list | tuple):
        if not value or np.isscalar(value[0]):
            return list(value)
        array = row_as_array(value)
        return value if array is None else array
    if hasattr(value, "__array__"):
        return np.asanyarray(unwrap_bfloat16(value)).copy()  # a mask stays, to be refused
    return copy.deepcopy(value)


def _size_of(value: Any) -> int:
    if isinstance(value, str | bytes | list):
        return len(value) * (_OBJECT_BYTES if isinstance(value, list) else 1)
    if is_picture(value):
        return int(4 * value.width * value.height)
    return int(getattr(value, "nbytes", _OBJECT_BYTES * getattr(value, "nnz", 1)))
