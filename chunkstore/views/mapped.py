"""Views whose rows are computed by a user's function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from chunkstore.arrays.noise import key_of
from chunkstore.arrays.ragged import Ragged
from chunkstore.arrays.sparse import Sparse
from chunkstore.arrays.types import Allocate, Ints
from chunkstore.tables.batches import Batch, Row, rows_of, stack_rows
from chunkstore.tables.field import Field
from chunkstore.tables.inference import field_of_rows
from chunkstore.tables.packed import checked_row, fits, is_sparse, length_of, sparse_row
from chunkstore.tables.source import Reading, Source, Stage
from chunkstore.views.derived import Derived

_PROBES = 16
_ADVICE = "If that is meant, declare it: map(fn, fields={name: Field(...)}), with None for each axis that varies."


def call_on_row(fn: Callable[..., Any], number: int, *arguments: Any) -> Any:
    """Call a user's function. Its exception keeps its type, and gains the row's number."""
    try:
        return fn(*arguments)
    except Exception as error:
        note = f"while transforming row {number}"
        if len(error.args) == 1 and isinstance(error.args[0], str) and not isinstance(error, KeyError):
            error.args = (f"{error.args[0]} ({note})",)
        else:
            error.add_note(f"This was raised {note}.")
        raise


def depth_of(source: Source) -> int:
    """How many random views lie under this one, so that each in a chain draws its own numbers."""
    count = 0
    while isinstance(source, Derived):
        count, source = count + isinstance(source, Seeded), source.parent
    return count


class Seeded(Derived):
    """A view that draws random numbers from the seed, the epoch and the row's place alone."""

    _seed = _epoch = 0

    @cached_property
    def _depth(self) -> int:
        return depth_of(self.parent)

    def key(self, *parts: int) -> int:
        return key_of(self._seed, self._epoch, self._depth, *parts)

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        view = self._over(self.parent.at(seed, epoch, same_rows))
        view._seed, view._epoch = seed, epoch
        return view


class Map(Derived):
    """The Fields of the results are learnt from a few rows, unless `declared`, and every result is held to them."""

    def __init__(
        self, parent: Source, fn: Callable[..., Any], batched: bool = False, declared: Mapping[str, Field] | None = None
    ) -> None:
        if not callable(fn):
            raise TypeError(f"Expected a function, not {fn!r:.80}.")
        super().__init__(parent)
        self._fn, self._batched, self._declared = fn, batched, dict(declared or {})

    def computes(self, names: Sequence[str]) -> bool:
        return True

    def stage(self, rows: Ints, names: Sequence[str], reading: Reading) -> Stage:
        inner = self.parent.stage(rows, self.parent.names if names else [], reading.with_encoded(()))
        return _MapStage(self, inner, rows, names)

    def apply(self, row: Row, number: int) -> Any:
        return call_on_row(self._fn, number, row)

    def results(self, inner: Stage, picks: Ints, numbers: Ints) -> Iterator[Row]:
        """What the function gives for each row, unchecked."""
        if self._batched:
            return rows_of(self.batch_result(inner, picks, numbers))
        pairs = zip(inner.rows(picks), numbers.tolist(), strict=True)
        return (_as_dict(self.apply(row, number), number) for row, number in pairs)

    def batch_result(self, inner: Stage, picks: Ints, numbers: Ints) -> Batch:
        try:
            batch = _as_dict(self._fn(inner.gather(picks)), int(numbers[0]))
        except Exception as error:
            error.add_note(f"This was raised while transforming the batch that starts with row {numbers[0]}.")
            raise
        for name, column in batch.items():
            if (count := length_of(name, column)) != len(picks):
                raise ValueError(
                    f"A batched map must keep the number of rows, but it gave {count} of {name!r} for the "
                    f"{len(picks)} that start with row {numbers[0]}. Use filter() to drop rows."
                )
        return {name: Sparse.of(column) if is_sparse(column) else column for name, column in batch.items()}

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        parent = self.parent
        if not len(parent):
            return self._declared or {name: _computed(field) for name, field in parent.fields.items()}
        may_vary = any(field.varies or field.kind in ("str", "bytes", "sparse") for field in parent.fields.values())
        spread = np.linspace(0, len(parent) - 1, _PROBES).astype(np.int64)
        numbers = np.unique(np.concatenate([np.arange(min(len(parent), 4)), spread])) if may_vary else spread[:1]
        inner = parent.stage(numbers, parent.names, Reading())
        inputs, outputs = [], []
        for pick in np.arange(len(numbers))[:, None]:
            try:
                outputs += self.results(inner, pick, numbers[pick])
                inputs += inner.rows(pick)
            except Exception:
                if not outputs:  # any other failure is raised when its row is read
                    raise
        if unknown := [name for name in self._declared if name not in outputs[0]]:
            raise ValueError(f"fields names {unknown}, but the function returns {list(outputs[0])}.")
        return {name: self._field(name, inputs, outputs) for name in outputs[0]}

    def _field(self, name: str, inputs: list[Row], outputs: list[Row]) -> Field:
        if name in self._declared:
            return _computed(self._declared[name])
        values = [row[name] for row in outputs if name in row]
        # A row that disagrees with the first in more than its lengths is reported when it is read.
        found = [field_of_rows(name, [value]) for value in values if not (isinstance(value, list) and not value)]
        first = found[0] if found else field_of_rows(name, values)
        shapes = [field.shape for field in found if len(field.shape) == len(first.shape)] or [first.shape]
        shape = [sizes[0] if len(set(sizes)) == 1 and not first.sparse else None for sizes in zip(*shapes, strict=True)]
        if len(found) < len(values) and shape:
            shape[0] = None
        field = first if first.sparse else first.replace(shape=shape)
        old = self.parent.fields.get(name)
        if old is None or len(values) < len(inputs) or (old.sparse, len(old.shape)) != (field.sparse, len(shape)):
            return field
        if old.varies and all(
            np.shape(row[name]) == np.shape(value) for row, value in zip(inputs, values, strict=True)
        ):
            field = field.replace(shape=old.shape)  # the rows that were tried merely happen to agree
        if old.dtype != field.dtype or old.shape != field.shape:
            return field
        same = old.classes and all(np.array_equal(row[name], value) for row, value in zip(inputs, values, strict=True))
        return _computed(old).replace(classes=old.classes if same else None)

    def checked(self, row: Row, number: int, names: Sequence[str]) -> Row:
        fields = self.fields
        if row.keys() != fields.keys():
            raise ValueError(f"The map gave {list(row)} for row {number}, but {list(fields)} for the first row.")
        return {name: self._checked_value(name, fields[name], row[name], number) for name in names}

    def _checked_value(self, name: str, field: Field, value: Any, number: int) -> Any:
        if type(value) is np.ndarray and value.dtype == field.dtype and not field.sparse and fits(field, value.shape):
            return value
        if field.kind in ("str", "bytes"):
            if isinstance(value, str if field.kind == "str" else bytes):
                return value
            raise _changed(name, number, f"a {type(value).__name__}", field.kind)
        if field.sparse:
            return sparse_row(name, field, value, number)
        if name not in self._declared:
            # Python's own numbers and lists have no width, and are taken if their values fit.
            array = np.asarray(value)
            is_plain = isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic)
            same_kind = (
                array.dtype.kind == field.dtype.kind or not array.size or field.dtype.kind + array.dtype.kind == "fi"
            )
            if array.dtype != field.dtype and not (is_plain and same_kind):
                raise _changed(name, number, str(array.dtype), str(field.dtype))
            if not fits(field, array.shape) and (array.size or not field.varies):
                raise _changed(name, number, f"of shape {array.shape}", f"of shape {field.shape}")
        array = checked_row(name, field, value, number)
        return array if array.ndim else array[()]


