"""Which row of another source has each row's key."""

from collections.abc import Mapping, Sequence

import numpy as np

from chunkstore.arrays.dtypes import STR
from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.batches import object_array
from chunkstore.columns.nulls import split_nulls, with_nulls
from chunkstore.kinds.field import Field
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import Source, Stage
from chunkstore.views.concat import Concat
from chunkstore.views.curating.equality import are_first, equal_in_both, first_equals
from chunkstore.views.curating.keys import has_one_value, is_float
from chunkstore.views.derived import Derived, Select
from chunkstore.views.regrouped import StageOf


def matching_rows(source: Source, other: Source, names: Sequence[str]) -> Ints:
    """For each row of `source`, the row of `other` with its values of `names`, or -1. A null matches nothing."""
    first_key, *other_keys = [_both(source, other, name) for name in names]
    (firsts, valid), count = first_equals(first_key, names[0]), len(other)
    for keys, name in zip(other_keys, names[1:], strict=True):
        own_firsts, own_valid = first_equals(keys, name)
        firsts, valid = equal_in_both(firsts, own_firsts), valid & own_valid
    if (repeats := np.flatnonzero(valid[:count] & ~are_first(firsts[:count]))).size:
        row = int(repeats[0])
        key = ", ".join(f"{name}={_shown(other, name, row):.80}" for name in names)
        raise ValueError(
            f"Rows {firsts[row]} and {row} of the other dataset both have {key}, so it is not clear which to join. "
            f"To keep the first of each key, join other.unique({list(names)})."
        )
    return np.where(valid[count:] & (firsts[count:] < count), firsts[count:], -1).astype(np.int64)


def _shown(source: Source, name: str, row: int) -> str:
    value, classes = source.index(name, row), source.fields[name].classes
    if classes and isinstance(value, np.integer) and 0 <= value < len(classes):
        value = classes[value]
    return repr(value) if isinstance(value, str) else str(value)


def _both(source: Source, other: Source, name: str) -> Source:
    """One key column of `other` followed by that of `source`, both in the type that it has in `other`."""
    ours, theirs = source.fields[name], other.fields[name]
    keys: Source = Select(source, [name])
    is_same = (ours.shape, ours.dtype, ours.classes) == (theirs.shape, theirs.dtype, theirs.classes)
    if not is_same and has_one_value(ours) and has_one_value(theirs) and _families(ours) & _families(theirs):
        keys = _ConvertedKey(keys, name, theirs)
    try:
        return Concat([Select(other, [name]), keys])
    except ValueError:
        raise ValueError(
            f"The key {name!r} is {ours!r:.200} here, but {theirs!r:.200} in the other dataset, and those cannot be "
            "compared. Make them agree with map()."
        ) from None


def _families(field: Field) -> set[str]:
    """The families of values that this Field can be compared with. Classes count as both numbers and names."""
    if field.dtype.kind in "biu":
        return {"integer", "text"} if field.classes else {"integer"}
    if field.dtype == STR:
        return {"text"}
    return {"float"} if is_float(field.dtype) else {str(field.dtype.kind)} & {"m", "M", "c"}


class _ConvertedKey(Derived):
    """One value a row, as another Field would hold it, or null where that cannot."""

    def __init__(self, parent: Source, name: str, target: Field) -> None:
        super().__init__(parent)
        self._name, self._own, self._target = name, parent.fields[name], target.replace(nullable=True)
        self._numbers = {label: number for number, label in enumerate(target.classes or ())}
        labels = self._own.classes or []
        #: For each class here, its name or its number there. The last entry is for numbers that name no class.
        self._by_class: Values = (
            object_array([*labels, None]) if target.dtype == STR else self._numbered([*labels, None])
        )

    @property
    def fields(self) -> Mapping[str, Field]:
        return {self._name: self._target}

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        inner, name = self.parent.stage(rows, names, reading), self._name
        return StageOf(lambda picks: {name: self._converted(inner.gather(picks)[name])})

    def _converted(self, column: Values) -> Values:
        values, valid = split_nulls(column.reshape(-1))
        values, fits = self._in_target_type(values)
        shape = (len(values), *self._target.least_shape)
        converted: Values = with_nulls(values.reshape(shape), fits if valid is None else fits & valid)
        return converted

    def _in_target_type(self, values: Values) -> tuple[Values, Values]:
        own, target = self._own, self._target
        if own.classes and (target.classes or target.dtype == STR):
            values = self._by_class[np.where((values >= 0) & (values < len(own.classes)), values.astype(np.int64), -1)]
        elif own.dtype == STR and target.classes:
            values = self._numbered(values.tolist())
        elif own.dtype != STR:
            with np.errstate(over="ignore", invalid="ignore"):
                cast = values.astype(target.dtype)
                fits = (cast.astype(values.dtype) == values) | (values != values)
            return cast, fits & ((cast < 0) == (values < 0)) if values.dtype.kind in "iu" else fits
        if target.dtype == STR:
            return values, np.ones(len(values), bool)
        return values.astype(target.dtype), values >= 0

    def _numbered(self, labels: Sequence[str | None]) -> Ints:
        return np.array([-1 if label is None else self._numbers.get(label, -1) for label in labels], np.int64)
