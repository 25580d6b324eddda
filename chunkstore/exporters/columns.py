"""One component as an Arrow column."""

import json
import math
from typing import Any

import numpy as np

from chunkstore.arrays.dtypes import BYTES, STR, cast_exactly, is_bfloat16
from chunkstore.arrays.types import Values
from chunkstore.arrow.buffers import from_raw_rows, lists_of, pa, parent_of
from chunkstore.arrow.retyping import Retyper, from_json_values
from chunkstore.arrow.types import arrow_type, described, field_from_text
from chunkstore.columns.nulls import split_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.arrow import json_values
from chunkstore.kinds.field import Field

_POLARS_ENUM = b"_PL_ENUM_VALUES2"
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def is_read_as_stored(field: Field) -> bool:
    return field.handler.is_encoded and not (field.handler.holds_objects and field.shape)


class ArrowColumn:
    """`member` is the Arrow field: the one that the component was imported from, or else the usual one for it.

    Classes are a dictionary of their names if `names_classes`, unless they came as numbers.
    """

    def __init__(self, name: str, field: Field, names_classes: bool, grows_dictionaries: bool) -> None:
        self.name, self.field = name, field
        self.recorded: dict[str, Any] = (field.metadata or {}).get("arrow", {})
        self.member = pa.field(name, _usual_type(name, field))
        if "field" in self.recorded:
            member = field_from_text(self.recorded["field"])
            member = member if self.recorded.get("renamed") == name else member.with_name(name)
            self.member = member.with_nullable(member.nullable or field.nullable)
        kind, self._names = self.member.type, None
        if field.classes and not field.shape and (pa.types.is_dictionary(kind) or "field" not in self.recorded):
            kind = kind if pa.types.is_dictionary(kind) else pa.dictionary(kind, pa.string())
            index = pa.from_numpy_dtype(field.dtype)
            self._names = Retyper()(pa.array(field.classes), kind.value_type) if names_classes else None
            self.member = _with_true_enum(self.member, field.classes).with_type(
                pa.dictionary(index, kind.value_type, kind.ordered) if names_classes else index
            )
        elif "classes" in self.recorded and not field.classes:
            self.member = pa.field(name, _usual_type(name, field))
        self._retyped = Retyper(remembers=True)
        if categories := self.recorded.get("categories"):
            self._retyped(from_json_values(json.loads(categories), described(kind)), kind)
        self._retyped.remembers = grows_dictionaries

    def __call__(self, column: Any, paths: Any = None) -> Any:
        """`column` is as stored where `is_read_as_stored`. An image takes `paths`, an Arrow array."""
        try:
            return self._array(*split_nulls(column, self.field.null_axes), paths)
        except pa.ArrowException as error:
            raise ValueError(
                f"{self.name!r} holds a value that the Arrow type {self.member.type!s:.200} cannot ({error}). "
                "Change it with map(), or leave it out with select()."
            ) from error

    def _array(self, column: Any, valid: Values | None, paths: Any) -> Any:
        field, kind = self.field, self.member.type
        if self._names is not None:
            return pa.DictionaryArray.from_arrays(self._numbers(column, valid), self._names, ordered=kind.ordered)
        if field.handler.is_media:
            data = from_raw_rows(pa.large_binary(), column, valid)
            paths = pa.nulls(len(data), pa.string()) if paths is None else paths
            array = parent_of(pa.struct({"bytes": data.type, "path": paths.type}), len(data), [data, paths], valid)
        elif is_read_as_stored(field) and isinstance(column, Ragged):  # other writers' text comes decoded
            array = self._from_stored(column, valid)
        elif isinstance(column, Sparse):
            array = self._from_sparse(column, valid)
        elif isinstance(column, Ragged):
            array = _nested(self._flat(column.values), column.shapes, field.shape, valid)
        elif column.ndim == 1:
            array = self._flat(column, valid)
        else:
            shape = (math.prod(field.least_shape),) if isinstance(kind, pa.FixedShapeTensorType) else field.least_shape
            level = field.null_axes  # the level of nesting that has the nulls
            valid = None if valid is None or column.dtype == object else valid.reshape(-1)
            items = self._flat(column.reshape(-1), valid if level == len(shape) else None)
            array = _nested(items, np.broadcast_to(shape, (len(column), len(shape))), shape, valid, level)
        return self._retyped(array, kind)

    def _numbers(self, column: Values, valid: Values | None) -> Any:
        if has_unnamed_numbers(self.field, column, valid):
            raise ValueError(f"{self.name!r} holds a number that is none of its classes. Give it one with map().")
        return self._flat(column, valid)

    def _from_stored(self, stored: Ragged, valid: Values | None) -> Any:
        field = self.field
        if field.dtype in (STR, BYTES):
            return from_raw_rows(pa.large_string() if field.dtype == STR else pa.large_binary(), stored, valid)
        is_written = np.diff(stored.offsets) > 0
        if "type" not in field.options:
            return from_raw_rows(pa.large_string(), stored, is_written if valid is None else valid & is_written)
        values = json_values(self.name, field, stored, np.arange(len(stored)))
        return from_json_values(values.tolist(), field.options["type"])

    def _from_sparse(self, column: Sparse, valid: Values | None) -> Any:
        counts, axes = column.counts, len(self.field.shape)
        places = pa.array(column.indices[:, 1:].reshape(-1))
        places = places if axes == 1 else parent_of(pa.list_(pa.int64(), axes), len(column.values), [places])
        parts = [lists_of(pa.large_list(one.type), counts, one) for one in (places, self._flat(column.values))]
        return parent_of(pa.struct({"indices": parts[0].type, "values": parts[1].type}), len(counts), parts, valid)

    def _flat(self, values: Values, valid: Values | None = None) -> Any:
        mask = None if valid is None or valid.all() else ~valid
        if values.dtype.kind == "c":
            parts = [pa.array(np.ascontiguousarray(part)) for part in (values.real, values.imag)]
            return parent_of(_item_type(self.name, self.field), len(values), parts, valid)
        if values.dtype.kind in "Mm":
            values = cast_exactly(values, _time_dtype(values.dtype), f"exporting {self.name!r}")
            mask = np.isnat(values) if mask is None else mask | np.isnat(values)
            values = values.view(np.int64)
        if values.dtype.kind == "O":
            if isinstance(kind := _item_type(self.name, self.field), pa.JsonType):
                return pa.array(
                    [None if one is None else self.field.handler.as_text(self.field, one) for one in values],
                    pa.string(),
                )
            return pa.array(values.tolist(), kind)
        return pa.array(values.astype(np.float32) if is_bfloat16(values.dtype) else values, mask=mask)