class RandomMap(Map, Seeded):
    def apply(self, row: Row, number: int) -> Any:
        return call_on_row(self._fn, number, row, np.random.Generator(np.random.PCG64(self.key(number))))


class _MapStage(Stage):
    def __init__(self, view: Map, inner: Stage, rows: Ints, names: Sequence[str]) -> None:
        self._view, self._inner, self._rows, self._names = view, inner, rows, names

    def rows(self, picks: Ints) -> Iterator[Row]:
        numbers = self._rows[picks]
        results = self._view.results(self._inner, picks, numbers) if len(picks) else ()
        return (self._view.checked(row, n, self._names) for row, n in zip(results, numbers.tolist(), strict=True))

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        view, fields = self._view, self._view.fields
        if view._batched and len(picks) and self._names:
            numbers = self._rows[picks]
            batch = view.batch_result(self._inner, picks, numbers)
            if batch.keys() == fields.keys() and all(_conforms(fields[name], batch[name]) for name in self._names):
                return {name: _owned(batch[name]) for name in self._names}
            rows = [view.checked(row, n, self._names) for row, n in zip(rows_of(batch), numbers.tolist(), strict=True)]
        else:
            rows = list(self.rows(picks)) if self._names else []
        return {name: stack_rows(fields[name], [row[name] for row in rows], allocate) for name in self._names}


def _conforms(field: Field, column: Any) -> bool:
    if isinstance(column, Ragged):
        extremes = column.shapes.min(axis=0).tolist(), column.shapes.max(axis=0).tolist()
        return field.varies and column.dtype == field.dtype and all(fits(field, shape) for shape in extremes)
    is_right_kind = isinstance(column, Sparse) if field.sparse else type(column) is np.ndarray and not field.varies
    return is_right_kind and column.dtype == field.dtype and column.shape[1:] == field.shape


def _owned(column: Any) -> Any:
    return np.require(column, requirements="CW") if isinstance(column, np.ndarray) else column


def _computed(field: Field) -> Field:
    """The Field of decoded or computed values: encoding an image again would lose detail unasked."""
    return field.replace(compress=None, compresslevel=0.5) if field.kind == "image" else field


def _as_dict(result: Any, number: int) -> Row:
    if not isinstance(result, Mapping) or not result:
        raise TypeError(
            f"A map's function must return a dict of components, but for row {number} it gave {result!r:.80}."
        )
    return result if isinstance(result, dict) else dict(result)


def _changed(name: str, number: int, found: str, expected: str) -> ValueError:
    return ValueError(f"The map made {name!r} {found} in row {number}, but {expected} before. {_ADVICE}")
