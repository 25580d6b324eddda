"""A map's results: inferring their Fields from a few trial rows, and checking every row against them."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.arrays.types import Allocate
from chunkstore.columns.batches import Batch, Column, Row
from chunkstore.columns.nulls import has_mask, is_masked, one_row_of, split_nulls, with_nulls
from chunkstore.columns.ragged import Ragged
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field
from chunkstore.kinds.nulls import NullError, first_partly_masked, flags_for, is_null, partly_null, split_items
from chunkstore.kinds.numbers import common_shape, fits, is_as_stored, is_sparse, row_as_array
from chunkstore.kinds.stacking import stack_rows
from chunkstore.tables.inference import field_of_rows

_ADVICE = "If that is meant, declare it: map(fn, fields={name: Field(...)}), with None for each axis that varies."


class Trial(NamedTuple):
    """One trial row and its result. `passed` maps each result that is an input object itself to that input's name."""

    number: int
    given: Row
    result: Row
    passed: dict[str, str]


def passed_on(given: Mapping[str, Any], result: Mapping[str, Any]) -> dict[str, str]:
    names = {id(value): name for name, value in given.items()}
    return {
        name: name if name in given and value is given[name] else names[id(value)]
        for name, value in result.items()
        if id(value) in names and (value is not None or given.get(name, ...) is None)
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
        self._declared = dict(declared)
        self.passed: dict[str, str] = {}
        self.fields: dict[str, Field] = {}
        for name in names:
            telling = [trial for trial in trials if not is_null(trial.result.get(name, ...))] or trials
            origin, *others = {trial.passed.get(name) for trial in telling} or [name]
            if name in declared:
                field = declared[name]
            elif origin is not None and not others:
                field, self.passed[name] = inputs[origin], origin
            else:
                field = _learnt(name, [trial for trial in trials if name in trial.result], inputs)
            self.fields[name] = field.decoded() if name in declared else _with_nulls_seen(name, field, trials, inputs)

    def row(self, given: Row, result: Row, number: int, names: Sequence[str], typed: bool = False) -> Row:
        """Those components, checked, in memory that the function cannot change or hand out again.

        A null may turn up where the trials met none, unless the Field was declared or the rows must be `typed`.
        """
        if result.keys() != self.fields.keys():
            raise ValueError(f"The map gave {list(result)} for row {number}, but {list(self.fields)} for the first.")
        row, passed = {}, self.passed
        for name in names:
            value = result[name]
            if name in passed and value is given[passed[name]] and value is not None:
                row[name] = value
            elif not is_null(value):
                row[name] = self._own(name, value, number)
            elif self.fields[name].nullable or not (typed or name in self._declared):
                row[name] = None
            else:
                raise NullError(name, number) if name in self._declared else _late_null(name, number, self.fields[name])
        return row

    def batch(self, given: Batch, result: Batch, names: Sequence[str]) -> Batch | None:
        """Check a batched function's columns.

        None unless all match their Fields already, so that rows need no check.
        """
        if result.keys() != self.fields.keys():
            return None
        batch = {}
        for name in names:
            column = result[name]
            field = self.fields[name]
            plain, valid = split_nulls(column, field.null_axes) if has_mask(column) else (column, None)
            if not field.nullable and (valid is not None or _has_none(column)):
                return None
            if name in self.passed and column is given[self.passed[name]]:
                batch[name] = column
            elif _conforms(field, plain) and (
                field.null_axes == len(field.shape) or first_partly_masked(column) is None
            ):
                own = plain.copy() if isinstance(plain, np.ndarray) else copy.deepcopy(plain)
                batch[name] = with_nulls(own, flags_for(field, own, valid), field.fill) if field.nullable else own
            else:
                return None
        return batch

    def column(self, name: str, values: Sequence[Any], allocate: Allocate | None) -> Column:
        """Stack the values that `row` returned into a column."""
        field = self.fields[name]
        if not field.nullable and type(None) in set(map(type, values)):
            field = field.replace(nullable=True)
        return stack_rows(field, values, allocate)

    def _own(self, name: str, value: Any, number: int) -> Any:
        field = self.fields[name]
        if (declared := self._declared.get(name)) and declared.handler.is_timed:  # which may be given a file's bytes
            field = declared
        if field.handler.holds_objects and field.shape and isinstance(value, np.ndarray) and fits(field, value.shape):
            return copy.deepcopy(value)
        if field.handler.holds_objects:
            try:
                return field.handler.checked(name, field, value, number)
            except ValueError:
                if field.dtype == object:
                    raise
                raise _changed(name, number, f"a {type(value).__name__}", field.kind) from None
        if field.null_axes or (is_masked(value) and np.ma.is_masked(value)):
            if not field.null_axes:
                raise partly_null(name, field, number)
            rows, valid = split_items(name, field, [value], [number])
            column = field.handler.stack(field, [field.handler.checked(name, field, rows[0], number)])
            return one_row_of(with_nulls(column, valid, field.fill)[0])
        value = value.data if is_masked(value) else value
        if field.handler.is_array and name not in self._declared and not is_as_stored(field, value):
            value = _unchanged(name, field, value, number)
        return field.handler.checked(name, field, value, number)


def _learnt(name: str, trials: Sequence[Trial], inputs: Mapping[str, Field]) -> Field:
    """The first result's Field, with None for each length on which others differ. Other changes fail when read."""
    trials = [trial for trial in trials if not is_null(trial.result[name])] or trials
    typed = [trial for trial in trials if not is_untyped(trial.result[name])] or trials
    if name in inputs and inputs[name].nullable:  # a stand-in for a null, such as a bare 0, says little about the type
        typed = sorted(typed, key=lambda trial: trial.given[name] is None)
    first, *others = (field_of_rows(name, [trial.result[name]], trial.number) for trial in typed)
    first = next((field for field in (first, *others) if field.dtype == object or field.null_axes), first)
    if first.sparse or not first.shape:
        return first
    shapes = [field.shape for field in (first, *others) if len(field.shape) == len(first.shape)]
    if any(is_untyped(trial.result[name]) for trial in trials):
        shapes.append((None, *first.shape[1:]))
    for origin, field in inputs.items():
        # Results that follow the shape of a ragged input vary as it does, even if these happen to agree.
        if field.varies and all(np.shape(trial.result[name]) == np.shape(trial.given[origin]) for trial in typed):
            shapes.append(field.shape)
    return first.replace(shape=common_shape(shapes))


def _with_nulls_seen(name: str, field: Field, trials: Sequence[Trial], inputs: Mapping[str, Field]) -> Field:
    """A result is also nullable if it has the name of a nullable input, none of whose nulls was tried."""
    untried = name in inputs and inputs[name].nullable and all(trial.given[name] is not None for trial in trials)
    if untried or any(is_null(trial.result.get(name, ...)) for trial in trials):
        return field.decoded().replace(nullable=True)
    return field.decoded()


def _late_null(name: str, number: int, field: Field) -> ValueError:
    return ValueError(
        f"The map made {name!r} None in row {number}, but in none of the rows that it was tried on, so the batches "
        f"have no {name + '_valid'!r}. Declare it: map(fn, fields={{{name!r}: {field.replace(nullable=True)}}})."
    )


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


def _has_none(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == object and type(None) in set(map(type, column))


def _conforms(field: Field, column: Any) -> bool:
    if isinstance(column, Ragged):
        extremes = column.shapes.min(axis=0).tolist(), column.shapes.max(axis=0).tolist()
        return field.varies and column.dtype == field.dtype and all(fits(field, shape) for shape in extremes)
    if field.handler.holds_objects:
        return False
    is_right_kind = isinstance(column, Sparse) if field.sparse else type(column) is np.ndarray and not field.varies
    return is_right_kind and column.dtype == field.dtype and column.shape[1:] == field.shape


def _changed(name: str, number: int, found: str, expected: str) -> ValueError:
    return ValueError(f"The map made {name!r} {found} in row {number}, but {expected} before. {_ADVICE}")
