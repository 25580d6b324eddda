"""The arithmetic of `sample`: which rows each epoch draws. The results are frozen.

A row that should get 2.3 draws gets two in every epoch, and a third in three epochs out of ten.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from chunkstore.arrays.noise import key_of, noise_below, permutation
from chunkstore.arrays.runs import offsets_of
from chunkstore.arrays.types import Ints, Values
from chunkstore.views.curating.keys import SLAB, counts_of, row_dtype, stable_order
from chunkstore.views.derived import digest

#: Shares of the draws are counted in 64 bits, of which these are the fraction.
FRACTION_BITS = 32

_LINE, _TURNS, _STEP, _START, _ORDER, _PHASE = range(6)
_STRETCH = 4096
_LONGEST_STEP = 1 << 29  # so that a step times a place stays within 64 bits


class Quotas(ABC):
    """Rows are `row_dtype`."""

    #: The draws that every epoch has.
    _certain: Values

    @abstractmethod
    def _extras(self, epoch: int) -> list[Values]: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str: ...

    def drawn(self, epoch: int) -> Values:
        """The row of each draw, rising."""
        rows = np.concatenate([self._certain, *self._extras(epoch)])
        rows.sort()
        return rows


class ClassQuotas(Quotas):
    """As many draws from each class. `classes` numbers them from 0 with none empty, and is -1 for a row to leave out.

    A class's extra draws are a stretch of a shuffle of its rows. Each epoch takes the next stretch, and when all rows
    have had their turn, the next *round* steps through the shuffle in another way.
    """

    def __init__(self, classes: Values, total: int, key: int) -> None:
        line = permutation(key_of(key, _LINE), len(classes)).astype(row_dtype(len(classes)))
        line = line[classes[line] >= 0]
        self._line, self._key, count = line[stable_order(classes[line])], key, int(classes.max()) + 1
        self._sizes = counts_of(classes[classes >= 0], count).astype(np.int64)
        each, self._spare = divmod(total, count)
        whole, self._counts = np.divmod(each, self._sizes)
        self._certain = self._line.repeat(whole.repeat(self._sizes))
        #: The order in which the classes get the draws that do not divide among them.
        self._turns = permutation(key_of(key, _TURNS), count)

    @cached_property
    def fingerprint(self) -> str:
        return digest("classes", self._line, self._sizes, self._key)

    def _extras(self, epoch: int) -> list[Values]:
        sizes, count = self._sizes, len(self._sizes)
        counts = self._counts + ((self._turns - epoch * self._spare % count) % count < self._spare)
        rounds, done = np.divmod(epoch, np.where(self._counts, -(-sizes // np.maximum(self._counts, 1)), 1))
        visits = rounds * count + np.arange(count)
        steps = noise_below(key_of(self._key, _STEP), visits, np.minimum(sizes, _LONGEST_STEP)) + 1
        while (is_short := np.gcd(steps, sizes) > 1).any():  # such a step would not reach every row
            steps += is_short
        firsts, offsets = offsets_of(sizes)[:-1], offsets_of(counts)
        starts = noise_below(key_of(self._key, _START), visits, sizes) + (done * self._counts - offsets[:-1]) * steps
        extras = []
        for low in range(0, int(offsets[-1]), SLAB):
            high = min(low + SLAB, int(offsets[-1]))
            some = slice(offsets.searchsorted(low, "right") - 1, offsets.searchsorted(high))
            here = np.diff(offsets[some.start : some.stop + 1].clip(low, high))
            places = np.arange(low, high) * steps[some].repeat(here) + starts[some].repeat(here)
            extras.append(self._line.take(places % sizes[some].repeat(here) + firsts[some].repeat(here)))
        return extras


class WeightQuotas(Quotas):
    """Draws in proportion to `weights`, by systematic sampling.

    The fractions that rows are due are added up in a random order, and a row gets an extra draw where the sum passes
    a whole number. So an epoch has exactly `total` draws.
    """

    def __init__(self, weights: Values, total: int, key: int) -> None:
        sums, whole = (weights / weights.max()).cumsum(), float(total << FRACTION_BITS)
        edges = np.where(sums < sums[-1], np.minimum(np.rint(sums * (whole / sums[-1])), whole), whole)
        shares: Values = np.diff(edges.astype(np.uint64), prepend=np.uint64(0))
        rows = np.arange(len(weights), dtype=row_dtype(len(weights)))
        self._certain, self._key = rows.repeat((shares >> np.uint64(FRACTION_BITS)).astype(np.int64)), key
        line = rows[permutation(key_of(key, _LINE), len(rows))]
        self._line, self._fractions = (
            np.pad(values, (0, -len(line) % _STRETCH)).reshape(-1, _STRETCH)
            for values in (line, shares.astype(np.uint32)[line])
        )

    @cached_property
    def fingerprint(self) -> str:
        return digest("weights", self._certain, self._fractions, self._key)

    def _extras(self, epoch: int) -> list[Values]:
        # The rows are shuffled once. Each epoch then applies one new permutation to every stretch of them.
        order: Ints = permutation(key_of(self._key, _ORDER, epoch), _STRETCH)
        carried, extras = np.uint32(key_of(self._key, _PHASE, epoch) >> FRACTION_BITS), []
        for start in range(0, len(self._line), SLAB // _STRETCH):
            some = slice(start, start + SLAB // _STRETCH)
            fractions = self._fractions[some].take(order, axis=1).reshape(-1)
            sums = fractions.cumsum(dtype=np.uint32) + carried  # uint32 sums wrap around at each whole number
            extras.append(self._line[some].take(order, axis=1).compress(sums < fractions))
            carried = sums[-1]
        return extras
