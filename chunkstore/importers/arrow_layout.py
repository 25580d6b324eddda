"""Which components hold the columns of an Arrow schema. Parquet, CSV, JSON Lines and Avro all pass through here."""

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from chunkstore.arrays.dtypes import cast_exactly, is_bfloat16
from chunkstore.importers import arrow_arrays as arrays
from chunkstore.importers import hugging_face
from chunkstore.importers.arrow_arrays import pa
from chunkstore.importers.base import (
    BINARY,
    FLAG,
    TEXT,
    Batch,
    Request,
    WrongGuessError,
    distinct_names,
    listed,
    null_note,
    unused_name,
)
from chunkstore.importers.jsontext import json_note
from chunkstore.kinds.field import Field

Path: TypeAlias = tuple[str, ...]


class Trait(enum.Enum):
    """What only the values of a column can tell."""

    NULL_ROWS = enum.auto()
    NULL_ITEMS = enum.auto()
    LONG_DECIMALS = enum.auto()


Traits: TypeAlias = Set[tuple[Path, Trait]]


def traits_of(batches: Iterable[Any]) -> set[tuple[Path, Trait]]:
    return {(path, trait) for batch in batches for path, array in _columns(batch) for trait in _traits(array)}


def _traits(array: Any) -> Iterator[Trait]:
    if array.null_count:
        yield Trait.NULL_ROWS
    if arrays.has_null_items(array):
        yield Trait.NULL_ITEMS
    if pa.types.is_decimal(array.type) and arrays.is_too_long_for_floats(array):
        yield Trait.LONG_DECIMALS


def _columns(batch: Any) -> Iterator[tuple[Path, Any]]:
    return _flattened((), batch.schema.names, batch.columns)


def _flattened(above: Path, names: Sequence[str], columns: Sequence[Any]) -> Iterator[tuple[Path, Any]]:
    """Each column, and after a record its members, which are null wherever it is."""
    for name, column in zip(names, map(arrays.plain, columns), strict=True):
        yield (*above, name), column
        if _is_record(column.type):
            yield from _flattened((*above, name), [member.name for member in column.type], column.flatten())


def _is_record(kind: Any) -> bool:
    return bool(pa.types.is_struct(kind) and kind.num_fields)


def _class_label_note(schema: Any, request: Request) -> list[str]:
    features = hugging_face.features_of(schema).items()
    labels = [path for name, feature in features for path in hugging_face.inner_classes(feature, name)]
    if labels := [path for path in labels if request.wants(path) and path not in request.fields]:
        return [f"The ClassLabel names of {listed(labels)} are left out. Pass exact=True (--exact) to keep them."]
    return []


@dataclass
class _Column:
    name: str
    #: None for a record, which has at most a mask of its own.
    field: Field | None
    #: The types that the values are cast to in turn.
    casts: tuple[Any, ...] = ()
    as_json: bool = False
    #: What stands for a null.
    blank: Any = 0
    row_mask: str | None = None
    item_mask: str | None = None
    #: The traits that would change any of the above.
    unexpected: frozenset[Trait] = frozenset()

    def convert(self, array: Any) -> Batch:
        if self.unexpected and not self.unexpected.isdisjoint(_traits(array)):
            raise WrongGuessError(self.name)
        masks: Batch = {self.row_mask: arrays.validity(array)} if self.row_mask else {}
        for kind in self.casts:
            array = array.cast(kind)
        if self.field is None:
            return masks
        if self.as_json:
            return {self.name: arrays.json_rows(array)} | masks
        if self.field.kind in ("str", "bytes"):
            return {self.name: arrays.raw_rows(array.fill_null(self.blank) if array.null_count else array)} | masks
        items, valid = arrays.items_of(array)
        if valid is not None:
            items = np.where(valid, items, np.zeros((), items.dtype))
            if self.blank != 0:
                items = cast_exactly(items, self.field.dtype, repr(self.name))
                items[~valid] = self.blank
        if self.item_mask:
            masks[self.item_mask] = arrays.shaped_like(array, np.ones(len(items), bool) if valid is None else valid)
        return {self.name: arrays.shaped_like(array, items)} | masks


