"""Views whose rows are computed by a user's function."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from chunkstore.arrays.documents import Document
from chunkstore.arrays.noise import key_of
from chunkstore.arrays.types import Allocate, Ints
from chunkstore.columns.batches import Batch, Row, rows_of
from chunkstore.columns.nulls import has_mask, split_nulls
from chunkstore.columns.sparse import Sparse
from chunkstore.kinds.field import Field
from chunkstore.kinds.nulls import flags_for, is_null
from chunkstore.kinds.numbers import is_sparse
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.packed import length_of, stored_column
from chunkstore.tables.source import Source, Stage
from chunkstore.views.concat import Concat
from chunkstore.views.derived import Derived
from chunkstore.views.results import Results, Trial, is_untyped, passed_on

_FIRST_TRIALS = 4
_MOST_TRIALS = 1024
_SPREAD_TRIALS = 16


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
    if isinstance(source, Concat):
        return max(map(depth_of, source.sources))
    if isinstance(source, Derived):
        return depth_of(source.parent) + (isinstance(source, Seeded) and source.is_random)
    return 0


class Seeded(Derived):
    """A view that draws random numbers from the seed, the epoch and the row's place alone."""

    is_random = True
    _seed = _epoch = 0

    @cached_property
    def _depth(self) -> int:
        return depth_of(self.parent)

    def key(self, *parts: int) -> int:
        return key_of(self._seed, self._epoch, self._depth, *parts)

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        if not self.is_random:
            return super().at(seed, epoch, same_rows)
        view = self._over(self.parent.at(seed, epoch, same_rows))
        view._seed, view._epoch = seed, epoch
        return view


class Map(Derived):
    """A view of a function's results.

    Their Fields are inferred from a few rows unless `declared`, and each is checked.
    """

    def __init__(
        self, parent: Source, fn: Callable[..., Any], batched: bool = False, declared: Mapping[str, Field] | None = None
    ) -> None:
        if not callable(fn):
            raise TypeError(f"Expected a function, not {fn!r:.80}.")
        declared = {} if declared is None else declared
        if not isinstance(declared, Mapping) or not all(isinstance(field, Field) for field in declared.values()):
            raise TypeError(f"fields must be a dict with a Field for each name, not {declared!r:.80}.")
        super().__init__(parent)
        self._fn, self.batched, self._declared = fn, batched, dict(declared)

    @cached_property
    def results(self) -> Results:
        return Results(self.parent.fields, self._declared, self._trials())

    @property
    def fields(self) -> Mapping[str, Field]:
        return self.results.fields

    def attrs_of(self, name: str | None) -> Document:
        """New values under an old name may well be in other units."""
        if name is not None and name in self.results.passed:
            return self.parent.attrs_of(self.results.passed[name])
        return super().attrs_of(name) if name is None or self.fields[name] == self.parent.fields.get(name) else {}

    def computes(self, names: Sequence[str]) -> bool:
        return bool(names)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        inner = self.parent.stage(rows, self.parent.names if names else [], reading.decoded())
        return _MapStage(self, inner, rows, names, reading)

    def on_row(self, row: Row, number: int) -> Row:
        """The unchecked result. The function gets a dict of its own, which it may change."""
        return _as_dict(call_on_row(self._fn, number, dict(row)), number)

    def on_batch(self, batch: Batch, numbers: Ints) -> Batch:
        try:
            result = _as_dict(self._fn(dict(batch)), int(numbers[0]))
        except Exception as error:
            error.add_note(f"This was raised while transforming the batch that starts with row {numbers[0]}.")
            raise
        for name, column in result.items():
            is_column = np.iterable(column) and not isinstance(column, str | bytes)
            if (count := length_of(name, column) if is_column else "a single value") != len(numbers):
                raise ValueError(
                    f"A batched map must keep the number of rows, but it gave {count} of {name!r} for the "
                    f"{len(numbers)} that start with row {numbers[0]}. Use filter() to drop rows."
                )
        return {name: Sparse.of(column) if is_sparse(column) else column for name, column in result.items()}

    def _trials(self) -> list[Trial]:
        """Try the first row, and more from all over where results may well differ in length."""
        # a batch of one row would mislead a function that calls `squeeze`
        length, size = len(self.parent), 2 if self.batched else 1
        if not length:
            return []
        trials = self._tried(np.arange(min(length, size)))
        fields, first = self.parent.fields.values(), trials[0].result.values()
        may_vary = any(one.varies or one.sparse or one.nullable or one.handler.holds_objects for one in fields)
        if may_vary or any(is_untyped(value) or is_null(value) for value in first):
            spread = np.linspace(0, length - 1, _SPREAD_TRIALS).astype(np.int64)
            numbers = np.concatenate([np.arange(min(length, _FIRST_TRIALS)), spread, self._rows_by_nulls()])
            trials += self._each_tried(np.unique(numbers)[size:], size)
        for name in trials[0].result.keys() - self._declared.keys():
            if all(is_null(trial.result.get(name)) for trial in trials):  # nulls alone say nothing of its type
                more = self._each_tried(np.unique(np.linspace(0, length - 1, _MOST_TRIALS).astype(np.int64)), size)
                trials += itertools.islice((trial for trial in more if not is_null(trial.result.get(name))), 8)
        return trials

    def _rows_by_nulls(self) -> Ints:
        """For each nullable input, the first of its early rows that is null, and the first that is not."""
        parent, found = self.parent, []
        names = [name for name, field in parent.fields.items() if field.nullable and not parent.computes([name])]
        for name, column in parent.read(next(parent.parts())[:_MOST_TRIALS], names).items() if names else ():
            valid = flags_for(parent.fields[name], column, split_nulls(column)[1])
            found += [valid.argmin(), valid.argmax()]
        return np.array(found, np.int64)

    def _each_tried(self, numbers: Ints, size: int) -> Iterator[Trial]:
        for start in range(0, len(numbers), size):
            with suppress(Exception):  # the error is raised again when that row is really read
                yield from self._tried(numbers[start : start + size])

    def _tried(self, numbers: Ints) -> list[Trial]:
        batch = self.parent.read(numbers)
        if not self.batched:
            row = next(rows_of(batch))
            result = self.on_row(row, int(numbers[0]))
            return [Trial(int(numbers[0]), row, result, passed_on(row, result))]
        results = self.on_batch(batch, numbers)
        rows = zip(numbers.tolist(), rows_of(batch), rows_of(results), strict=True)
        return [Trial(*row, passed_on(batch, results)) for row in rows]