def _with_true_enum(member: Any, classes: list[str]) -> Any:
    """Update the names that Polars keeps in an Enum's metadata. It would read a class that was added since as null."""
    if _POLARS_ENUM not in (member.metadata or {}):
        return member
    names = b"".join(b"%d;%b" % (len(name), name) for name in map(str.encode, classes))
    return member.with_metadata(member.metadata | {_POLARS_ENUM: names})


def has_unnamed_numbers(field: Field, column: Values, valid: Values | None) -> bool:
    numbers = column if valid is None else column[valid]
    return bool(numbers.size and not 0 <= numbers.min() <= numbers.max() < len(field.classes or ()))


def _nested(items: Any, shapes: Any, row_shape: tuple[int | None, ...], valid: Values | None, level: int = 0) -> Any:
    """A level of lists for each axis, from the innermost."""
    for axis, size in reversed(list(enumerate(row_shape))):
        counts, own_valid = shapes[:, :axis].prod(axis=1), valid if axis == level else None
        if size is None:
            items = lists_of(pa.large_list(items.type), shapes[:, axis].repeat(counts), items, own_valid)
        else:
            items = parent_of(pa.list_(items.type, size), int(counts.sum()), [items], own_valid)
    return items


def _usual_type(name: str, field: Field) -> Any:
    if field.handler.is_media:
        return IMAGE
    kind = _item_type(name, field)
    if field.sparse:
        place = pa.int64() if len(field.shape) == 1 else pa.list_(pa.int64(), len(field.shape))
        return pa.struct({"indices": pa.list_(place), "values": pa.list_(kind)})
    for size in reversed(field.shape):
        kind = pa.list_(kind, -1 if size is None else size)
    return kind


def _item_type(name: str, field: Field) -> Any:
    dtype = field.dtype
    if dtype in (STR, BYTES):
        return pa.string() if dtype == STR else pa.binary()
    if field.handler.holds_objects:
        return arrow_type(field.options["type"], "usual") if "type" in field.options else pa.json_()
    if dtype.kind == "c":
        return pa.struct(dict.fromkeys(("real", "imag"), pa.from_numpy_dtype(np.zeros((), dtype).real.dtype)))
    try:
        return pa.float32() if is_bfloat16(dtype) else pa.from_numpy_dtype(_time_dtype(dtype))
    except (pa.ArrowException, TypeError):
        raise ValueError(
            f"Arrow has no type for {name!r}, which holds {dtype}. Change it with map(), or leave it out with select()."
        ) from None


def _time_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The unit of Arrow's that holds such times exactly. Any other type is returned as it is."""
    if dtype.kind not in "Mm":
        return dtype
    unit = np.datetime_data(dtype)[0]
    if dtype.kind == "M" and unit in "YMWD":
        return np.dtype("M8[D]")
    return np.dtype(f"{dtype.kind}8[{'s' if unit in 'WDhm' else unit}]")
