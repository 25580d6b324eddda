"""Rows drawn by weight, or evenly over classes, anew in each epoch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from chunkstore.arrays.noise import key_of
from chunkstore.arrays.runs import bounds_of_equal, distinct, expand, offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.columns.nulls import is_masked
from chunkstore.support.arguments import whole_number
from chunkstore.tables.blocks import Blocks, EvenBlocks, places_in
from chunkstore.tables.component import ReadOptions
from chunkstore.tables.source import BlockRows, Source, Stage
from chunkstore.views.curating.equality import are_first, first_equals
from chunkstore.views.curating.keys import check_one_value, is_float, single_values, stable_order
from chunkstore.views.derived import Derived, digest
from chunkstore.views.sampling.mixed import PickedStage
from chunkstore.views.sampling.quotas import FRACTION_BITS, ClassQuotas, Quotas, WeightQuotas

_SAMPLE = 0x5A3B1E
_SPARE = 1.2
_MOST_ROWS = 2**FRACTION_BITS - 1


class Sample(Derived):
    """An epoch's draws stand in the parent's order, so that they are read as the parent's rows would be."""

    _epoch = 0

    def __init__(self, parent: Source, weights: Any, balance: str | None, rows: int | None, seed: int) -> None:
        super().__init__(parent)
        self._length = len(parent) if rows is None else whole_number("rows", rows)
        if self._length > _MOST_ROWS:
            raise ValueError(f"A sample holds at most {_MOST_ROWS:,} rows, not {self._length:,}. Use more epochs.")
        if weights is not None and balance is not None:
            raise ValueError("sample() takes weights or balance, not both. Put the classes' shares into the weights.")
        if not len(parent):
            raise ValueError("There are no rows to sample from.")
        key = key_of(_SAMPLE, whole_number("seed", seed))
        self._quotas: Quotas = (
            ClassQuotas(_classes(parent, balance), self._length, key)
            if weights is None
            else WeightQuotas(_weights(parent, weights), self._length, key)
        )

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _drawn(self) -> Values:
        return self._quotas.drawn(self._epoch)

    def parent_rows(self, rows: Ints) -> Ints:
        return self._drawn.take(rows).astype(np.int64, copy=False)

    def blocks(self, block_rows: BlockRows) -> Blocks:
        return _DealtBlocks(self.parent.blocks(block_rows), self._drawn)

    def fingerprint(self, rows: int) -> str:
        count = len(self.parent)
        return digest("sample", self.parent.fingerprint(count), count, self._quotas.fingerprint, self._length)

    def stage(self, rows: Ints, names: Sequence[str], reading: ReadOptions) -> Stage:
        """Where the draws are about as many as the rows of their blocks, those are staged whole, as long runs."""
        drawn, span = self.parent_rows(rows), self.block_span(max(table.block_rows for table in self.tables()))
        if 1 < span <= len(drawn):
            numbers = drawn // span
            touched = distinct(numbers[bounds_of_equal(numbers)[:-1]])
            if len(touched) * span <= len(drawn) * _SPARE:
                skipped = np.zeros(touched[-1] + 1, np.int64)
                skipped[touched] = (touched - np.arange(len(touched))) * span
                whole = EvenBlocks(len(self.parent), span).members(touched)
                return PickedStage(self.parent.stage(whole, names, reading), drawn - skipped.take(numbers))
        return self.parent.stage(drawn, names, reading)

    def lengths(self, name: str, rows: Ints) -> Ints:
        return self.parent.lengths(name, self.parent_rows(rows))

    def at(self, seed: int, epoch: int, same_rows: bool = False) -> Source:
        parent, is_same_draw = self.parent.at(seed, epoch, True), same_rows or epoch == self._epoch
        if is_same_draw and parent is self.parent:
            return self
        view = self._over(parent)
        if not is_same_draw:
            view._epoch = epoch
            vars(view).pop("_drawn", None)
        return view


