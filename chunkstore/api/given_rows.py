"""Turning any iterable of dicts into Fields and batches of columns."""

import copy
import datetime
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.arrays.dtypes import unwrap_bfloat16
from chunkstore.kinds.field import Field
from chunkstore.kinds.json import MAX_DEPTH
from chunkstore.kinds.media.image_rows import note_pages
from chunkstore.kinds.media.images import is_picture
from chunkstore.kinds.nulls import is_null
from chunkstore.kinds.numbers import is_sparse, row_as_array
from chunkstore.tables.inference import field_of_rows

Columns = dict[str, list[Any]]

_BATCH_ROWS = 1024
_BATCH_BYTES = 32 << 20
_OBJECT_BYTES = 32
_MOST_LATE_NAMES = 1000
_NUMBERS = {"bool", *(np.dtype(code).name for code in "bhiqBHIQefd")}
_CONSTANTS = frozenset({str, bytes, int, float, bool, type(None)})
_AS_JSON = 'To keep a dict whole, pass fields={name: Field((), "json")}.'


class GivenRows:
    """Reads the `first` batch at once. A Hugging Face dataset's `features` add what its rows do not tell."""

    def __init__(self, rows: Iterable[Mapping[str, Any]], known: Mapping[str, Field]) -> None:
        if isinstance(rows, Mapping):
            raise TypeError("from_rows() takes an iterable of dicts, not one dict. For columns, use from_arrays().")
        self._rows: Any = rows
        self._known = known
        features = getattr(rows, "features", None) if hasattr(rows, "cast_column") else None
        self._features = _flattened(features or {}, {})
        self._batches = _RowBatcher(known)
        self._later = self._batches.of(rows)
        self.first: Columns = next(self._later, {})

    def field(self, name: str, rows: Sequence[Any], first_row: int = 0) -> Field:
        field = field_of_rows(name, rows, first_row)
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
        self._batches.arrays = {name for name, field in fields.items() if field.handler.is_array and field.shape[1:]}
        if not pictures:
            yield from [self.first] if self.first else []
            yield from self._later
            return
        rows = self._rows.with_format(None)
        for name, feature in pictures.items():
            rows = rows.cast_column(name, type(feature)(decode=False))
        files = (row | {name: _file_of(row[name], pictures[name]) for name in pictures} for row in rows)
        yield from _RowBatcher(self._known).of(files)


def _file_of(stored: Mapping[str, Any] | None, feature: Any) -> Any:
    if stored is None or stored["bytes"]:
        return stored and stored["bytes"]
    path = Path(stored["path"])
    return path.read_bytes() if path.is_file() else feature.decode_example(stored)


class _RowBatcher:
    """Each batch has every name so far, with None where a row lacks it."""

    def __init__(self, known: Mapping[str, Field]) -> None:
        self._known = known
        self._batch: Columns = {}
        self._with_values = set(known)
        self._late_names = 0
        #: The names whose nested lists are known to be numbers, which an array holds in far less time and memory.
        self.arrays: set[str] = set()

    def of(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Columns]:
        count = size = 0
        for number, given in enumerate(rows):
            if not isinstance(given, Mapping) or not (given or self._batch):
                raise TypeError(f"Each row must be a dict of components, but row {number} is {given!r:.80}.")
            row = _flattened(given, self._known, number)
            if row.keys() != self._batch.keys():
                self._add_names(row, number, count)
            for name, values in self._batch.items():
                value = row.get(name)
                array = row_as_array(value) if name in self.arrays and type(value) is list and value else None
                values.append(_kept(value) if array is None else array)
                size += _size_of(values[-1])
            count += 1
            if count == _BATCH_ROWS or size >= _BATCH_BYTES:
                yield self._finished()
                count = size = 0
        if count:
            yield self._finished()

    def _add_names(self, row: Mapping[str, Any], number: int, count: int) -> None:
        for name in self._batch.keys() - row.keys():
            if name in self._known and not self._known[name].nullable:
                raise ValueError(f"Row {number} lacks the component {name!r}. Give it, or make its Field nullable.")
        new = {name: [None] * count for name in row if name not in self._batch}
        self._batch |= new
        self._late_names += len(new) if number else 0
        if self._late_names > _MOST_LATE_NAMES:
            raise ValueError(
                f"By row {number}, over {_MOST_LATE_NAMES:,} names have turned up that the first row lacks, such as "
                f"{next(iter(new))!r:.80}, and each would be a component. {_AS_JSON}"
            )

    def _finished(self) -> Columns:
        """Return the batch.

        A dict that is None or empty in some rows makes its members null there, and gets no column.
        """
        batch = self._batch
        dicts = {name[:at] for name in batch if isinstance(name, str) for at, char in enumerate(name) if char == "."}
        for name in batch.keys() - self._with_values:
            if not all(
                is_null(value) or (name in dicts and type(value) is dict and not value) for value in batch[name]
            ):
                self._with_values.add(name)
            elif name in dicts:
                del batch[name]
                self._late_names = max(0, self._late_names - 1)
        self._batch = {name: [] for name in batch}
        return batch


