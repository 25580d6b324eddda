"""The kind "json": lists, dicts and all else that JSON holds, stored as its text."""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Column, object_array
from chunkstore.columns.ragged import Ragged
from chunkstore.errors import CorruptionError
from chunkstore.kinds.encoded import ObjectKind
from chunkstore.kinds.field import Field
from chunkstore.kinds.nulls import NullError, is_null
from chunkstore.kinds.numbers import row_as_array

MAX_DEPTH = 128
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_to_text = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode


class JsonKind(ObjectKind):
    name = need = "json"
    dtype = np.dtype(object)
    precedence = 5

    def infer(self, name: str, rows: Sequence[Any], numbers: Sequence[int]) -> Field | None:
        """Dicts, and lists that are no arrays of numbers."""
        is_nested = any(isinstance(row, Mapping) or _is_uneven_list(row) for row in rows)
        return Field((), "json") if is_nested else None

    def encode(self, name: str, field: Field, value: Any, row: int) -> bytes:
        try:
            return _to_text(self.checked(name, field, value, row)).encode()
        except UnicodeEncodeError as error:
            raise _unfit(name, row, f"text that is not valid Unicode ({error.reason})", "Replace that text") from None

    def checked(self, name: str, field: Field, value: Any, row: int) -> Any:
        try:
            plain = _plain(value, MAX_DEPTH)
        except _UnfitError as error:
            raise _unfit(name, row, *error.args) from None
        if plain is None:
            raise NullError(name, row)
        return plain

    def decode(self, name: str, field: Field, stored: Ragged, rows: Ints, allocate: Allocate | None) -> Column:
        import msgspec  # which parses twice as fast as json, and keeps integers of any size

        data = np.ascontiguousarray(stored.values).data
        texts = [data[start:stop] or b"null" for start, stop in itertools.pairwise(stored.offsets.tolist())]
        try:
            return object_array(list(map(msgspec.json.decode, texts)))
        except (ValueError, RecursionError, msgspec.MsgspecError):  # json also takes the NaN that other writers leave
            return object_array([_parsed(name, bytes(text), row) for text, row in zip(texts, rows, strict=True)])

    def as_text(self, field: Field, value: Any) -> str:
        return _to_text(value)

    def sizes(self, field: Field, column: Column) -> tuple[str, Ints]:
        return "characters", np.array([len(_to_text(value)) for value in column], np.int64)


class _UnfitError(Exception):
    """A value that JSON cannot hold. Its arguments are what was found, and what to do about it."""


def _is_uneven_list(row: Any) -> bool:
    """Whether this is a list of other things than numbers, or of lists that differ in length."""
    if isinstance(row, np.ndarray):
        return row.dtype.kind in "OUT" and row.ndim > 0 and _is_uneven_list(row.tolist())
    return isinstance(row, list | tuple) and row_as_array(row) is None and not all(type(item) is int for item in row)


def _plain(value: Any, depth: int) -> Any:
    """A copy in JSON's own types. The json module would turn a key of 1 into "1" without a word."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, dict | list | tuple | Mapping) and not depth:
        raise _UnfitError(f"lists or dicts nested more than {MAX_DEPTH} deep", "Flatten them, or store them as text")
    if isinstance(value, list | tuple):
        return [item if type(item) in _AS_THEY_ARE else _plain(item, depth - 1) for item in value]
    if isinstance(value, dict | Mapping):
        return {
            key if type(key) is str else _key(key): item if type(item) is str else _plain(item, depth - 1)
            for key, item in value.items()
        }
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _UnfitError(str(value), "Put None in its place, or keep such numbers in a component of their own")
        return float(value)
    if isinstance(value, str | int):  # such as an enum
        return str.__str__(value) if isinstance(value, str) else int(value)
    if is_null(value):
        return None
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufOUT" and value.dtype != np.longdouble:
        return _plain(value.tolist(), depth)
    raise _UnfitError(
        f"the {type(value).__name__} {value!r:.60}",
        "Turn it into text or numbers, or store the table with from_arrow(), which keeps bytes, decimals and times",
    )


def _key(key: Any) -> str:
    if not isinstance(key, str):
        raise _UnfitError(f"the key {key!r:.60}", "Make every key a str")
    return str.__str__(key)


def _parsed(name: str, text: bytes, row: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CorruptionError(f"Row {row} of {name!r} cannot be decoded: {error}. Replace that row.") from None


def _unfit(name: str, row: int, found: str, way_out: str) -> ValueError:
    return ValueError(f"Row {row} of {name!r} has {found}, which a json component cannot hold. {way_out}.")