class Layout:
    """Turns record batches of `schema` into batches of `fields`, or raises WrongGuessError if `traits` fell short."""

    def __init__(self, schema: Any, traits: Traits, request: Request) -> None:
        self.fields: dict[str, Field] = {}
        self.notes: list[str] = []
        empty = pa.RecordBatch.from_arrays([pa.nulls(0, member.type) for member in schema], names=schema.names)
        found = [(path, array.type) for path, array in _columns(empty)]
        names = distinct_names([".".join(path) for path, _ in found], self.notes)
        self._taken = set(names)
        self._columns = [
            self._plan(name, kind, {trait for trait in Trait if (path, trait) in traits}, request)
            if request.wants(name)
            else None
            for name, (path, kind) in zip(names, found, strict=True)
        ]
        kept = [column for column in self._columns if column]
        self.notes += json_note(
            [column.name for column in kept if column.as_json and column.name not in request.fields]
        )
        self.notes += _class_label_note(schema, request)
        self.notes += null_note([column.name for column in kept if column.row_mask or column.item_mask])

    def convert(self, batch: Any) -> Batch:
        converted: Batch = {}
        for column, (_, array) in zip(self._columns, _columns(batch), strict=True):
            converted |= column.convert(array) if column else {}
        return converted

    def converted(self, read: Callable[[], Iterable[Any]]) -> Iterator[Batch]:
        return map(self.convert, read())

    def _plan(self, name: str, kind: Any, traits: set[Trait], request: Request) -> _Column:
        given = request.fields.get(name)
        column = self._stored_as(name, kind, traits, given)
        field, final = column.field, given or column.field
        if field and given and given.classes and field.kind == "str":
            column.blank = given.classes[0]
        floats = final is not None and (final.dtype.kind in "fc" or is_bfloat16(final.dtype))
        if floats and field and final and field.kind in ("fixed", "ragged"):
            column.field, column.blank = field.replace(dtype=final.dtype), np.nan
        masked = set() if floats and field and not field.varies and not column.as_json else {Trait.NULL_ROWS}
        if field and field.shape and not floats:
            masked.add(Trait.NULL_ITEMS)
        column.unexpected |= masked - traits
        if column.field:
            self.fields[name] = column.field
        self._add_masks(column, masked & traits, request)
        return column

    def _stored_as(self, name: str, kind: Any, traits: set[Trait], given: Field | None) -> _Column:
        if _is_record(kind):
            return _Column(name, None)
        if arrays.is_text(kind) or arrays.is_binary(kind):
            return _Column(name, TEXT if arrays.is_text(kind) else BINARY, blank="")
        shape, item = arrays.row_shape(kind)
        dtype, wants_text = arrays.number_dtype(item), given is not None and given.kind == "str"
        if (wants_text and not shape and (dtype or pa.types.is_decimal(kind))) or (given and pa.types.is_null(kind)):
            return _Column(name, TEXT, (pa.string(),), blank="")
        if pa.types.is_decimal(kind):
            return self._decimals(name, kind, traits)
        if dtype is None or wants_text:
            return _Column(name, TEXT, as_json=True)
        if getattr(item, "tz", None) not in (None, "UTC", "+00:00"):
            self.notes.append(f"The times of {name!r} are stored in UTC, without their zone, {item.tz!r}.")
        if (order := getattr(kind, "permutation", None)) and order != sorted(order):
            self.notes.append(f"The tensors of {name!r} keep their stored axes. Transpose each by {listed(order)}.")
        return _Column(name, Field(shape, dtype))

    def _decimals(self, name: str, kind: Any, traits: set[Trait]) -> _Column:
        if kind.scale == 0 and kind.precision <= 18:
            return _Column(name, Field((), "int64"), (pa.int64(),))
        if Trait.LONG_DECIMALS in traits:
            self.notes.append(f"The decimals of {name!r} have more digits than float64, so they are stored as text.")
            return _Column(name, TEXT, (pa.string(),), blank="")
        self.notes.append(f"The decimals of {name!r} are stored as float64. For text, give it Field((), str).")
        through_text = (pa.string(), pa.float64())  # the direct cast does not always give the nearest float
        return _Column(name, Field((), "float64"), through_text, unexpected=frozenset({Trait.LONG_DECIMALS}))

    def _add_masks(self, column: _Column, needed: set[Trait], request: Request) -> None:
        """A mask that `fields` names is there even with nothing to mark, so that two files can share a schema."""
        valid, row_valid = (unused_name(column.name + end, self._taken) for end in ("_valid", "_row_valid"))
        given = request.fields.get(valid)
        shape = column.field.shape if column.field else ()
        if Trait.NULL_ITEMS in needed or (given and given.shape and shape):
            column.item_mask, self.fields[valid] = valid, Field(shape, bool)
            column.unexpected -= {Trait.NULL_ITEMS}
            valid = row_valid
        if Trait.NULL_ROWS in needed or valid in request.fields:
            column.row_mask, self.fields[valid] = valid, FLAG
            column.unexpected -= {Trait.NULL_ROWS}
        for mask in filter(None, (column.item_mask, column.row_mask)):
            self._taken.add(mask)
            if not mask.endswith("_valid"):
                self.notes.append(f"The name for the mask of {column.name!r} is taken, so the mask is {mask!r}.")
