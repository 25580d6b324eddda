"""What a map's function returns: learning its Fields from a few rows, and holding every row to them."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.columns.batches import Batch, Row
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field
from chunkstore.kinds.numbers import common_shape, fits, is_as_stored, is_sparse, row_as_array
from chunkstore.tables.inference import field_of_rows

_ADVICE = "If that is meant, declare it: map(fn, fields={name: Field(...)}), with None for each axis that varies."


class Trial(NamedTuple):
    """One row before and after. `passed` gives, for each result that is one of the inputs itself, that input's name."""

    number: int
    given: Row
    result: Row
    passed: dict[str, str]


def passed_on(given: Mapping[str, Any], result: Mapping[str, Any]) -> dict[str, str]:
    names = {id(value): name for name, value in given.items()}
    return {
        name: name if name in given and value is given[name] else names[id(value)]
        for name, value in result.items()
        if id(value) in names
    }


def is_untyped(value: Any) -> bool:
    """Whether this is `[]` or `np.array([])`, which say nothing of the type or the axes that were meant."""
    if isinstance(value, np.ndarray):
        return bool(value.shape == (0,) and value.dtype == float)
    return isinstance(value, list | tuple) and not value


class Results:
    """The `fields` of a map. A component that was passed on in every trial keeps its Field, and is not checked."""

    def __init__(self, inputs: Mapping[str, Field], declared: Mapping[str, Field], trials: Sequence[Trial]) -> None:
        names = list(trials[0].result if trials else declared or inputs)
        if unknown := [name for name in declared if name not in names]:
            raise ValueError(f"fields names {unknown}, but the function returns {names}.")
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"A map's function must return a dict whose keys are names (str), not {names!r:.80}.")
        self._declared = set(declared)
        self._passed: dict[str, str] = {}
        self.fields: dict[str, Field] = {}
        for name in names:
            origin, *others = {trial.passed.get(name) for trial in trials} or [name]
            if name in declared:
                field = declared[name]
            elif origin is not None and not others:
                field, self._passed[name] = inputs[origin], origin
            else:
                field = _learnt(name, [trial for trial in trials if name in trial.result], inputs)
            self.fields[name] = field.decoded()

    def row(self, given: Row, result: Row, number: int, names: Sequence[str]) -> Row:
        """Those components, checked, in memory that the function cannot change or hand out again."""
        if result.keys() != self.fields.keys():
            raise ValueError(f"The map gave {list(result)} for row {number}, but {list(self.fields)} for the first.")
        row, passed = {}, self._passed
        for name in names:
            value = result[name]
            row[name] = value if name in passed and value is given[passed[name]] else self._own(name, value, number)
        return row

    def batch(self, given: Batch, result: Batch, names: Sequence[str]) -> Batch | None:
        """The same for columns. None unless all are in their Fields' form already, so that rows need no check."""
        if result.keys() != self.fields.keys():
            return None
        batch = {}
        for name in names:
            column = result[name]
            if name in self._passed and column is given[self._passed[name]]:
                batch[name] = column
            elif _conforms(self.fields[name], column):
                batch[name] = column.copy() if isinstance(column, np.ndarray) else copy.deepcopy(column)
            else:
                return None
        return batch

    def _own(self, name: str, value: Any, number: int) -> Any:
        field = self.fields[name]
        if field.handler.holds_objects:
            try:
                return field.handler.checked(name, field, value, number)
            except ValueError:
                raise _changed(name, number, f"a {type(value).__name__}", field.kind) from None
        if field.handler.is_array and name not in self._declared and not is_as_stored(field, value):
            value = _unchanged(name, field, value, number)
        return field.handler.checked(name, field, value, number)


def _learnt(name: str, trials: Sequence[Trial], inputs: Mapping[str, Field]) -> Field:
    """The first result's Field, with None for each length on which others differ. Other changes fail when read."""
    typed = [trial for trial in trials if not is_untyped(trial.result[name])] or trials
    first, *others = (field_of_rows(name, [trial.result[name]], trial.number) for trial in typed)
    if first.sparse or not first.shape:
        return first
    shapes = [field.shape for field in (first, *others) if len(field.shape) == len(first.shape)]
    if any(is_untyped(trial.result[name]) for trial in trials):
        shapes.append((None, *first.shape[1:]))
    for origin, field in inputs.items():
        # Results that follow the shape of a ragged input vary as it does, even if these happen to agree.
        if field.varies and all(np.shape(trial.result[name]) == trial.given[origin].shape for trial in typed):
            shapes.append(field.shape)
    return first.replace(shape=common_shape(shapes))


def _unchanged(name: str, field: Field, value: Any, number: int) -> Any:
    """The value as an array, if it has the type and the shape that were learnt."""
    array = None if is_sparse(value) else row_as_array(value, field)
    if array is None:
        raise _changed(name, number, f"{value!r:.60}", str(field.dtype))
    # Python's own numbers and lists have no width, and are taken if their values fit.
    is_plain = isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic)
    kinds = array.dtype.kind + field.dtype.kind
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if dtype != field.dtype and not (is_plain and kinds in ("ii", "iu", "ff", "if")) and not is_untyped(value):
        raise _changed(name, number, str(dtype), str(field.dtype))
    if not fits(field, array.shape) and not (is_untyped(value) and field.shape[:1] == (None,)):
        raise _changed(name, number, f"of shape {array.shape}", f"of shape {field.shape}")
    return array


def _conforms(field: Field, column: Any) -> bool:
    if isinstance(column, Ragged):
        extremes = column.shapes.min(axis=0).tolist(), column.shapes.max(axis=0).tolist()
        return field.varies and column.dtype == field.dtype and all(fits(field, shape) for shape in extremes)
    is_right_kind = isinstance(column, Sparse) if field.sparse else type(column) is np.ndarray and not field.varies
    return is_right_kind and column.dtype == field.dtype and column.shape[1:] == field.shape


def _changed(name: str, number: int, found: str, expected: str) -> ValueError:
    return ValueError(f"The map made {name!r} {found} in row {number}, but {expected} before. {_ADVICE}")