class _DealtBlocks(Blocks):
    """Blocks for a sample: the draws from each stored block are dealt, like cards, into blocks of about that length.

    A rare class may lie in one stored block and still be a large share of the draws. As one block, it would all fall
    into one shuffle window. Cut into consecutive pieces, each window would see only a few of its rows.
    """

    def __init__(self, stored: Blocks, drawn: Values) -> None:
        stored_sizes = stored.sizes(np.arange(stored.count))
        #: The draws by stored block, unless they stand so already.
        self._order: Ints | None = None
        if isinstance(stored, EvenBlocks):
            self._bounds = distinct(drawn.searchsorted(offsets_of(stored_sizes).astype(drawn.dtype)))
        else:
            found = stored.find(drawn.astype(np.int64))
            if (found[1:] < found[:-1]).any():
                self._order = stable_order(found).astype(np.int64)
                found = found[self._order]
            self._bounds = bounds_of_equal(found)
        draws, longest = np.diff(self._bounds), int(stored_sizes.max())
        #: How many blocks each stored one is dealt into.
        self._hands = np.maximum(1, (2 * draws + longest) // (2 * longest))
        self._first_blocks = offsets_of(self._hands)
        self.rows, self.count = len(drawn), int(self._first_blocks[-1])

    def _runs(self, blocks: Ints) -> tuple[Ints, Ints, Ints]:
        """The first draw of each block, the step to its next, and its size."""
        stored = self._first_blocks.searchsorted(blocks, "right") - 1
        starts, steps = self._bounds[stored] + blocks - self._first_blocks[stored], self._hands[stored]
        return starts, steps, -((starts - self._bounds[stored + 1]) // steps)

    def sizes(self, blocks: Ints) -> Ints:
        return self._runs(blocks)[2]

    def members(self, blocks: Ints) -> Ints:
        starts, steps, sizes = self._runs(blocks)
        if (steps == 1).all():
            places = expand(starts, sizes)
        else:  # a running sum of the steps, with a jump at the start of each block
            places = steps.repeat(sizes)
            places[offsets_of(sizes)[:-1]] = starts - np.append(0, starts + steps * (sizes - 1))[:-1]
            places.cumsum(out=places)
        return places if self._order is None else self._order[places]

    def find(self, rows: Ints) -> Ints:
        if self._order is not None:
            rows = places_in(self._order)[rows]
        stored = self._bounds.searchsorted(rows, "right") - 1
        hands: Ints = (rows - self._bounds[stored]) % self._hands[stored]
        return self._first_blocks[stored] + hands


def _classes(source: Source, name: str | None) -> Values:
    """Each row's class, numbered in order of first appearance, or -1 if it has no label."""
    if name is None:
        return np.zeros(len(source), np.int8)
    check_one_value(source, "balance", name)
    firsts, has_label = first_equals(source, name)
    if source.fields[name].classes:
        for rows, values, _ in single_values(source, name):
            has_label[rows] &= values >= 0
    if not has_label.any():
        raise ValueError(f"No row has a label in {name!r}, so there are no classes to balance.")
    return np.where(has_label, (are_first(firsts) & has_label).cumsum(dtype=firsts.dtype)[firsts] - 1, -1)


def _weights(source: Source, given: Any) -> Values:
    """A float64 for each row, with 0 for a null."""
    if isinstance(given, str):
        check_one_value(source, "weights", given)
        what, values = f"the component {given!r}", source.index(given, ...)
        values = values.reshape(-1)
    else:  # a stored column can be read with its nulls only by indexing it
        what, values = "the array", given[:] if hasattr(given, "field") else given
    values = np.asarray(values.filled(0) if is_masked(values) else values)
    if values.shape != (len(source),) or not (values.dtype.kind in "biu" or is_float(values.dtype)):
        raise ValueError(
            f"weights needs a number for each of the {len(source)} rows, but {what} has {values.dtype} of shape "
            f"{values.shape}. For a weight for each class, pass class_weights[labels]; for a number of rows, rows=."
        )
    weights: Values = values.astype(np.float64)
    if (unfit := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        raise ValueError(
            f"Row {unfit[0]} has the weight {weights[unfit[0]]} in {what}. Weights must be finite and not negative; "
            "give 0 to a row that should not be drawn."
        )
    if not weights.any():
        raise ValueError(f"All weights in {what} are 0 or null, so no row can be drawn.")
    return weights