def with_members(row: Any, fields: Mapping[str, Field]) -> Any:
    """A row for a dataset that `from_rows` made: a dict, or a null, stands for the components named `a.b`."""
    if not isinstance(row, Mapping) or not (groups := group_names(row, fields)):
        return row
    members = _flattened({name: row[name] for name in groups}, fields)
    empty = group_names((name for name, value in members.items() if is_null(value) or type(value) is dict), fields)
    others = {name: value for name, value in row.items() if name not in groups}
    return {name: value for name, value in members.items() if name not in empty} | others


def group_names(names: Iterable[Any], fields: Mapping[str, Field]) -> list[str]:
    """Those names `a` that are no components, though some `a.b` is."""
    return [name for name in names if name not in fields and any(one.startswith(f"{name}.") for one in fields)]


def _flattened(
    row: Mapping[str, Any], known: Mapping[str, Field], number: int = 0, prefix: str = "", depth: int = 0
) -> dict[str, Any]:
    """Nested dicts as components named `a.b`, unless they have a Field of their own."""
    if depth > MAX_DEPTH:
        raise ValueError(
            f"Row {number} of {prefix.partition('.')[0]!r} has dicts nested more than {MAX_DEPTH} deep. "
            "Flatten them, or store them as text."
        )
    flat: dict[str, Any] = {}
    for key, value in row.items():
        name = f"{prefix}{key}" if prefix else key
        # A SciPy DOK array is a dict.
        is_nested = isinstance(value, dict) and not is_sparse(value) and value and name not in known
        parts = _flattened(value, known, number, f"{name}.", depth + 1) if is_nested else {name: value}
        if not flat.keys().isdisjoint(parts):
            raise ValueError(f"A row names {min(flat.keys() & parts)!r} twice, once inside a dict. Rename one.")
        flat |= parts
    return flat


def _kept(value: Any, depth: int = 0) -> Any:
    """Copy anything mutable, since a generator may reuse the same memory for its next row."""
    if type(value) in _CONSTANTS or isinstance(value, str | bytes | int | float | np.generic):
        return value
    if depth > MAX_DEPTH:
        return value  # it will be refused
    if isinstance(value, list | tuple):
        return list(value) if _CONSTANTS.issuperset(map(type, value)) else [_kept(item, depth + 1) for item in value]
    if type(value) is dict:
        return {key: item if type(item) is str else _kept(item, depth + 1) for key, item in value.items()}
    if is_null(value):
        return None
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    if is_picture(value):
        note_pages(value)  # which its copy lacks
        return value.copy()
    if hasattr(value, "__array__"):
        return np.asanyarray(unwrap_bfloat16(value)).copy()  # a mask stays
    return copy.deepcopy(value)


def _size_of(value: Any, depth: int = 0) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, list | dict) and type(value) in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        is_flat = depth > MAX_DEPTH or (isinstance(value, list) and value and isinstance(value[0], int | float))
        return len(value) * _OBJECT_BYTES + (0 if is_flat else sum(_size_of(item, depth + 1) for item in items))
    if is_picture(value):
        return int(4 * value.width * value.height)
    return int(getattr(value, "nbytes", _OBJECT_BYTES * getattr(value, "nnz", 1)))
