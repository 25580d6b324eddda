"""Which components hold the columns of an Arrow schema. Parquet, CSV, JSON Lines and Avro all pass through here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.arrays.dtypes import BYTES, STR, cast_exactly, is_bfloat16
from chunkstore.arrow import hugging_face
from chunkstore.columns.nulls import with_nulls
from chunkstore.errors import FormatError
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
from chunkstore.importers.tabular import arrow_arrays as arrays
from chunkstore.importers.tabular import arrow_exact as exact
from chunkstore.importers.tabular.arrow_arrays import pa
from chunkstore.importers.tabular.arrow_traits import ColumnPath as ColumnPath
from chunkstore.importers.tabular.arrow_traits import Trait as Trait
from chunkstore.importers.tabular.arrow_traits import Traits as Traits
from chunkstore.importers.tabular.arrow_traits import columns_of, is_record, traits_in
from chunkstore.importers.tabular.arrow_traits import traits_of as traits_of
from chunkstore.importers.tabular.jsontext import json_note
from chunkstore.kinds.field import Field


def _is_alike(given: Field, found: Field) -> bool:
    return given.dtype == found.dtype and given.dtype.kind != "f"  # floats are cast as they are read


def _class_label_note(schema: Any, request: Request) -> list[str]:
    features = hugging_face.features_of(schema).items()
    labels = [path for name, feature in features for path in hugging_face.inner_classes(feature, name)]
    if not request.exact and (labels := [one for one in labels if request.wants(one) and one not in request.fields]):
        return [f"The ClassLabel names of {listed(labels)} are left out. Pass exact=True (--exact) to keep them."]
    return []


@dataclass
class _ColumnPlan:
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
    #: Whether null rows stay null, with no mask of their own.
    keeps_nulls: bool = False
    #: Traits that have not been seen yet, and would change this column's Field if they turned up.
    unexpected: frozenset[Trait] = frozenset()

    def convert(self, array: Any) -> Batch:
        array = arrays.plain(array)
        if self.unexpected and not self.unexpected.isdisjoint(traits_in(array)):
            raise WrongGuessError(self.name)
        batch = self._filled(array)
        if self.keeps_nulls and array.null_count:
            batch[self.name] = with_nulls(batch[self.name], arrays.validity(array))
        return batch

    def _filled(self, array: Any) -> Batch:
        masks: Batch = {self.row_mask: arrays.validity(array)} if self.row_mask else {}
        for kind in self.casts:
            array = array.cast(kind)
        if self.field is None:
            return masks
        if self.as_json:
            return {self.name: arrays.json_rows(array)} | masks
        if self.field.dtype in (STR, BYTES):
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


class BatchConverter:
    """Turns record batches of `schema` into batches of `fields`. A value that `traits` missed is a WrongGuessError."""

    def __init__(self, schema: Any, traits: Traits, request: Request) -> None:
        self.fields: dict[str, Field] = {}
        self.notes: list[str] = []
        self._whole: set[ColumnPath] = set()
        found = list(self._members((), schema, request))
        names = distinct_names([".".join(path) for path, _ in found], self.notes)
        self._taken = set(names)
        features = hugging_face.features_of(schema)
        by_path: dict[ColumnPath, set[Any]] = {}
        for path, trait in traits:
            by_path.setdefault(path, set()).add(trait)
        self._columns: list[_ColumnPlan | exact.ExactColumn | None] = []
        for name, (path, member) in zip(names, found, strict=True):
            own, feature = by_path.get(path, set()), features.get(path[0]) if len(path) == 1 else None
            if path in self._whole and request.may_want(name):
                self._columns.append(self._plan_exactly(name, member, feature, own, request))
            elif request.wants(name) and not request.exact:
                self._columns.append(self._plan(name, arrays.plain_type(member.type), own, request))
            else:
                self._columns.append(None)
        kept = [column for column in self._columns if isinstance(column, _ColumnPlan)]
        self.notes += json_note(
            [column.name for column in kept if column.as_json and column.name not in request.fields]
        )
        self.notes += _class_label_note(schema, request)
        self.notes += null_note([column.name for column in kept if column.row_mask or column.item_mask])

    def convert(self, batch: Any) -> Batch:
        converted: Batch = {}
        for column, (_, array) in zip(self._columns, columns_of(batch, self._whole), strict=True):
            converted |= column.convert(array) if column else {}
        return converted

    def converted(
        self, read: Callable[[], Iterable[Any]], what: str = "its file", first_row: int = 0
    ) -> Iterator[Batch]:
        """`what` and `first_row` say where the batches are from, for errors."""
        for batch in read():
            try:
                yield self.convert(batch)
            except exact.BadRowError as error:
                name, place, fault = error.args
                raise FormatError(f"Row {first_row + place} of {name!r} in {what} holds {fault}.") from None
            first_row += len(batch)

    def _members(self, above: ColumnPath, members: Any, request: Request) -> Iterator[tuple[ColumnPath, Any]]:
        """Each Arrow field in the order of `columns_of`. Those that are kept as they are go in `_whole`."""
        for member in members:
            path, kind = (*above, member.name), arrays.plain_type(member.type)
            yield path, member.with_nullable(True) if above else member
            name, named = ".".join(path), [*request.fields, *(request.select or ())]
            given = request.fields.get(name)
            is_opened = is_record(kind) and name not in named and any(one.startswith(f"{name}.") for one in named)
            if (request.exact and not is_opened) or (given and (given.nullable or given.dtype == object)):
                self._whole.add(path)
            elif is_record(kind):
                yield from self._members(path, kind, request)

    def _plan_exactly(
        self, name: str, member: Any, feature: Any, traits: set[Any], request: Request
    ) -> "_ColumnPlan | exact.ExactColumn":
        given = request.fields.get(name)
        if (special := exact.special_column(name, member, feature, traits, given, self._taken)) is not None:
            self.fields |= special.fields
            self.notes += special.notes
            return special
        kind = arrays.plain_type(member.type)
        column = self._plan(name, shaped := exact.shaped_type(kind, feature), traits, request, keeps_nulls=True)
        assert column.field is not None
        column.casts = column.casts if shaped is kind else (shaped, *column.casts)
        column.field = exact.labelled(column.field, feature)
        if not given or (_is_alike(given, column.field) and not (column.casts or column.as_json)):
            column.field = exact.with_arrow_field(column.field, name, member, traits)
        self.fields[name] = column.field
        return column

    def _plan(self, name: str, kind: Any, traits: set[Any], request: Request, keeps_nulls: bool = False) -> _ColumnPlan:
        given = request.fields.get(name)
        column = self._stored_as(name, kind, traits, given, keeps_nulls)
        field, final = column.field, given or column.field
        if field and given and given.classes and field.dtype == STR:
            column.blank = given.classes[0]
        floats = final is not None and (final.dtype.kind in "fc" or is_bfloat16(final.dtype))
        if floats and field and final and field.handler.is_array:
            column.field, column.blank = field.replace(dtype=final.dtype), np.nan
        masked = set() if floats and field and not field.varies and not column.as_json else {Trait.NULL_ROWS}
        if field and field.shape and not floats:
            masked.add(Trait.NULL_ITEMS)
        if keeps_nulls and column.field:
            masked = masked - {Trait.NULL_ROWS} if given else set()
            column.keeps_nulls, column.field = True, column.field.replace(nullable=Trait.NULL_ROWS in traits)
            column.unexpected |= set() if given else {Trait.NULL_ROWS, Trait.NULL_ITEMS, Trait.LEAST_TIME} - traits
        column.unexpected |= masked - traits
        if column.field:
            self.fields[name] = column.field
        self._add_masks(column, masked & traits, request)
        return column

    def _stored_as(self, name: str, kind: Any, traits: set[Trait], given: Field | None, is_exact: bool) -> _ColumnPlan:
        if is_record(kind):
            return _ColumnPlan(name, None)
        if arrays.is_text(kind) or arrays.is_binary(kind):
            return _ColumnPlan(name, TEXT if arrays.is_text(kind) else BINARY, blank="")
        shape, item = arrays.row_shape(kind)
        dtype, wants_text = arrays.number_dtype(item), given is not None and given.dtype == STR
        if (wants_text and not shape and (dtype or pa.types.is_decimal(kind))) or (given and pa.types.is_null(kind)):
            return _ColumnPlan(name, TEXT, (pa.string(),), blank="")
        if pa.types.is_decimal(kind):
            return self._decimals(name, kind, traits)
        if dtype is None or wants_text:
            return _ColumnPlan(name, TEXT, as_json=True)
        if not is_exact and getattr(item, "tz", None) not in (None, "UTC", "+00:00"):
            self.notes.append(f"The times of {name!r} are stored in UTC, without their zone, {item.tz!r}.")
        if (order := getattr(kind, "permutation", None)) and order != sorted(order):
            self.notes.append(f"The tensors of {name!r} keep their stored axes. Transpose each by {listed(order)}.")
        if Trait.LEAST_TIME in traits:
            self.notes.append(f"{name!r} holds the least time of its type, which reads as NaT. exact=True keeps it.")
        unexpected = frozenset({Trait.LEAST_TIME} - traits if dtype.kind in "mM" else ())
        return _ColumnPlan(name, Field(shape, dtype), unexpected=unexpected)

    def _decimals(self, name: str, kind: Any, traits: set[Trait]) -> _ColumnPlan:
        if kind.scale == 0 and kind.precision <= 18:
            return _ColumnPlan(name, Field((), "int64"), (pa.int64(),))
        if Trait.LONG_DECIMALS in traits:
            self.notes.append(f"The decimals of {name!r} have more digits than float64, so they are stored as text.")
            return _ColumnPlan(name, TEXT, (pa.string(),), blank="")
        self.notes.append(f"The decimals of {name!r} are stored as float64. For text, give it Field((), str).")
        through_text = (pa.string(), pa.float64())  # the direct cast does not always give the nearest float
        return _ColumnPlan(name, Field((), "float64"), through_text, unexpected=frozenset({Trait.LONG_DECIMALS}))

    def _add_masks(self, column: _ColumnPlan, needed: set[Trait], request: Request) -> None:
        """Add the `_valid` masks.

        One that `fields` names is added even with no nulls, so that two files can share a schema.
        """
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
