"""The attributes and the encoding of an xarray variable, to and from a component's `attrs` and its Field's `metadata`.

JSON has no NumPy types and no NaN, yet the type of a `scale_factor` decides that of the values. So `attrs` get the
plain values, and the metadata remembers the types.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.arrays.types import DType
from chunkstore.tables import cf

#: The keys in a Field's metadata. Each is kept or dropped as a whole when rows are joined.
TYPES, PACKED_AS, ENCODING = "xarray.types", "xarray.packing", "xarray.encoding"
#: The variable's own order of axes, those that can grow in a file, and the axes of texts that are stored as lists.
AXES, UNLIMITED, ITEMS = "xarray.axes", "xarray.unlimited", "xarray.items"
#: The key, in an encoding, of the place that the values are read from.
READ_FROM = "source"

_PACKING_KEYS = (*cf.MEANING, "dtype")
#: What describes one copy of the values, and would be wrong for any other.
_OF_ONE_COPY = (READ_FROM, "original_shape", "preferred_chunks", "chunks", "shards", "fill_value", "filters")


def stored_form(attrs: Mapping[Any, Any], encoding: Mapping[Any, Any], dtype: DType) -> tuple[Document, Document]:
    """The `attrs` and the `metadata` of a variable of that type. What JSON cannot hold is in neither."""
    plain, types = _plain_values(attrs)
    if dtype.kind in "iuf" and len(numbers := cf.numbers_in(plain.get(cf.FILL))) == 1:
        with suppress(ValueError, OverflowError):  # as for NaN among integers, which marks nothing
            plain[cf.FILL] = cf.fill_attribute(numbers[0], dtype)
    metadata: Document = {TYPES: types} if types else {}
    for group, is_packing in ((PACKED_AS, True), (ENCODING, False)):
        kept = {k: v for k, v in encoding.items() if (k in _PACKING_KEYS) == is_packing and k not in _OF_ONE_COPY}
        values, types = _plain_values(kept)
        metadata |= {group: {"values": values, "types": types}} if values else {}
    return plain, metadata


def attrs_for_xarray(attrs: Mapping[str, Any], metadata: Mapping[str, Any] | None, dtype: DType) -> dict[str, Any]:
    """A component's attributes with the types that they came with, and packing as numbers whoever stored it."""
    given = dict(attrs)
    for key in ("scale_factor", "add_offset", cf.FILL, "missing_value") if dtype.kind in "iuf" else ():
        if numbers := cf.numbers_in(given.get(key)):
            given[key] = numbers[0] if len(numbers) == 1 else numbers
    return _typed_values(given, (metadata or {}).get(TYPES, {}))


def encoding_for_xarray(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    groups = [metadata[key] for key in (PACKED_AS, ENCODING) if metadata and key in metadata]
    return {key: value for group in groups for key, value in _typed_values(group["values"], group["types"]).items()}


def is_from_xarray(metadata: Mapping[str, Any] | None) -> bool:
    return any(key in (metadata or {}) for key in (AXES, PACKED_AS))


def common_metadata(many: Iterable[Mapping[str, Any] | None]) -> Document | None:
    """The entries on which all agree. One file's packing could overflow with another's values."""
    first, *others = (one or {} for one in many)
    return {key: value for key, value in first.items() if all(one.get(key) == value for one in others)} or None


def _plain_values(given: Mapping[Any, Any]) -> tuple[Document, Document]:
    values: Document = {}
    types: Document = {}
    for key, value in given.items():
        with suppress(TypeError, UnicodeDecodeError):
            values[str(key)], kind = _plain(value)
            types |= {str(key): kind} if kind else {}
    return values, types


def _plain(value: Any) -> tuple[Any, Any]:
    """The value as JSON data, and what `_typed` needs to give it back."""
    if isinstance(value, np.dtype):
        return value.str if value.kind in "SUO" else value.name, {"dtype": _plain(dict(value.metadata or {}))[0]}
    if value is str:
        return "str", "type"
    if isinstance(value, bytes):
        return value.decode(), "bytes"
    if isinstance(value, str | bool | int | None):
        return value, None
    if isinstance(value, Mapping):
        return {str(key): _plain(item)[0] for key, item in value.items()}, None
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufmM":
        items = value.astype(np.int64 if value.dtype.kind == "m" else str) if value.dtype.kind in "mM" else value
        return _plain(items.tolist())[0], value.dtype.name
    if isinstance(value, float):
        return (value, None) if np.isfinite(value) else (str(value).replace("nan", "NaN"), "float64")
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [_plain(item)[0] for item in value], "tuple" if isinstance(value, tuple) else None
    raise TypeError(f"JSON cannot hold {type(value).__name__}")


def _typed_values(values: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    typed = dict(values)
    for key in typed.keys() & types.keys():
        # An attribute that has been changed since may no longer suit its type.
        with suppress(TypeError, ValueError, OverflowError, AttributeError), np.errstate(all="ignore"):
            value = _typed(typed[key], types[key])
            if _plain(value)[0] == _plain(typed[key])[0]:
                typed[key] = value
    return typed


def _typed(value: Any, kind: Any) -> Any:
    if isinstance(kind, dict):
        return np.dtype(value, metadata=kind["dtype"]) if kind["dtype"] else np.dtype(value)
    if kind == "type":
        return str
    if kind in ("bytes", "tuple"):
        return value.encode() if kind == "bytes" else tuple(value)
    return np.array(value, kind)[()]