class RandomMap(Map, Seeded):
    def on_row(self, row: Row, number: int) -> Row:
        generator = np.random.Generator(np.random.PCG64(self.key(number)))
        return _as_dict(call_on_row(self._fn, number, dict(row), generator), number)


class _MapStage(Stage):
    def __init__(self, view: Map, inner: Stage, rows: Ints, names: Sequence[str], reading: ReadOptions) -> None:
        self._view, self._inner, self._rows, self._names = view, inner, rows, names
        self._typed, self._encoded = reading.typed, reading.encoded.intersection(names)
        self._decodes = any(field.handler.is_media for field in view.parent.fields.values())

    def rows(self, picks: Ints) -> Iterator[Row]:
        if self._view.batched:
            yield from super().rows(picks)
            return
        # A batch of decoded photographs can be a thousand times the size of its results.
        for part in picks[:, None] if self._decodes else [picks]:
            yield from self._mapped(self._inner.rows(part), part)

    def _mapped(self, given: Iterable[Row], picks: Ints) -> Iterator[Row]:
        on_row, checked = self._view.on_row, self._view.results.row
        for row, number in zip(given, self._rows[picks].tolist(), strict=True):
            yield checked(row, on_row(row, number), number, self._names, self._typed)

    def gather(self, picks: Ints, allocate: Allocate | None = None) -> Batch:
        return self._result(picks, None, allocate)

    def batches(self, picks: Ints, cuts: Sequence[slice], allocate: Allocate | None = None) -> Iterator[Batch]:
        """Rows that only need copying are copied for all the batches at once, with one handover of the GIL."""
        parent = self._view.parent
        if len(cuts) == 1 or not self._names or parent.computes(parent.names):
            return super().batches(picks, cuts, allocate)
        given = self._inner.gather(picks).items()
        return (self._result(picks[cut], {name: column[cut] for name, column in given}, allocate) for cut in cuts)

    def _result(self, picks: Ints, given: Batch | None, allocate: Allocate | None) -> Batch:
        """`given` is the parent's batch of those picks, if it has been gathered already."""
        batch, fields = self._decoded(picks, given, allocate), self._view.fields
        for name in self._encoded:
            batch[name] = stored_column(name, fields[name], batch[name], self._rows[picks].tolist())
        return batch

    def _decoded(self, picks: Ints, given: Batch | None, allocate: Allocate | None) -> Batch:
        results, names = self._view.results, self._names
        if not names or not len(picks):
            rows = []
        elif self._view.batched:
            given, numbers = given or self._inner.gather(picks), self._rows[picks]
            result = self._view.on_batch(given, numbers)
            if batch := results.batch(given, result, names):
                return batch
            each = zip(rows_of(given), rows_of(result), numbers.tolist(), strict=True)
            rows = [results.row(*row, names, self._typed) for row in each]
        elif given or (results.passed and not self._decodes):
            return self._with_passed_columns(picks, given or self._inner.gather(picks), allocate)
        else:
            rows = list(self.rows(picks))
        return {name: results.column(name, [row[name] for row in rows], allocate) for name in names}

    def _with_passed_columns(self, picks: Ints, given: Batch, allocate: Allocate | None) -> Batch:
        """Collate the results. A column whose rows the function all returned unchanged is reused, not stacked again."""
        results, inputs = self._view.results, list(rows_of(given))
        rows, batch = list(self._mapped(inputs, picks)), {}
        for name in self._names:
            origin, values = results.passed.get(name, ""), [row[name] for row in rows]
            is_plain = origin in given and not results.fields[name].nullable and not has_mask(given[origin])
            if is_plain and all(value is row[origin] for value, row in zip(values, inputs, strict=True)):
                batch[name] = given.pop(origin)
            else:
                batch[name] = results.column(name, values, allocate)
        return batch


def _as_dict(result: Any, number: int) -> Row:
    if type(result) is dict and result:
        return result
    if not isinstance(result, Mapping) or not result:
        raise TypeError(
            f"A map's function must return a dict of components, but for row {number} it gave {result!r:.80}."
        )
    return dict(result)
